"""The rows of a fitted generalised linear model: its predictions, residuals and influence."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bigreg.design.matrix import Matrix, Multiplier
from bigreg.estimators.glm.families import Family, Observed
from bigreg.estimators.glm.likelihood import PerfectCells
from bigreg.estimators.glm.links import Link
from bigreg.estimators.glm.perfect_cells import sides_of
from bigreg.expressions.values import Coded, Values
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Columns
from bigreg.lazy import cached_property
from bigreg.model.estimate import PredictionRequest
from bigreg.scoring.influence import MEASURES, Influence
from bigreg.scoring.per_row import RowValues
from bigreg.scoring.scorer import Scored, Scorer
from bigreg.sources.base import Batch


@dataclass(frozen=True, eq=False)
class GlmScored(Scored):
    """Rows in the perfect cells of `separated` have an infinite predictor."""

    family: Family
    separated: Sequence[PerfectCells] = ()

    @classmethod
    def of(cls, scorer: Scorer, batch: Batch, matrix: Matrix) -> Self:
        if scorer.separated and scorer.drop_weightless and scorer.drop_separated:
            kept = np.flatnonzero(sides_of(scorer.separated, matrix.rows) == 0)
            return cls(scorer, batch, matrix.take(kept), scorer.family)
        return cls(scorer, batch, matrix, scorer.family, scorer.separated)

    def limited(self, linear: np.ndarray, changes: Mapping[str, Values]) -> np.ndarray:
        if not self.separated:
            return linear
        factors = {
            label: Coded(np.broadcast_to(own.codes, len(linear)), own.levels)
            for label, own in changes.items()
            if isinstance(own, Coded)
        }
        sides = sides_of(self.separated, replace(self.rows, values={**self.rows.values, **factors}))
        return np.where((sides == 0) | np.isinf(linear), linear, np.copysign(np.inf, sides))

    @cached_property
    def observed(self) -> Observed:
        return self.family.observed(self.rows)

    @cached_property
    def response(self) -> np.ndarray:
        return self.observed.y

    @property
    def link(self) -> Link | None:
        return None if self.family.link_name == "identity" else self.family.link

    @property
    def prior_weights(self) -> np.ndarray | None:
        return self.observed.weights

    @cached_property
    def fitted(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.family.link.mean(self.linear)

    @cached_property
    def weights(self) -> np.ndarray:
        return self._counted(self._working[0])

    @cached_property
    def residuals(self) -> np.ndarray:
        return self._working[1]

    @cached_property
    def deviance_residuals(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            shares = self.observed.weighted(self.family.variance.deviance(self.response, self.fitted))
            return self._counted(np.copysign(np.sqrt(abs(shares)), self.response - self.fitted))

    def tally(self) -> np.ndarray:
        return np.array([np.count_nonzero(self.weights), np.square(self.deviance_residuals).sum()])

    @cached_property
    def _working(self) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            return self.family.working(self.observed, self.linear, self.fitted)

    def _counted(self, values: np.ndarray) -> np.ndarray:
        """Zero for a row that fits its limit, and for one without weight, whose mean may be out of bounds."""
        if self.separated:
            limits = np.where(self.linear < 0, *self.family.limits)
            values = np.where(np.isinf(self.linear) & (self.response == limits), 0, values)
        return values if self.observed.weights is None else np.where(self.observed.weights > 0, values, 0)


@dataclass(frozen=True, eq=False)
class GlmScorer(Scorer):
    family: Family = field(kw_only=True)

    def __call__(self, batch: Batch) -> GlmScored:
        matrix = self.matrix(batch)
        if self.drop_weightless and (trials := self.family.observed(matrix.rows).trials) is not None:
            matrix = Matrix.of(self.coding, matrix.rows.take(np.flatnonzero(trials)))
        return GlmScored.of(self, batch, matrix)

    def departures(self, null: Multiplier, matrix: Matrix) -> np.ndarray:
        """A limit does not depend on the coefficients."""
        found = super().departures(null, matrix)
        return found * (sides_of(self.separated, matrix.rows) == 0)[:, None] if self.separated else found


def glm_predictor(
    linear: Callable[[PredictionRequest], tuple[Scorer, RowValues]],
    family: Family,
    request: PredictionRequest,
) -> tuple[Scorer, RowValues]:
    """The scorer and the values of `predict`, from those of the linear predictor."""
    if request.new_rows and family.link.asymptotes[0] == 0:
        request = replace(request, new_rows=replace(request.new_rows, zero_exposure=True))
    scorer, values = linear(request)
    return scorer, values if request.scale == "link" else MeanPrediction(values, family)


@dataclass(frozen=True, eq=False)
class MeanPrediction:
    """A prediction of the linear predictor, and its interval, carried to the scale of the response."""

    linear: RowValues
    family: Family

    @property
    def names(self) -> Sequence[str]:
        return self.linear.names

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]:
        link = self.family.link
        eta, *ends = self.linear(scored)
        errors = [ends.pop()] if "std_error" in self.names else []
        if ends and (link.positive or self.family.link_name == "inverse"):
            # Past zero these links turn back or change sign, so the interval stops there.
            ends = [np.where(end * eta > 0, end, 0 * eta) for end in ends]
        with np.errstate(all="ignore"):
            means = [link.mean(values) for values in (eta, *ends)]
            errors = [error * abs(link.slope(eta, means[0])) for error in errors]
        columns = ([means[0], np.minimum(*means[1:]), np.maximum(*means[1:])] if ends else means) + errors
        if (infinite := np.isinf(eta)).any():  # The links stop short of their limits.
            columns[0] = np.where(infinite, np.where(eta < 0, *link.asymptotes), columns[0])
            if (offset := scored.rows.offset) is not None:  # No exposure leaves no doubt.
                columns = [np.where(offset == -np.inf, 0, column) for column in columns]
        return columns


@dataclass(frozen=True, eq=False)
class GlmInfluence(Influence):
    """As R's methods for a glm, which mostly put deviance residuals in the place of residuals.

    `variance` is the dispersion.
    """

    deviance: float = np.nan
    fixed_dispersion: bool = False

    @property
    def names(self) -> Sequence[str]:
        return (*MEASURES, "link", "pearson_resid", "response_resid", *super().names[len(MEASURES) :])

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]:
        yield from self.at(scored, slice(None)).values()
        if self.changes:
            assert scored.weights is not None
            resid, inflation = scored.deviance_residuals, self._inflation(scored, slice(None))
            scale = ratio(np.sqrt(scored.weights) * resid * inflation, self.sigma_without(resid, inflation))
            yield from (column * scale for column in self.changes.times(scored.matrix).T)

    def at(self, scored: Scored, rows: slice | np.ndarray) -> Columns:
        hat, inflation = scored.leverage[rows], self._inflation(scored, rows)
        resid, error = scored.deviance_residuals[rows], scored.response[rows] - scored.fitted[rows]
        pearson = np.copysign(scored.pearson[rows], error)
        sigma, dispersion = self.sigma_without(resid, inflation), self.variance
        student = np.copysign(np.sqrt(resid**2 + hat * inflation * pearson**2), error)
        return {
            "fitted": scored.fitted[rows],
            "resid": resid,
            "hat": hat,
            "std_resid": ratio(resid * np.sqrt(inflation), np.sqrt(dispersion)),
            "student_resid": student if self.fixed_dispersion else ratio(student, sigma),
            "cooks_d": ratio((pearson * inflation) ** 2 * hat, dispersion * self.rank),
            "dffits": ratio(resid * np.sqrt(hat) * inflation, sigma),
            "link": scored.linear[rows],
            "pearson_resid": pearson,
            "response_resid": error,
        }

    def sigma_without(self, pearson: np.ndarray, inflation: np.ndarray) -> np.ndarray:
        by_deviance = Influence(float(ratio(self.deviance, self.df_residual)), self.df_residual, self.rank)
        return by_deviance.sigma_without(pearson, inflation)

    def ranking(self, measure: str) -> Callable[[Scored], np.ndarray]:
        return self._by_student if measure == "student_resid" else super().ranking(measure)

    def _by_student(self, scored: Scored) -> np.ndarray:
        return abs(self.at(scored, slice(None))["student_resid"])

    def _inflation(self, scored: Scored, rows: slice | np.ndarray) -> np.ndarray:
        assert scored.weights is not None
        return np.where(scored.weights[rows] > 0, scored.inflation[rows], np.nan)
