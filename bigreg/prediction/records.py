"""The prediction of one record, for which planning a pass would take longer than the work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from bigreg.design.new_rows import check_zones
from bigreg.expressions.variables import Variable
from bigreg.model.fitted import Fitted
from bigreg.output.writers import to_frame
from bigreg.scoring.per_row import PerRow, RowValues
from bigreg.scoring.report import ScoringReport
from bigreg.scoring.scorer import Scorer
from bigreg.sources.base import Batch
from bigreg.sources.columns import conform
from bigreg.sources.frames import FRAME, FrameSource, table_schema
from bigreg.sources.opening import table_of

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class RecordPredictor:
    """The row map of `predict`, kept from one call to the next and run in the calling thread."""

    row_map: PerRow
    columns: tuple[str, ...]
    variables: tuple[Variable, ...]

    @classmethod
    def of(cls, model: Fitted, scorer: Scorer, values: RowValues, ranges: bool) -> Self:
        row_map = PerRow(scorer, values, pa.schema([]), False, profile=model.rows.profile if ranges else None)
        variables = (*scorer.spec.variables.values(), *model.estimate.further_variables)
        return cls(row_map, tuple(row_map.columns), variables)

    def predict(self, record: Mapping[str, Any], report: Callable[[ScoringReport], object]) -> "pl.DataFrame":
        table = table_of({name: record[name] for name in self.columns})
        check_zones(self.variables, FrameSource(table))
        rows = conform(table.to_batches()[0], table_schema(table, frozenset()), FRAME)
        result, _, counts = self.row_map(Batch(rows, FRAME, 1.0))
        report(counts)
        return to_frame(pa.Table.from_batches([result]))
