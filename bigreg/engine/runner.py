"""The one way to run passes over a source."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, TypeVar

from bigreg.engine.budget import batch_rows
from bigreg.engine.options import Execution
from bigreg.engine.programs import Program, drive
from bigreg.engine.protocols import Reduction, Run, Work
from bigreg.engine.reducing import reduce
from bigreg.engine.retention import KeptSource
from bigreg.engine.sampling import Sample
from bigreg.errors import BigregError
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
        self._wanted: dict[str, None] = {}
        self._kept: KeptSource | None = None

    @cached_property
    def source(self) -> Source:
        return self._open()

    def run(self, program: Program[T]) -> T:
        """The answer of a program."""
        return drive(program, self._reduce)

    def run_before(self, program: Program[T], columns: Sequence[str]) -> T:
        """The answer of a program that a pass over `columns` will follow. If it reads, they are kept."""

        def reduce_kept(reduction: Reduction[Any]) -> Any:
            self.keep(columns)
            return self._reduce(reduction)

        return drive(program, reduce_kept)

    def keep(self, columns: Sequence[str]) -> None:
        """Prepare for several passes over `columns`, which are then decoded once where that pays.

        Calls add up. Make them all before the first pass, which may be the only one that a stream allows.
        """
        self._wanted |= dict.fromkeys(columns)

    def on_sample(self, program: Program[T], work: Work) -> T | None:
        """The answer of a program with passes like `work` on a sample, or None where a sample cannot say."""
        sample = cache(lambda: Sample.of(work, self._source_for(work), self.execution))
        try:
            return drive(program, lambda reduction: sample().reduce(reduction))
        except BigregError:  # As when the sample holds one level of a factor.
            return None

    def _reduce(self, reduction: Reduction[T]) -> Any:
        self.source.schema(reduction.columns)  # Refuses an unknown column.
        outcome = reduce(reduction, self._source_for(reduction), self.execution)
        self.read += outcome.run
        return outcome.state

    def _source_for(self, work: Work) -> Source:
        if not (self._wanted and self.source.costly):
            return self.source
        columns = list(dict.fromkeys([*self._wanted, *work.columns]))
        if self._kept is None or not self._kept.serves(columns):
            self.close()
            self.keep(columns)
            max_rows = batch_rows(max(work.width, len(columns)))
            self._kept = KeptSource(self.source, columns, max_rows, self.execution)
            self.callback(self._kept.close)
        return self._kept
