"""What the engine runs, and what it gives back."""

from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from bigreg.sources.base import Batch
from bigreg.storage import record

S = TypeVar("S")
T_co = TypeVar("T_co", covariant=True)


class Reduction(Protocol[S]):
    """A summary of rows that can be made in pieces: a frozen, picklable dataclass.

    It may also have `width` (the numbers that a row expands to), `state_bytes` (about the size of a
    state), `stretch` (how many times longer its batches should be, where each has a high fixed cost) and
    `label` (for the progress bar). If it is a `@record`, its states are cached.
    """

    @property
    def columns(self) -> tuple[str, ...]: ...

    def start(self) -> S:
        """The state of no rows."""

    def absorb(self, state: S, batch: Batch) -> S:
        """The state with these rows added. `state` may be changed in place."""

    def merge(self, left: S, right: S) -> S:
        """The state of the rows of `left` followed by those of `right`. Neither may be changed."""


class RowMap(Protocol[T_co]):
    """A picklable function of each batch. Like a reduction, it may have `width` and `label`."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    def __call__(self, batch: Batch) -> T_co: ...


def width_of(work: Reduction[Any] | RowMap[Any]) -> int:
    return max(1, getattr(work, "width", len(work.columns)))


def state_bytes_of(reduction: Reduction[Any]) -> int:
    return getattr(reduction, "state_bytes", 0)


def stretch_of(work: Reduction[Any] | RowMap[Any]) -> int:
    return getattr(work, "stretch", 1)


def label_of(work: Reduction[Any] | RowMap[Any]) -> str:
    return getattr(work, "label", "Reading")


@record("together")
@dataclass(frozen=True)
class Together:
    """Reductions that share one pass. Each sees the columns of all; the state is a tuple of theirs."""

    reductions: tuple[Reduction[Any], ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self.reductions for name in each.columns))

    @property
    def width(self) -> int:
        # They take turns with a batch, so their expansions are never in memory at once.
        return max([len(self.columns), *map(width_of, self.reductions)])

    @property
    def state_bytes(self) -> int:
        return sum(map(state_bytes_of, self.reductions))

    @property
    def label(self) -> str:
        return ", ".join(dict.fromkeys(map(label_of, self.reductions)))

    def start(self) -> tuple[Any, ...]:
        return tuple(each.start() for each in self.reductions)

    def absorb(self, state: tuple[Any, ...], batch: Batch) -> tuple[Any, ...]:
        return tuple(each.absorb(own, batch) for each, own in zip(self.reductions, state, strict=True))

    def merge(self, left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(each.merge(a, b) for each, a, b in zip(self.reductions, left, right, strict=True))


@record("run")
@dataclass(frozen=True)
class Run:
    """What one or more passes read. Rows of partitions reused from the cache are not counted as read."""

    rows_read: int = 0
    partitions_read: int = 0
    partitions_reused: int = 0

    def report(self, used: int, dropped: int) -> dict[str, int]:
        """A model's `run`, given what became of the rows."""
        return {"rows_read": self.rows_read, "rows_used": used, "rows_dropped": dropped} | vars(self)

    def __add__(self, other: "Run") -> "Run":
        return Run(
            self.rows_read + other.rows_read,
            self.partitions_read + other.partitions_read,
            self.partitions_reused + other.partitions_reused,
        )


@dataclass(frozen=True)
class Outcome(Generic[S]):
    state: S
    run: Run
