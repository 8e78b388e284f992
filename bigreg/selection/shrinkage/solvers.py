"""Ridge, lasso, principal components and partial least squares, from the factor of standardised columns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, cholesky

from bigreg.errors import ModelError, OptionError
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Columns, Fit
from bigreg.lazy import cached_property
from bigreg.linalg.triangular import column_norms, invert_upper, solve_upper, triangle

PENALISED = ("ridge", "lasso")
_PATH_LENGTH = 100
_NEGLIGIBLE = 1e-12  # On the scale of a standardised column.


@dataclass(frozen=True, eq=False)
class Standardised:
    """The varying columns of a fit, centred if it has an intercept, with a mean square of one."""

    fit: Fit
    weight: float
    columns: np.ndarray  # Their places in the model.
    scales: np.ndarray
    x: np.ndarray  # Has their mean cross-product.
    y: np.ndarray

    @classmethod
    def of(cls, fit: Fit, weight: float) -> Self:
        first = int(fit.coding.intercept)
        norms = column_norms(fit.factor[first:, :-1])
        columns = np.flatnonzero(norms > fit.tolerance.rounding)
        if not len(columns):
            raise ModelError("The model has no predictor that varies, so there is nothing to shrink.")
        x, root = fit.factor[first:, columns] / norms[columns], np.sqrt(weight)
        return cls(fit, weight, columns, norms[columns] / root, x, fit.factor[first:, -1] / root)

    def of_working(self, fit: Fit) -> Self:
        """A glm's working problem, with the scales and the weight of these, its data."""
        rest, root = fit.factor[int(fit.coding.intercept) :], np.sqrt(self.weight)
        return replace(self, fit=fit, x=rest[:, self.columns] / (self.scales * root), y=rest[:, -1] / root)

    @property
    def rank(self) -> int:
        return self.fit.solution.rank - self.fit.coding.intercept

    def in_data_units(self, slopes: np.ndarray) -> np.ndarray:
        """A column of the model's coefficients for each column of `slopes`. A constant predictor has zero."""
        result, factor = np.zeros((self.fit.coding.width, slopes.shape[1])), self.fit.factor
        result[self.columns] = slopes / self.scales[:, None]
        if self.fit.coding.intercept:
            result[0] = (factor[0, -1] - factor[0, :-1] @ result) / factor[0, 0]
        return result

    @cached_property
    def singular(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The singular values up to the rank, their directions as columns, and the response along each."""
        left, values, right = np.linalg.svd(self.x, full_matrices=False)
        return values[: self.rank], right[: self.rank].T, self.y @ left[:, : self.rank]


@dataclass(frozen=True)
class Shrinkage:
    """A method with its penalties or numbers of components."""

    method: str
    values: tuple[float, ...]
    l1_ratio: float = 0.0

    @classmethod
    def of(cls, method: str, given: object, data: Standardised, l1_ratio: float = 0.0) -> Self:
        """Check a user's value or values. None is a range from the null model to the full one."""
        if not (isinstance(l1_ratio, Real) and 0 <= l1_ratio <= 1):
            raise OptionError(f"l1_ratio must lie between 0 and 1, not {l1_ratio!r}.")
        if given is None:
            return cls(method, tuple(_default_values(method, data, l1_ratio).tolist()), l1_ratio)
        values = list(given) if isinstance(given, Iterable) else [given]
        if method in PENALISED:
            if not values or not all(isinstance(v, Real) and 0 <= float(v) < np.inf for v in values):
                raise OptionError(f"penalty must be a number from 0, or a list of them, not {given!r}.")
            return cls(method, tuple(map(float, values)), l1_ratio)
        if not values or not all(isinstance(v, Integral) and 0 <= int(v) <= data.rank for v in values):
            raise OptionError(
                f"ncomp must be a whole number up to {data.rank}, the rank of the predictors, not {given!r}."
            )
        return cls(method, tuple(map(int, values)))

    @property
    def parameter(self) -> str:
        return "penalty" if self.method in PENALISED else "ncomp"

    def solve(self, data: Standardised) -> tuple[np.ndarray, Columns]:
        """A column of coefficients and a row of measures for each value."""
        values = np.array(self.values)
        if self.method not in PENALISED:
            counts = np.minimum(values, data.rank)
            steps, shares = _pcr(data) if self.method == "pcr" else _pls(data, counts.max())
            slopes = np.cumsum(np.column_stack([np.zeros(len(steps)), steps]), axis=1)[:, counts]
            own: Columns = {"x_variance": np.cumsum([0, *shares])[counts] / len(data.columns)}
        else:
            slopes, df = _elastic_net(data, values, self.l1_ratio) if self.l1_ratio else _ridge(data, values)
            own = {"df": df}
        loss = column_norms(data.y[:, None] - data.x @ slopes) ** 2
        own |= {"rss": data.weight * loss, "r_squared": 1 - ratio(loss, data.y @ data.y)}
        if "df" in own:  # As MASS::lm.ridge defines it.
            own["gcv"] = ratio(own["rss"], (data.fit.counts.nobs - own["df"]) ** 2)
        return data.in_data_units(slopes), {self.parameter: values, **own}


def _default_values(method: str, data: Standardised, l1_ratio: float) -> np.ndarray:
    if method not in PENALISED:
        return np.arange(1, data.rank + 1)
    if not l1_ratio:
        # From where little is left of the strongest direction to where the weakest loses less than its noise.
        squares = data.singular[0] ** 2
        return np.geomspace(100 * squares[0], squares[-1] / (10 * data.fit.counts.nobs), _PATH_LENGTH)
    largest = max(abs(data.y @ data.x).max(), 1e-300) / l1_ratio
    return largest * np.geomspace(1, 1e-4 if data.fit.df_residual else 1e-2, _PATH_LENGTH)


def _ridge(data: Standardised, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, directions, along = data.singular
    kept = values[:, None] ** 2 / (values[:, None] ** 2 + penalties)
    return directions @ (kept * (along / values)[:, None]), kept.sum(axis=0)


class _ActiveSystem:
    """Solves with some columns of `gram` plus a ridge. The factor is kept for the columns that stay."""

    def __init__(self, gram: np.ndarray, ridge: float) -> None:
        self.gram, self.ridge = gram, ridge
        self.active = np.zeros(0, np.intp)  # In the order of their entry.
        self._factor = np.eye(len(gram), order="F")  # The identity past them, so that it is used whole.

    def hold(self, wanted: np.ndarray) -> None:
        """Make the columns of this mask the active ones."""
        factor, size = self._factor, len(self.active)
        while len(leaving := np.flatnonzero(~wanted[self.active])):
            place, size = leaving[-1], size - 1
            self.active = np.delete(self.active, place)
            later = factor[: size + 1, place + 1 : size + 1]
            corner = triangle(later[place : place + 1], onto=later[place + 1 :])
            factor[:size, place:size] = np.vstack([later[:place], corner])
            factor[:, size] = np.arange(len(factor)) == size
        if len(new := np.setdiff1d(np.flatnonzero(wanted), self.active)):
            products = np.zeros((len(new), len(factor)))
            products[:, :size] = self.gram[np.ix_(new, self.active)]
            above = solve_upper(factor, products.T, transposed=True)[:size] if size else products.T[:0]
            corner = cholesky(self.gram[np.ix_(new, new)] + self.ridge * np.eye(len(new)) - above.T @ above)
            self.active = np.append(self.active, new)
            factor[: len(self.active), size : len(self.active)] = np.vstack([above, corner])

    def solve(self, right: np.ndarray) -> np.ndarray:
        padded = np.pad(right, (0, len(self.gram) - len(right)))
        return cho_solve((self._factor, False), padded, check_finite=False)[: len(right)]

    def degrees_of_freedom(self) -> float:
        """The trace of the active columns' hat matrix."""
        size = len(self.active)
        return size - self.ridge * float(np.square(invert_upper(self._factor[:size, :size])).sum())


def _elastic_net(data: Standardised, penalties: np.ndarray, l1_ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """The elastic net's slopes and Zou and Hastie's df for each penalty, started from the next larger."""
    # The least bit of ridge lets aliased columns be in the active set together.
    system, pull = _ActiveSystem(data.x.T @ data.x, _NEGLIGIBLE), data.y @ data.x
    slopes, df, current = np.zeros((len(pull), len(penalties))), np.zeros(len(penalties)), np.zeros(len(pull))
    for number in np.argsort(-penalties):
        l1, l2 = penalties[number] * l1_ratio, penalties[number] * (1 - l1_ratio)
        if max(l2, _NEGLIGIBLE) != system.ridge:
            system = _ActiveSystem(system.gram, max(l2, _NEGLIGIBLE))
        slopes[:, number] = current = _active_set(system, pull, l1, current)
        if l2:
            df[number] = system.degrees_of_freedom()
        else:
            df[number] = round(system.degrees_of_freedom()) if data.rank < len(pull) else len(system.active)
    return slopes, df


def _active_set(system: _ActiveSystem, pull: np.ndarray, l1: float, start: np.ndarray) -> np.ndarray:
    """Minimise b'Gb/2 - pull'b + l1 |b| exactly, which coordinate descent does slowly on collinear columns.

    With the signs fixed the problem is linear. Walk toward its solution, releasing any coefficient that
    reaches zero on the way; on arrival, admit those whose gradient exceeds the penalty.
    """
    slopes, signs = start.copy(), np.sign(start)
    slack, seen = _NEGLIGIBLE * abs(pull).max(), set()
    while True:
        system.hold(signs != 0)
        if len(active := system.active):
            goal = system.solve(pull[active] - l1 * signs[active])
            crossing, here = goal * signs[active] <= 0, slopes[active]
            if crossing.any():
                reach = np.where(crossing, np.nan_to_num(ratio(here, here - goal)), np.inf)
                slopes[active] += reach.min() * (goal - here)
                released = active[reach == reach.min()]
                slopes[released] = signs[released] = 0
                continue
            slopes[active] = goal
        gradient = pull - system.gram @ slopes  # Where a slope is zero, the ridge adds nothing.
        entering = (signs == 0) & (abs(gradient) > l1 + slack)
        # Every round lowers the objective, so a pattern of signs can return only through rounding.
        if not entering.any() or signs.tobytes() in seen:
            return slopes
        seen.add(signs.tobytes())
        signs[entering] = np.sign(gradient[entering])


def _pcr(data: Standardised) -> tuple[np.ndarray, np.ndarray]:
    """What each component adds to the slopes, and its sum of squares in X."""
    values, directions, along = data.singular
    return directions * (along / values), values**2


def _pls(data: Standardised, count: int) -> tuple[np.ndarray, np.ndarray]:
    """What `_pcr` gives, for partial least squares. Components beyond the least-squares fit add nothing."""
    x, y = data.x.copy(), data.y.copy()
    steps, rotations, loadings = np.zeros((3, x.shape[1], count))
    for number in range(count):
        direction = y @ x
        if (length := np.linalg.norm(direction)) <= 1e-15 * np.linalg.norm(data.y):
            break
        direction /= length
        scores = x @ direction
        size = np.linalg.norm(scores)
        scores /= size
        rotations[:, number] = (direction - rotations @ (direction @ loadings)) / size
        loadings[:, number], effect = scores @ x, scores @ y
        steps[:, number] = effect * rotations[:, number]
        x -= np.outer(scores, loadings[:, number])
        y -= effect * scores
    return steps, column_norms(loadings) ** 2
