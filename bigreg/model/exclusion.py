"""Leaving rows out of a source or of a pass, by their numbers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigreg.engine import Reduction, Wrapper
from bigreg.sources import Batch, ParallelMap, Partition, Source, numbered
from bigreg.sources.numbering import NumberedSource, rows_where


@dataclass(frozen=True, eq=False)
class Exclusion:
    """Rows to leave out, by their numbers in the whole data."""

    rows: np.ndarray

    def choose(self, batch: Batch) -> Batch:
        return rows_where(batch, ~np.isin(batch.row_numbers, self.rows))


class SourceWithout(NumberedSource):
    """A source less some rows. The others keep their numbers."""

    def __init__(self, source: Source, exclusion: Exclusion) -> None:
        super().__init__(source)
        self._whole, self._exclusion = numbered(source), exclusion

    def verbatim(self, columns: Sequence[str]) -> "SourceWithout":
        return SourceWithout(self._whole.verbatim(columns), self._exclusion)

    def reopened(self) -> "SourceWithout":
        return SourceWithout(self._whole.reopened(), self._exclusion)

    def partitions(self, columns: Sequence[str], parallel_map: ParallelMap) -> Iterable[Partition]:
        whole: Iterable[Any] = self._whole.partitions(columns, parallel_map)
        reduced: Iterator[Any] = (replace(part, shares=(*part.shares, self._exclusion)) for part in whole)
        return list(reduced) if isinstance(whole, list) else reduced


@dataclass(frozen=True, eq=False)
class Excluding(Wrapper):
    """A reduction without some rows, in a pass whose other reductions see them."""

    exclusion: Exclusion

    def absorb(self, state: Any, batch: Batch) -> Any:
        return self.inner.absorb(state, self.exclusion.choose(batch))


@dataclass(frozen=True, eq=False)
class RowsMet(Reduction[Any]):
    """Which of an exclusion's rows are in the data."""

    exclusion: Exclusion
    columns: tuple[str, ...] = ()

    def start(self) -> np.ndarray:
        return np.zeros(len(self.exclusion.rows), dtype=bool)

    def absorb(self, state: np.ndarray, batch: Batch) -> np.ndarray:
        return state | np.isin(self.exclusion.rows, batch.row_numbers)

    def merge(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left | right
