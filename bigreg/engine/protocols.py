"""What the engine runs, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from bigreg.sources.base import Batch

S = TypeVar("S")
T_co = TypeVar("T_co", covariant=True)


class Work:
    """What the engine must know to plan a pass. A subclass is a frozen, picklable dataclass."""

    if TYPE_CHECKING:  # A subclass gives it as a field or as a property.

        @property
        def columns(self) -> tuple[str, ...]:
            """The columns to read."""

    @property
    def width(self) -> int:
        """About how many numbers a row expands to."""
        return len(self.columns)

    @property
    def state_bytes(self) -> int:
        """About the size of a state."""
        return 0

    @property
    def stretch(self) -> float:
        """How many times longer the batches should be, where each has a high fixed cost."""
        return 1

    @property
    def label(self) -> str:
        """What the progress bar says."""
        return "Reading"

    @property
    def by_file(self) -> bool:
        """Whether each batch must come from one file. Otherwise tiny files share their batches."""
        return False

    @property
    def in_order(self) -> bool:
        """Whether there must be only one state of many rows, because it may be as large as `total_bytes`.

        Then each batch makes a state, and the calling thread merges them in order into a total, which
        starts from `start` and which `merge` may change. Nothing is cached.
        """
        return False


class Reduction(Work, ABC, Generic[S]):
    """A summary of rows that can be made in pieces. Its fields are the key of its cached states."""

    @abstractmethod
    def start(self) -> S:
        """The state of no rows."""

    @abstractmethod
    def absorb(self, state: S, batch: Any) -> S:
        """The state with the rows of a `Batch` added. `state` may be changed in place."""

    @abstractmethod
    def merge(self, left: S, right: S) -> S:
        """The state of the rows of `left` followed by those of `right`. Neither may be changed."""


class RowMap(Work, ABC, Generic[T_co]):
    """A function of each batch."""

    @property
    def by_file(self) -> bool:
        return True

    @abstractmethod
    def __call__(self, batch: Batch) -> T_co: ...


class Composite(Reduction[S]):
    """A reduction that runs others, and so needs what they all do."""

    @property
    @abstractmethod
    def members(self) -> Sequence[Reduction[Any]]: ...

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self.members for name in each.columns))

    @property
    def width(self) -> int:
        # They take turns with a batch, so their expansions are never in memory at once.
        return max([len(self.columns), *(each.width for each in self.members)])

    @property
    def state_bytes(self) -> int:
        return sum(each.state_bytes for each in self.members)

    @property
    def stretch(self) -> float:
        return max((each.stretch for each in self.members), default=1)

    @property
    def label(self) -> str:
        return ", ".join(dict.fromkeys(each.label for each in self.members))

    @property
    def by_file(self) -> bool:
        return any(each.by_file for each in self.members)

    @property
    def in_order(self) -> bool:
        return any(each.in_order for each in self.members)


@dataclass(frozen=True, eq=False)
class Wrapper(Composite[Any]):
    """A reduction that is like `inner`, in all that a subclass does not override."""

    inner: Reduction[Any]

    @property
    def members(self) -> Sequence[Reduction[Any]]:
        return [self.inner]

    @property
    def width(self) -> int:
        return self.inner.width

    def start(self) -> Any:
        return self.inner.start()

    def merge(self, left: Any, right: Any) -> Any:
        return self.inner.merge(left, right)


@dataclass(frozen=True)
class Together(Composite[tuple[Any, ...]]):
    """Reductions that share one pass. Each sees the columns of all; the state is a tuple of theirs."""

    reductions: tuple[Reduction[Any], ...]

    @property
    def members(self) -> Sequence[Reduction[Any]]:
        return self.reductions

    def start(self) -> tuple[Any, ...]:
        return tuple(each.start() for each in self.reductions)

    def absorb(self, state: tuple[Any, ...], batch: Any) -> tuple[Any, ...]:
        return tuple(each.absorb(own, batch) for each, own in zip(self.reductions, state, strict=True))

    def merge(self, left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(each.merge(a, b) for each, a, b in zip(self.reductions, left, right, strict=True))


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
