"""The passes of cross-validation: a partial for each fold, and the absolute errors of held-out rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from bigreg.arrays import from_numpy
from bigreg.design.cells import compact
from bigreg.design.matrix import Matrix, Multiplier
from bigreg.design.rows import Rows, all_rows, deal, seem_complete, usable, usable_rows
from bigreg.design.spec import Spec
from bigreg.engine import Program, Reduction, single_threaded_blas
from bigreg.engine.keyed import batches_by_code
from bigreg.engine.programs import T
from bigreg.errors import DataError
from bigreg.expressions.values import Coded, Level
from bigreg.expressions.variables import Variable, evaluate
from bigreg.kernels.route import is_compiled
from bigreg.lazy import cached_property
from bigreg.linalg.block import WIDE
from bigreg.linalg.fold_products import FoldProducts
from bigreg.moments.by_key import MomentsByKey
from bigreg.moments.key_counts import KeyCounts
from bigreg.moments.layout import Layout
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.row_order import RowOrder
from bigreg.moments.stack import KeyedRows, Stack
from bigreg.sources import Batch, row_uniforms
from bigreg.validation.errors import Trained

MAX_FOLDS = 1_000
# Each fold's partial for each formula, and the count of the incomplete rows, which are in no fold.
FoldState: TypeAlias = tuple[dict[Level, tuple[Partial, ...]], Counts]
_State: TypeAlias = tuple[tuple["_FoldMoments", ...], Counts]  # The same while the rows are read.


@dataclass(frozen=True, eq=False)
class Folds:
    """Deals the usable rows of `spec` out: by the levels of `column`, or else by a hash of their numbers."""

    spec: Spec
    count: int
    seed: int
    column: Variable | None
    cuts: tuple[float, ...] = ()  # The hashes at which folds begin, where even steps would leave one empty.

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.spec.columns, *(self.column.columns if self.column else ())]))

    def of(self, index: np.ndarray | None, batch: Batch) -> Coded:
        """The fold of each row of a batch, or of those at `index`."""
        levels: Sequence[Level]
        if self.column:
            coded = evaluate([self.column], self.spec.basis, batch.table)[0]
            assert isinstance(coded, Coded)
            codes, levels = coded.codes, coded.levels
        else:
            hashes = row_uniforms(batch.row_numbers, self.seed)
            codes = np.digitize(hashes, self.cuts) if self.cuts else (hashes * self.count).astype(np.intp)
            levels = range(self.count)
        codes = codes if index is None else codes.take(index)
        if self.column and codes.min(initial=0) < 0:
            raise DataError(
                f"{self.column.label} gives no fold "
                f"for some rows of {batch.origin}; fill it in, or leave them out with subset=."
            )
        met = compact(Coded(codes, tuple(levels)))
        self.check_count(len(met.levels))
        return met

    def held_out(self, batch: Batch) -> Iterator[tuple[Level, Batch]]:
        """Each fold with its rows."""
        return batches_by_code(batch, *self._codes(batch))

    def training(self, wanted: Sequence[Level], batch: Batch) -> Iterator[tuple[Level, Batch]]:
        """Each of some folds with the rows of all the others."""
        codes, levels = self._codes(batch)
        for fold in wanted:
            own = levels.index(fold) if fold in levels else -1
            if len(kept := np.flatnonzero((codes != own) & (codes >= 0))):
                yield fold, Batch(batch.table.take(from_numpy(kept)), batch.origin, 0.0)

    def _codes(self, batch: Batch) -> tuple[np.ndarray, Sequence[Level]]:
        """A row that is not usable needs no value in the column, and gets -1."""
        index = usable_rows(self.spec, batch.table, batch.origin).index if self.column else None
        coded, codes = self.of(index, batch), np.full(len(batch.table), -1)
        codes[slice(None) if index is None else index] = coded.codes
        return codes, coded.levels

    def check_count(self, count: int) -> None:
        if count > MAX_FOLDS:
            raise DataError(f"The folds column has over {MAX_FOLDS:,} values; group them into fewer folds.")


def filled(
    folds: Folds, program: Callable[[Folds], Program[tuple[T, Sequence[int]]]], name: str
) -> Program[tuple[Folds, T]]:
    """The folds, and the answer of a program on them that also gives their sizes.

    Rows so few that the hash leaves a fold empty are dealt again, evenly.
    """
    found, sizes = yield from program(folds)
    if np.count_nonzero(sizes) == 1 and folds.column:
        raise DataError(f"All usable rows of {name} are in one fold; cross-validation needs two or more.")
    if folds.column or np.count_nonzero(sizes) in (0, folds.count):
        return folds, found
    if sum(sizes) < folds.count:
        raise DataError(
            f"{name} has {sum(sizes):,} usable row(s), too few for {folds.count:,} folds; give at "
            "most one fold for each row, which is leave-one-out."
        )
    hashing = RowHashes(folds)
    folds = hashing.balanced((yield hashing))
    return folds, (yield from program(folds))[0]


@dataclass(frozen=True, eq=False)
class RowHashes(Reduction[np.ndarray]):
    """The sorted hashes of the rows that count. It is for rows so few that some fold got none."""

    folds: Folds

    label = "Dealing folds"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.folds.columns

    @property
    def width(self) -> int:
        return self.folds.spec.width

    def start(self) -> np.ndarray:
        return np.zeros(0)

    def absorb(self, state: np.ndarray, batch: Batch) -> np.ndarray:
        rows = usable_rows(self.folds.spec, batch.table, batch.origin)
        counts = rows.spread(np.ones(len(rows)) if rows.weights is None else rows.weights) > 0
        return self.merge(state, row_uniforms(batch.row_numbers[counts], self.folds.seed))

    def merge(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.sort(np.concatenate([left, right]))

    def balanced(self, hashes: np.ndarray) -> Folds:
        """Folds whose sizes differ by one row at most."""
        starts = np.arange(1, self.folds.count) * len(hashes) // self.folds.count
        return replace(self.folds, cuts=tuple(hashes[starts].tolist()))


@dataclass(frozen=True, eq=False)
class _FoldMoments:
    """The cross-products of the batches that pass the guard of `FoldProducts`, and the others' moments."""

    products: Stack = field(default_factory=Stack)
    others: MomentsByKey = field(default_factory=MomentsByKey)

    @property
    def count(self) -> int:
        return len({*self.products.keys, *self.others.keys})

    def products_of(self, rows: KeyedRows) -> Stack | None:
        """The cross-products of a batch, if it has them and passes. After one has failed, none is tried."""
        if not is_compiled() or self.others.size[0] or not len(rows.codes) or not rows.shape or rows.blocks:
            return None
        cells, shape = rows.first[0], (rows.shape.groups, rows.shape.cells)
        products = FoldProducts.of(rows.codes, cells, shape, rows.numbers, rows.weights)
        return replace(rows.labels, factor=products) if products else None

    def absorb(self, rows: KeyedRows, products: Stack | None) -> Self:
        """With a batch and its `products_of` added. It may use this state up."""
        if merged := products and Stack.merged([self.products, products], rows.layout, in_place=True):
            return replace(self, products=merged)
        return replace(self, others=self.others.absorb(rows))

    def merge(self, other: Self, layout: Layout) -> Self:
        others = self.others.merge(other.others, layout)
        if products := Stack.merged([self.products, other.products], layout):
            return type(self)(products, others)
        return type(self)(self.products, others.merge(other._rooted(layout), layout))

    def partials(self, layout: Layout) -> dict[Level, Partial]:
        others = MomentsByKey(partials=dict(self.others.items(layout)))
        return self._rooted(layout).merge(others, layout).partials

    def _rooted(self, layout: Layout) -> MomentsByKey:
        return MomentsByKey(partials=dict(MomentsByKey(self.products).items(layout)))


