"""The one way to run passes over a source."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, TypeVar

from bigreg.engine.options import Execution
from bigreg.engine.programs import Program, drive
from bigreg.engine.protocols import Reduction, Run, Work
from bigreg.engine.reducing import reduce
from bigreg.engine.retention import retained
from bigreg.engine.sampling import Sample
from bigreg.errors import BigregError, DataError
from bigreg.lazy import cached_property
from bigreg.sources.base import Source

T = TypeVar("T")


class Runner(ExitStack):
    """Runs programs on one source, with the cache and one BLAS thread. `read` counts what they read.

    The source is opened at the first pass, so a program that needs none works without the rows. What
    `keep` holds is released at the end of the `with` block.
    """

    def __init__(self, open_source: Callable[[], Source], execution: Execution) -> None:
        super().__init__()
        self._open, self.execution, self.read = open_source, execution, Run()
        self._kept: Source | None = None
        self._passes = 0

    @cached_property
    def source(self) -> Source:
        return self._open()

    def run(self, program: Program[T]) -> T:
        """The answer of a program."""
        return drive(program, self._reduce)

    def keep(self, columns: Sequence[str]) -> None:
        """Prepare for several passes over `columns`, by keeping their batches decoded where that pays."""
        if self.source.one_shot:
            raise self._read_once()
        if self._kept is None:
            self._kept = self.enter_context(retained(self.source, columns, self.execution))

    def on_sample(self, program: Program[T], work: Work) -> T | None:
        """The answer of a program with passes like `work` on a sample, or None where a sample cannot say."""
        sample = cache(lambda: Sample.of(work, self.source, self.execution))
        try:
            return drive(program, lambda reduction: sample().reduce(reduction))
        except BigregError:  # As when the sample holds one level of a factor.
            return None

    def _reduce(self, reduction: Reduction[T]) -> Any:
        if self.source.one_shot and self._passes:
            raise self._read_once()
        self._passes += 1
        self.source.schema(reduction.columns)  # Refuses an unknown column.
        outcome = reduce(reduction, self._kept or self.source, self.execution)
        self.read += outcome.run
        return outcome.state

    def _read_once(self) -> DataError:
        return DataError(
            f"This fit reads its rows several times, and those of {self.source.name} can be read only once; "
            "save them to Parquet files, or pass a list of frames."
        )
