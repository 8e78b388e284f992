"""Where each row goes in each of a model's scatter plots."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from bigreg.design.coding import CodedTerm, Coding, Monomial
from bigreg.design.matrix import Multiplier
from bigreg.diagnostics.plots.density import Grid, Pair, Panels
from bigreg.expressions.arrow import Column, read_column
from bigreg.expressions.levels import level_label
from bigreg.expressions.values import RANDOM
from bigreg.expressions.vectors import SECONDS_A_DAY
from bigreg.inference.coefficients import Covariance
from bigreg.inference.distributions import t_quantile
from bigreg.inference.fit import Fit
from bigreg.scoring.scorer import Scored, Scorer


@dataclass(frozen=True)
class Residuals(Panels):
    """R's four diagnostics. The second only counts the standardised residuals, for their quantiles."""

    sigma: float
    leverage: bool  # Without it the fourth is left out, and the residuals are only divided by sigma.

    @property
    def grids(self) -> Sequence[Grid]:
        return (Grid(), Grid(1, 1 << 13, coded=True), Grid(), Grid())[: 3 + self.leverage]

    def places(self, scored: Scored) -> Iterator[Pair]:
        standard = (
            scored.deviance_residuals * (np.sqrt(scored.inflation) if self.leverage else 1) / self.sigma
        )
        yield scored.linear, scored.deviance_residuals
        yield np.zeros(len(standard)), standard
        yield scored.linear, np.sqrt(abs(standard))
        if self.leverage:
            yield scored.leverage, standard


@dataclass(frozen=True)
class Observations(Panels):
    """The response against its prediction."""

    grids = (Grid(),)

    def places(self, scored: Scored) -> Iterator[Pair]:
        yield scored.fitted, scored.response


@dataclass(frozen=True, eq=False)
class AddedVariables(Panels):
    """The response against each of some columns, both less their fit on the others."""

    rests: Multiplier  # Gives what the others leave of each column.
    slopes: np.ndarray

    @classmethod
    def of(cls, fit: Fit, scorer: Scorer, places: Sequence[int]) -> Self:
        """`places` are among the columns that are not aliased."""
        rows = fit.solution.inverse[places]
        rests = scorer.whitening @ (rows.T / np.square(rows).sum(axis=1))
        return cls(Multiplier.of(scorer.coding, rests), fit.solution.estimates[places])

    @property
    def grids(self) -> Sequence[Grid]:
        return [Grid()] * len(self.slopes)

    def places(self, scored: Scored) -> Iterator[Pair]:
        rests = np.empty((len(self.slopes), len(scored.rows)))
        for chunk, product in self.rests.chunks(scored.matrix):
            rests[:, chunk] = product.T
        for rest, slope in zip(rests, self.slopes, strict=True):
            yield rest, slope * rest + scored.residuals


@dataclass(frozen=True, eq=False)
class Predictor:
    """Terms that vary along one axis: a factor, all the functions of one column, or one other number."""

    name: str
    terms: tuple[CodedTerm, ...]
    axis: Callable[[Scored], np.ndarray]
    levels: tuple[str, ...] = ()
    dates: bool = False  # The axis counts days from 1970.

    @property
    def columns(self) -> np.ndarray:
        return np.concatenate([term.columns for term in self.terms])


def predictors(coding: Coding) -> list[Predictor]:
    """Interactions have no axis of their own, and are left out."""
    found: dict[str, Predictor] = {}
    for term in coding.terms:
        if len(term.variables) != 1:
            continue
        label, inputs = term.label, coding.variables[term.label].inputs
        if term.contrasts:
            first = int(coding.variables[label].contrast == RANDOM)  # That stands for the unseen levels.
            levels = tuple(map(level_label, coding.levels[label][first:]))
            found[f"factor {label}"] = Predictor(label, (term,), partial(_codes, label, first), levels)
        elif len(inputs) == 1 and (column := inputs[0]).kind in ("number", "date", "time"):
            terms = (*found[key].terms, term) if (key := f"column {column.name}") in found else (term,)
            found[key] = Predictor(
                column.name, terms, partial(_column, column), dates=column.kind != "number"
            )
        elif term.width == 1:
            found[f"number {label}"] = Predictor(label, (term,), partial(_number, next(term.parts())[0]))
    return list(found.values())


@dataclass(frozen=True, eq=False)
class Effect:
    """What a predictor's terms add to the fit, with its bands."""

    predictor: Predictor
    value: Multiplier
    root: Multiplier  # Of the covariance.
    middle: np.ndarray | None
    quantile: float
    noise: float | None  # The variance of a new response, for a prediction band.

    @classmethod
    def of(
        cls,
        fit: Fit,
        covariance: Covariance,
        predictor: Predictor,
        held: np.ndarray,
        level: float,
        noise: float | None,
    ) -> Self:
        """`held` is a row of the model matrix that is added to the predictor's own columns."""
        own = replace(fit.coding, terms=predictor.terms)
        value, root = (
            replace(Multiplier.of(own, b), constant=held @ b)
            for b in (np.nan_to_num(fit.coefficients)[:, None], fit.spread(covariance.root, 0.0))
        )
        quantile = t_quantile(level, covariance.df)
        return cls(predictor, value, root, covariance.middle, quantile, noise)

    def curve(self, scored: Scored) -> np.ndarray:
        """The effect, and how far each band reaches from it."""
        root = self.root.times(scored.model_matrix)
        variance = np.einsum("ij,ij->i", root if self.middle is None else root @ self.middle, root)
        bands = [variance] if self.noise is None else [variance, variance + self.noise]
        reaches = self.quantile * np.sqrt(np.maximum(bands, 0))
        return np.column_stack([self.value.vector(scored.model_matrix), *reaches])


@dataclass(frozen=True, eq=False)
class PartialResiduals(Panels):
    """Each effect plus the residuals, against its predictor."""

    effects: Sequence[Effect]
    has_curves = True

    @property
    def grids(self) -> Sequence[Grid]:
        levels = (len(effect.predictor.levels) for effect in self.effects)
        return [Grid(count, coded=True) if count else Grid() for count in levels]

    def places(self, scored: Scored) -> Iterator[Pair]:
        for effect in self.effects:
            yield effect.predictor.axis(scored), effect.value.vector(scored.model_matrix) + scored.residuals

    def curve(self, panel: int, scored: Scored) -> np.ndarray:
        return self.effects[panel].curve(scored)


def _codes(label: str, first: int, scored: Scored) -> np.ndarray:
    return scored.model_matrix.codes[label] - first


def _number(monomial: Monomial, scored: Scored) -> np.ndarray:
    return scored.rows.product(monomial)


def _column(column: Column, scored: Scored) -> np.ndarray:
    values = read_column(scored.batch.table.column(column.name), column).data
    values = scored.rows.pick(values)
    return values / SECONDS_A_DAY if column.kind == "time" else values