@dataclass(frozen=True, eq=False)
class FoldFactors(Reduction[Any]):
    """Summarises each fold for each of `specs`, which have the variables of `folds.spec`, and so its rows."""

    folds: Folds
    specs: tuple[Spec, ...]

    label = "Fitting folds"

    @cached_property
    def fits(self) -> list[LeastSquares]:
        return [LeastSquares(spec) for spec in self.specs]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.folds.columns

    @property
    def width(self) -> int:
        return max(fit.width for fit in self.fits)

    @property
    def state_bytes(self) -> int:
        return self.folds.count * sum(fit.state_bytes for fit in self.fits)

    @property
    def stretch(self) -> float:
        """Each fold of a batch has a fixed cost for every pair of columns."""
        return 2 if self.width > WIDE else 1.5 if any(len(f.layout.groupings) > 1 for f in self.fits) else 1

    def start(self) -> _State:
        return tuple(_FoldMoments() for _ in self.specs), Counts()

    def absorb(self, state: _State, batch: Batch) -> _State:
        rows, parts = all_rows(self.folds.spec, batch.table, batch.origin), []
        if not self.folds.column and seem_complete(rows, batch.table):
            parts = self._parts(state, rows, batch)
        # Cross-products that pass their guard are finite, which spares a look at every number.
        if not parts or not all(products for _, products in parts):
            rows = usable(rows, batch.table)
            parts = parts if parts and rows.index is None else self._parts(state, rows, batch)
        moments = tuple(earlier.absorb(*part) for earlier, part in zip(state[0], parts, strict=True))
        self.folds.check_count(moments[0].count)
        order = RowOrder.of(rows, rows.weights)
        return moments, state[1] + Counts(n_missing=rows.n_missing, missing=rows.missing, order=order)

    def _parts(self, state: _State, rows: Rows, batch: Batch) -> list[tuple[KeyedRows, Stack | None]]:
        """For each formula, the rows by fold and their cross-products."""
        folds, weights, parts = self.folds.of(rows.index, batch), rows.weights, []
        tallies = KeyCounts.of(rows, weights, folds.codes, len(folds.levels))
        for fit, earlier in zip(self.fits, state[0], strict=True):
            own = replace(rows, spec=fit.spec)
            keyed = KeyedRows(fit.layout, own, own.target, weights, folds.levels, folds.codes, tallies)
            parts.append((keyed, earlier.products_of(keyed)))
        return parts

    def merge(self, left: _State, right: _State) -> _State:
        pairs = zip(self.fits, left[0], right[0], strict=True)
        moments = tuple(one.merge(other, fit.layout) for fit, one, other in pairs)
        self.folds.check_count(moments[0].count)
        return moments, left[1] + right[1]

    @single_threaded_blas()
    def partials(self, state: _State) -> FoldState:
        """What the pass found."""
        each = [own.partials(fit.layout) for fit, own in zip(self.fits, state[0], strict=True)]
        return {fold: tuple(partials[fold] for partials in each) for fold in each[0]}, state[1]


