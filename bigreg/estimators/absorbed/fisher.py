"""The passes of a glm with absorbed effects: the levels that it sets aside, and a step of Fisher scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self, TypeAlias

import numpy as np

from bigreg.arrays import from_numpy
from bigreg.design.coding import Coding
from bigreg.design.effect_levels import (
    Levels,
    effect_columns,
    effect_places,
    effect_rows,
    effect_slopes,
    with_places,
)
from bigreg.design.identifiers import keys_of
from bigreg.design.matrix import Matrix, Multiplier
from bigreg.design.rows import Rows
from bigreg.design.spec import Spec
from bigreg.engine import Program, Wrapper
from bigreg.engine.lanes import map_apart
from bigreg.errors import SeparationError
from bigreg.estimators.absorbed.moments import EffectMoments
from bigreg.estimators.absorbed.scoring import subtract_effects
from bigreg.estimators.glm.families import Family, Observed
from bigreg.estimators.glm.likelihood import NullModel, PerfectCells, whole_deviance
from bigreg.estimators.glm.perfect_cells import sides_of
from bigreg.estimators.glm.separation import signs
from bigreg.estimators.glm.theta import theta_sums
from bigreg.estimators.irls import Iterate, OutOfBounds, StepSums
from bigreg.kernels.route import is_compiled, route
from bigreg.linalg.cells import peeled
from bigreg.model.estimator import Context
from bigreg.moments.partial import Partial
from bigreg.moments.working import Posed, Working, check_usable
from bigreg.sources.base import Batch

_State: TypeAlias = tuple[Any, StepSums, list[tuple[Rows, Observed, bool]] | None]
_BATCH_BYTES = 1_000_000  # What a held batch is taken to need, however few its rows.
_LOW, _HIGH, _BETWEEN = 1.0, 2.0, 3.0  # Where an outcome lies, among the limits of the mean.


@dataclass(frozen=True, eq=False)
class SetAside:
    """The levels of an effect that lost all their rows, and how many each had."""

    levels: Levels
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class KeptLevels:
    """The rows whose levels all have finite effects."""

    spec: Spec
    family: Family
    most_rows: int
    levels: Sequence[Levels]
    separated: Sequence[PerfectCells] = ()  # Of ordinary factors.

    def rows(self, batch: Batch) -> tuple[Rows, Observed]:
        rows = effect_rows(self.spec, batch.table, batch.origin)
        places = [
            own.index.find(keys_of(columns))
            for own, columns in zip(self.levels, effect_columns(rows), strict=True)
        ]
        rows, observed = with_places(rows, places), self.family.observed(rows)
        kept = np.logical_and.reduce([own >= 0 for own in places])
        if self.separated:
            kept &= sides_of(self.separated, rows) == 0
        if (kept := kept if observed.weights is None else kept & (observed.weights > 0)).all():
            return rows, observed
        rows = rows.take(np.flatnonzero(kept))
        return rows, self.family.observed(rows)


def set_aside(
    spec: Spec, family: Family, context: Context
) -> Program[tuple[KeptLevels, list[SetAside], int]]:
    """The levels that stay, those that predict their outcome perfectly, and the rows of those. One pass.

    Such a level has one row, or all its outcomes at one limit. Without its rows, others may become so.
    """
    bare = spec.with_formula(spec.formula.with_terms([]))
    moments = replace(EffectMoments.of(bare, context), each_row=True)
    sums = yield Posed(moments, partial(_outcomes, spec, family))
    check_usable(sums.partial.counts, spec, context.data)
    counts, cells = sums.counts, sums.cells.empty_like()
    starts = np.cumsum([0, *map(len, counts)])
    tallies = np.zeros((starts[-1], 3), np.int64)
    for run in sums.cells.drained():
        run.levels[:] += starts[:-1, None].astype(np.uint32)
        cells.append(run)
        for own in run.levels:
            np.add.at(tallies.reshape(-1), 3 * own.astype(np.intp) + (run.weights.astype(np.intp) - 1), 1)
    # A slope alone fits one row, but cannot carry rows on both sides of zero to an asymptote.
    plain = np.arange(starts[-1]) < starts[sum(slope is None for _, slope in spec.formula.effects)]

    def perfect(tallies: np.ndarray) -> np.ndarray:
        low, high, between = tallies.T
        return plain & ((low + high + between == 1) | ((between == 0) & (low * high == 0)))

    left = np.split(peeled(cells, tallies, perfect).sum(axis=1), starts[1:-1])
    if not left[0].any():
        raise SeparationError(
            f"The absorbed effects predict {spec.response.label} perfectly in every usable row, since it "
            "never varies within their levels; absorb fewer effects, or coarser ones."
        )
    kept, aside = [], []
    for own, before, after in zip(sums.effects, counts, left, strict=True):
        kept.append(Levels.of(own.levels.columns, np.flatnonzero(after)))
        aside.append(SetAside(Levels.of(own.levels.columns, np.flatnonzero(after == 0)), before[after == 0]))
    return KeptLevels(spec, family, int(left[0].sum()), kept), aside, int(counts[0].sum() - left[0].sum())


def _outcomes(spec: Spec, family: Family, batch: Batch) -> Working:
    """A problem whose weights say where each outcome lies."""
    rows = effect_rows(spec, batch.table, batch.origin)
    observed, kinds = family.observed(rows), np.full(len(rows), _BETWEEN)
    if family.variance.closed:
        low, high = np.clip(family.link.asymptotes, *family.variance.means)
        kinds -= (_BETWEEN - _LOW) * (observed.y <= low) + (_BETWEEN - _HIGH) * (observed.y >= high)
    return Working(rows, observed.y, kinds if observed.weights is None else kinds * (observed.weights > 0))


@dataclass(frozen=True, eq=False)
class Predictor:
    """A linear predictor without the offset, from a point that lists the slopes and then every effect."""

    coding: Coding
    slopes: Multiplier
    effects: Sequence[np.ndarray]  # Negated, as columns.

    @classmethod
    def of(cls, kept: KeptLevels, point: Iterate) -> Self:
        coding = kept.spec.coding(point.levels)
        slopes, *effects = np.split(
            point.coefficients, np.cumsum([coding.width - 1, *map(len, kept.levels)])[:-1]
        )
        return cls(coding, Multiplier.of(coding, np.append(0, slopes)), [-own[:, None] for own in effects])

    def vector(self, rows: Rows) -> np.ndarray:
        product = self.slopes.vector(Matrix.of(self.coding, rows))[None]
        return subtract_effects(product, self.effects, effect_places(rows), effect_slopes(rows))[0]


@dataclass(frozen=True, eq=False)
class AbsorbedStep(Wrapper):
    """The pass at a point. Its problem has the working residuals for a response, so its solution is the step.

    Without a point, rows start from their own response. Beside the accumulator's state go the `StepSums`
    and, if there is room, the rows of each batch: reading them and finding their levels is half the work.
    """

    inner: EffectMoments
    kept: KeptLevels
    point: Predictor | None
    last_step: Predictor | None  # If given, the peaks are the signs of separation.

    label = "Fitting"

    def start(self) -> _State:
        return self.inner.start(), StepSums(), []

    def absorb(self, state: _State, batch: Batch) -> _State:
        (rows, observed), spec = self.kept.rows(batch), self.kept.spec
        # A row has its numbers, its levels and its response as the family reads it; and it makes a cell.
        fits = self.kept.most_rows * (8 * spec.width + 12 * len(spec.formula.effects) + 16) <= self.inner.room
        held = [(replace(rows, keys={}), observed, is_compiled())] if fits else None
        return *self._added(state, rows, observed), self._held(state[2], held)

    def merge(self, left: _State, right: _State) -> _State:
        return (
            self.inner.merge(left[0], right[0]),
            self._joined(left[1], right[1]),
            self._held(left[2], right[2]),
        )

    def on_held(self, batches: Sequence[Any], threads: int) -> _State:
        """What the pass would give, to the bit, from the batches that an earlier one held."""

        def state(held: Any) -> _State:
            with route(held[2]):
                return *self._added(self.start(), *held[:2]), None

        with map_apart(state, batches, min(threads, len(batches))) as states:
            return reduce(self.merge, states, self.start())

    def working(self, batch: Batch) -> Working:
        return self._weighed(*self.kept.rows(batch))[0]

    def _added(self, state: _State, rows: Rows, observed: Observed) -> tuple[Any, StepSums]:
        try:
            working, found = self._weighed(rows, observed)
        except OutOfBounds:
            return state[0], StepSums(in_bounds=False)
        return self.inner.add(state[0], working), self._joined(state[1], found)

    def _held(self, left: Any, right: Any) -> Any:
        fits = None not in (left, right) and len(left + right) * _BATCH_BYTES <= self.inner.room
        return left + right if fits else None

    def _joined(self, left: StepSums, right: StepSums) -> StepSums:
        return left.joined(right, Partial, partial(NullModel.merge, family=self.kept.family))

    def _weighed(self, rows: Rows, observed: Observed) -> tuple[Working, StepSums]:
        family, peaks = self.kept.family, {}
        if not len(rows):
            return Working(rows, np.zeros(0), None), StepSums()
        offset = rows.offset
        with np.errstate(all="ignore"):
            if self.point is None:
                eta = family.link.of(family.first_means(observed))
            else:
                product = self.point.vector(rows)
                eta = product if offset is None else product + offset
                if self.last_step:
                    peaks = signs(family, observed, offset, product, self.last_step.vector(rows))
            if not family.allows(eta, mu := family.link.mean(eta)):
                raise OutOfBounds
            weights, response = family.working(observed, eta, mu)
            if self.point is None:
                response += eta if offset is None else eta - offset
            deviance, squares = family.deviance(observed, mu), np.dot(weights * response, response)
            if not np.isfinite(deviance + squares) or not weights.all():
                raise OutOfBounds
            sums = {
                "deviance": deviance,
                "whole": whole_deviance(family, observed, mu, deviance),
                "squares": squares,
            }
            null_model = NullModel.of(family, observed) if family.estimated or not self.point else None
            if family.estimated:
                sums |= theta_sums(family.parameters["theta"], observed, mu)
        return Working(rows, response, weights), StepSums(Partial(), sums, peaks, null_model)


@dataclass(frozen=True, eq=False)
class OnKeptRows(Wrapper):
    """A pass of a model without the effects, over the rows that are not set aside."""

    kept: KeptLevels

    @property
    def columns(self) -> tuple[str, ...]:
        return self.kept.spec.columns

    def absorb(self, state: Any, batch: Batch) -> Any:
        index = self.kept.rows(batch)[0].index
        return self.inner.absorb(
            state, batch if index is None else replace(batch, table=batch.table.take(from_numpy(index)))
        )
