"""Results with a row for each input row: collected into a frame, or streamed."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa

from bigreg.engine import Execution, map_rows
from bigreg.engine.budget import default_memory
from bigreg.errors import BigregError, OptionError
from bigreg.model.row_set import Checksum, RowSet
from bigreg.moments.partial import Counts
from bigreg.output.writers import stream_batches, to_frame, write_batches
from bigreg.scoring.per_row import PerRow, RowValues
from bigreg.scoring.scorer import Scorer
from bigreg.sources import scan
from bigreg.sources.base import Source
from bigreg.storage import PathLike, local_path

if TYPE_CHECKING:
    import polars as pl

_MAX_COLLECTED = 4 << 30  # Bytes of a frame that is returned, unless memory= or the machine says otherwise.


@dataclass(frozen=True)
class RowStream:
    """An open binary stream to give as `out=`, such as standard output. The format is "csv" or "json"."""

    stream: BinaryIO
    format: str = "csv"


@dataclass(frozen=True)
class CheckedOutput:
    """A target for rows, and a function that may refuse them before a file takes its name.

    `check` gets the number of rows, the counts of those with a result and those that lack a value, and the
    source's name.
    """

    target: PathLike | RowStream | None
    check: Callable[[int, Counts, str], None]


Out: TypeAlias = PathLike | RowStream | CheckedOutput | None


def per_row(
    fitted: RowSet,
    scorer: Scorer,
    values: RowValues,
    source: Source,
    checksum: Checksum | None,
    keep: str | Sequence[str],
    out: Out,
    execution: Execution,
    also: tuple[str, ...] = (),
) -> "pl.DataFrame | None":
    """Compute `values` in one pass. Given a `checksum`, the rows must be those of the fit.

    `out` may be none of the files that are read, nor of those that the model was `fitted` to. `values`
    reads the columns `also` beside the scorer's.
    """
    out, check = (out.target, out.check) if isinstance(out, CheckedOutput) else (out, None)
    if not isinstance(out, RowStream | None):
        fitted.protect(out, source)
    names = [keep] if isinstance(keep, str) else () if keep is None else keep
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise OptionError(f"keep must name a column or several, not {keep!r}.")
    keep = list(dict.fromkeys(names))
    for name in keep:
        if name in values.names:
            raise OptionError(f"Column {name!r} cannot be kept, for the result has one of that name.")
    read = [*scorer.spec.columns, *also]
    source.schema([*read, *keep])  # Refuses an unknown column before any output is begun.
    source = source.verbatim([name for name in keep if name not in read])
    with execution.planning():
        row_map = PerRow(scorer, values, source.schema(keep).remove_metadata(), checksum is not None, also)
    if not isinstance(out, RowStream | None):
        _check_not_data(out, scorer.spec.for_new_data().columns, row_map.schema.names)

    def batches() -> Iterator[pa.RecordBatch]:
        total, rows, counts = np.zeros(2), 0, Counts()
        for table, tally, own in results:
            total, rows, counts = total + tally, rows + len(table), counts + own
            yield table
        if checksum:
            checksum.check(total, source.name)
        if check:
            check(rows, counts, source.name)

    with closing(map_rows(row_map, source, execution)) as results:
        if out is None:
            limit = execution.memory or min(_MAX_COLLECTED, default_memory())
            _check_size(8 * checksum.nobs * len(values.names) if checksum else 0, limit)
            return _collect(batches(), row_map.schema, limit)
        if isinstance(out, RowStream):
            stream_batches(batches(), row_map.schema, out.stream, out.format)
        else:
            write_batches(batches(), row_map.schema, out)
    return None


def _check_not_data(out: PathLike, predictors: Collection[str], written: list[str]) -> None:
    """Refuse to replace other data for this model: the shell makes the first of `-o new/*.csv` the output."""
    held: list[str] = []
    with suppress(BigregError):
        held = scan(out).column_names() if os.path.isfile(local_path(out)) else []
    is_result = held == written or "fitted" in held or "(Intercept)" in held
    if predictors and set(predictors) <= set(held) and not is_result:
        raise OptionError(
            f"{os.fspath(out)} holds data, not an earlier result, and would be lost; write to another file, "
            "or delete it first."
        )


def _collect(batches: Iterator[pa.RecordBatch], schema: pa.Schema, limit: float) -> "pl.DataFrame":
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        _check_size(size, limit)
    return to_frame(pa.Table.from_batches(held, schema))


def _check_size(size: int, limit: float) -> None:
    if size > limit:
        raise OptionError(
            f"The result is larger than the {limit / 1e6:,.0f} MB that may be held in memory; stream it "
            'to a file with out="result.parquet", or raise memory=.'
        )