@dataclass(frozen=True, eq=False)
class AbsoluteErrors(Reduction[Any]):
    """For each candidate, the weighted sums of absolute and of squared held-out errors, and the count."""

    folds: Folds
    specs: tuple[Spec, ...]
    trained: Mapping[Level, Sequence[Trained]]
    candidates: int

    label = "Validating"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.folds.columns

    @property
    def width(self) -> int:
        return self.folds.spec.width + self.candidates

    def start(self) -> np.ndarray:
        return np.zeros((3, self.candidates))

    def absorb(self, state: np.ndarray, batch: Batch) -> np.ndarray:
        usable = usable_rows(self.folds.spec, batch.table, batch.origin)
        folds = self.folds.of(usable.index, batch)
        for fold, (rows,) in zip(folds.levels, deal(usable, folds.codes, len(folds.levels)), strict=True):
            weights = np.ones(len(rows)) if rows.weights is None else rows.weights
            state[2] += np.count_nonzero(weights)
            if fold in self.trained:
                errors = np.hstack([self._errors(each, rows) for each in self.trained[fold]])
                state[:2] += weights @ abs(errors), weights @ errors**2
        return state

    def merge(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left + right

    def _errors(self, trained: Trained, rows: Rows) -> np.ndarray:
        fitted = Multiplier.of(trained.coding, trained.coefficients).times(Matrix.of(trained.coding, rows))
        return replace(rows, spec=self.specs[trained.source]).target[:, None] - fitted
