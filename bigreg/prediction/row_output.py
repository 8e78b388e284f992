"""Results with a row for each input row: collected into a frame, or streamed."""

import os
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa

from bigreg.design.spec import Spec
from bigreg.engine import Execution, map_partitions, map_rows
from bigreg.engine.budget import default_memory
from bigreg.errors import BigregError, OptionError
from bigreg.model.row_set import Checksum, RowSet
from bigreg.output.writers import stream_batches, to_frame, write_batches, write_parquet
from bigreg.scoring.per_row import Answer, PerRow, RowValues
from bigreg.scoring.report import ScoringReport
from bigreg.scoring.scorer import Scorer
from bigreg.sources import scan
from bigreg.sources.base import Source
from bigreg.storage import PathLike
from bigreg.storage.atomic import located
from bigreg.storage.folders import PartFolder, is_folder

if TYPE_CHECKING:
    import polars as pl

_MAX_COLLECTED = 4 << 30  # Bytes of a frame that is returned, unless memory= or the machine says otherwise.


@dataclass(frozen=True)
class RowStream:
    """An open binary stream to give as `out=`, such as standard output. The format is "csv" or "json"."""

    stream: BinaryIO
    format: str = "csv"


Out: TypeAlias = PathLike | RowStream | None
Keep: TypeAlias = str | Sequence[str] | bool


@dataclass(frozen=True)
class Reporting:
    """The function that gets the counts of the rows, before an output is replaced."""

    receive: Callable[[ScoringReport], object]
    full: bool  # Whether to count the rows out of range, and to put the counts in JSON.


@dataclass
class _Totals:
    """The sums of the answers so far."""

    tally: np.ndarray
    report: ScoringReport = field(default_factory=ScoringReport)

    def add(self, tally: np.ndarray, report: ScoringReport) -> None:
        self.tally, self.report = self.tally + tally, self.report + report

    def tables(self, answers: Iterator[Answer]) -> Iterator[pa.RecordBatch]:
        for table, tally, report in answers:
            self.add(tally, report)
            yield table


def per_row(
    fitted: RowSet,
    scorer: Scorer,
    values: RowValues,
    source: Source,
    checksum: Checksum | None,
    keep: Keep,
    out: Out,
    execution: Execution,
    also: tuple[str, ...] = (),
    subset: Spec | None = None,
    report: Reporting | None = None,
) -> "pl.DataFrame | None":
    """Compute `values` in one pass. Given a `checksum`, the rows must be those of the fit.

    `out` may be none of the files that are read, nor of those that the model was `fitted` to. `values`
    reads the columns `also` beside the scorer's.
    """
    if not isinstance(out, RowStream | None):
        fitted.protect(out, source)
    if isinstance(keep, bool):
        keep = source.column_names() if keep else ()
    names = [keep] if isinstance(keep, str) else () if keep is None else keep
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        given = "rows, which go in data=" if hasattr(keep, "columns") else repr(keep)
        raise OptionError(f"keep must name a column or several, not {given}.")
    keep = list(dict.fromkeys(names))
    for name in keep:
        if name in values.names:
            raise OptionError(f"Column {name!r} cannot be kept, for the result has one of that name.")
    also += subset.columns if subset else ()
    read = [*scorer.spec.columns, *also]
    source.schema([*read, *keep])  # Refuses an unknown column before any output is begun.
    source, kept = source.verbatim([name for name in keep if name not in read]), pa.schema([])
    if keep:
        with execution.planning():
            kept = source.schema(keep).remove_metadata()
    full = report is not None and report.full
    profile = fitted.profile if full else None
    row_map = PerRow(scorer, values, kept, checksum is not None, also, subset, profile)
    totals = _Totals(np.zeros(2))

    def check() -> None:
        if checksum:
            checksum.check(totals.tally, source.name)
        if report:
            report.receive(totals.report)

    def batches() -> Generator[pa.RecordBatch, None, None]:
        with closing(map_rows(row_map, source, execution)) as answers:
            yield from totals.tables(answers)
        check()

    with closing(batches()) as tables:
        if out is None:
            limit = execution.memory or _default_limit()
            _check_size(8 * checksum.nobs * len(values.names) if checksum and not subset else 0, limit)
            return _collect(tables, row_map.schema, limit)
        if isinstance(out, RowStream):
            extra = (lambda: {"scoring": asdict(totals.report)}) if full else dict
            stream_batches(tables, row_map.schema, out.stream, out.format, extra)
        elif is_folder(out):
            write = partial(_write_part, folder := PartFolder(out), row_map.schema)
            with folder.replacing() as staged:
                for name, own in map_partitions(row_map, write, source, execution) or [write(iter(()))]:
                    staged.append(name)
                    totals.add(own.tally, own.report)
                check()
        else:
            _check_not_data(out, scorer.spec.for_new_data().columns, row_map.schema.names)
            write_batches(tables, row_map.schema, out)
    return None


def _write_part(folder: PartFolder, schema: pa.Schema, answers: Iterator[Answer]) -> tuple[str, _Totals]:
    totals = _Totals(np.zeros(2))
    with folder.staging() as (name, stream):
        write_parquet(totals.tables(answers), schema, stream)
    return name, totals


@cache
def _default_limit() -> float:
    return min(_MAX_COLLECTED, default_memory())


def _check_not_data(out: PathLike, predictors: Collection[str], written: list[str]) -> None:
    """Refuse to replace other data for this model: the shell makes the first of `-o new/*.csv` the output."""
    held: list[str] = []
    store, name = located(out)
    with suppress(BigregError):
        held = scan(out).column_names() if store.size(name) else []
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
