"""The passes of a generalised linear model: a step of Fisher scoring, and the response on its own."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bigreg.design.matrix import Matrix, Multiplier
from bigreg.design.partial import Partial, compact
from bigreg.design.rows import Rows, all_rows, seem_complete, usable_rows
from bigreg.design.spec import Spec
from bigreg.design.values import Level
from bigreg.errors import BigregError
from bigreg.inference.families import Family, Observed
from bigreg.inference.likelihood import Margin, whole_counts
from bigreg.lazy import cached_property
from bigreg.passes.least_squares import LeastSquares
from bigreg.passes.reweighting import Reweighting, Weighed
from bigreg.sources.base import Batch
from bigreg.storage import record

_OUT_OF_BOUNDS = Weighed(peaks={"out of bounds": 1.0})


@record("fisher step")
@dataclass(frozen=True, eq=False)
class FisherStep(Reweighting):
    """Rows start from their own response where there is no point, or where it lacks one of their levels.

    Given the `last_step`, it also measures how near that step, and the point itself, come to separating,
    and the largest share of its way to an edge of the family that the step took any row.
    """

    family: Family
    last_step: np.ndarray | None = None

    @cached_property
    def _both(self) -> Multiplier:
        assert self.point is not None and self.last_step is not None
        return Multiplier.of(self.coding, np.column_stack([self.point.coefficients, self.last_step]))

    def absorb(self, state: Weighed, batch: Batch) -> Weighed:
        rows = all_rows(self.plain.spec, batch.table, batch.origin)
        if len(rows) and seem_complete(rows, batch.table):
            # A NaN or an infinity makes the step fail, so most batches are spared a look at each number.
            with suppress(BigregError), np.errstate(all="ignore"):
                if (weighed := self.weigh(rows)) is not _OUT_OF_BOUNDS:
                    return self.merge(state, weighed)
        return super().absorb(state, batch)

    def weigh(self, rows: Rows) -> Weighed:
        family, offset = self.family, rows.offset
        observed = family.observed(rows)
        product, peaks = self._product(rows, observed)
        eta = product if offset is None else product + offset
        mu = family.link.mean(eta)
        if not family.allows(eta, mu):
            return _OUT_OF_BOUNDS

        weights, response = family.working(observed, eta, mu)
        response += product
        deviance, whole = family.deviance(observed, mu), whole_counts(family, observed)
        sums = {"deviance": deviance, "whole": family.deviance(whole[0], mu) if whole else deviance}
        if not np.isfinite(deviance + np.dot(weights, response * response)):
            return _OUT_OF_BOUNDS
        return Weighed(Partial.of(self.plain.layout, rows, response, weights), sums, peaks)

    def _product(self, rows: Rows, observed: Observed) -> tuple[np.ndarray, dict[str, float]]:
        """The linear predictor less the offset, and the measures of separation."""
        peaks: dict[str, float] = {}
        if self.point is None:
            return self._own_start(rows, observed), peaks
        matrix = Matrix.of(self.coding, rows, drop_unseen=True)
        if len(matrix.rows) < len(rows):
            product = matrix.rows.spread(self.multiplier.vector(matrix))
            product = product if rows.index is None else product.take(rows.index)
            own = np.isnan(product)
        else:
            own = None
            if self.last_step is None:
                product = self.multiplier.vector(matrix)
            else:
                product, move = np.ascontiguousarray(self._both.times(matrix).T)
                if observed.weights is not None:
                    product, move = product * (observed.weights > 0), move * (observed.weights > 0)
                peaks = _separation(self.family, observed, {"point": product, "step": move})
                if edges := self.family.edges:
                    eta = product if rows.offset is None else product + rows.offset
                    peaks["edging"] = max(
                        float(np.fmax.reduce(abs(move / (eta - edge)), initial=0)) for edge in edges
                    )
        if observed.weights is not None and not observed.weights.all():
            # A row without weight must not put the point out of bounds.
            own = observed.weights == 0 if own is None else own | (observed.weights == 0)
        return product if own is None else np.where(own, self._own_start(rows, observed), product), peaks

    def _own_start(self, rows: Rows, observed: Observed) -> np.ndarray:
        eta, offset = self.family.link.of(self.family.first_means(observed)), rows.offset
        return eta if offset is None else eta - offset


def _separation(family: Family, observed: Observed, moves: dict[str, np.ndarray]) -> dict[str, float]:
    """For each direction: the furthest that it takes a row toward an outcome at an asymptote, and the
    furthest that it moves one in any other way. It separates if it does only the first.
    """
    low, high = family.link.asymptotes
    side = np.subtract(observed.y >= high, observed.y <= low, dtype=float)
    between = None if side.all() else 1 - abs(side)
    peaks: dict[str, float] = {}
    for name, move in moves.items():
        signed = side * move
        against = -signed.min()
        if between is not None:
            stray = between * move
            against = max(against, stray.max(), -stray.min())
        peaks |= {f"{name} toward": float(signed.max()), f"{name} against": float(against)}
    return peaks


@record("response margin")
@dataclass(frozen=True, eq=False)
class ResponseMargin:
    """Shares the first pass of a fit."""

    spec: Spec
    family: Family

    label = "Fitting"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.spec.columns

    def start(self) -> Margin:
        return Margin()

    def absorb(self, state: Margin, batch: Batch) -> Margin:
        rows = usable_rows(self.spec, batch.table, batch.origin)
        return self.merge(state, Margin.of(self.family, self.family.observed(rows)))

    def merge(self, left: Margin, right: Margin) -> Margin:
        return left.merge(right, self.family)


@record("outcomes")
@dataclass(frozen=True, eq=False)
class Outcomes:
    """The levels of a response that is a factor. Three are enough to refuse it, so few more are kept."""

    spec: Spec

    label = "Finding the outcomes"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.spec.columns

    @property
    def width(self) -> int:
        return LeastSquares(self.spec).width

    def start(self) -> tuple[Level, ...]:
        return ()

    def absorb(self, state: tuple[Level, ...], batch: Batch) -> tuple[Level, ...]:
        rows = usable_rows(self.spec, batch.table, batch.origin)
        return self.merge(state, compact(rows.factor(self.spec.response.label)).levels)

    def merge(self, left: tuple[Level, ...], right: tuple[Level, ...]) -> tuple[Level, ...]:
        return tuple(dict.fromkeys([*left, *right]))[:4]
