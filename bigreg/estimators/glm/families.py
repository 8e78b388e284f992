"""The family of a generalised linear model: its link, its variance, and how it reads a response."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from bigreg.design.cells import compact
from bigreg.design.rows import Rows
from bigreg.design.spec import Spec
from bigreg.errors import DataError, FormulaError, OptionError, check_choice
from bigreg.estimators.glm.links import LINKS, Link
from bigreg.estimators.glm.variances import (
    BINOMIAL,
    VARIANCES,
    Variance,
    bernoulli_deviance,
    negative_binomial,
    tweedie,
)
from bigreg.expressions.levels import level_label
from bigreg.expressions.values import Level
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property


@dataclass(frozen=True)
class Parameter:
    """A number that shapes a family's variance."""

    name: str
    variance: Callable[[float], Variance]
    allows: Callable[[float], bool]
    values: str  # Those allowed, in words.
    estimable: bool = False


@dataclass(frozen=True)
class Definition:
    """What a family's name stands for."""

    variance: str
    link: str  # Unless another is named.
    fixed_dispersion: bool = False
    r_name: str | None = None
    parameter: Parameter | None = None


_POWER = Parameter(
    "power", tweedie, lambda p: p == 0 or p >= 1, "0, or 1 or more (from 1 to 2 for amounts with zeros)"
)
_THETA = Parameter("theta", negative_binomial, lambda theta: theta > 0, "above zero", estimable=True)
FAMILIES = {
    "gaussian": Definition("constant", "identity"),
    "binomial": Definition(BINOMIAL, "logit", fixed_dispersion=True),
    "poisson": Definition("mu", "log", fixed_dispersion=True),
    "gamma": Definition("mu^2", "inverse", r_name="Gamma"),
    "inverse_gaussian": Definition("mu^3", "1/mu^2", r_name="inverse.gaussian"),
    "tweedie": Definition("mu^power", "log", parameter=_POWER),
    "negative_binomial": Definition("mu+mu^2/theta", "log", True, "negative.binomial", _THETA),
    "quasibinomial": Definition(BINOMIAL, "logit"),
    "quasipoisson": Definition("mu", "log"),
    "quasi": Definition("constant", "identity"),
}


@dataclass(frozen=True, eq=False)
class Observed:
    """A response on the scale of the mean."""

    y: np.ndarray
    weights: np.ndarray | None  # The prior weights, times the trials of a two-column response.
    trials: np.ndarray | None = None

    @cached_property
    def single_trials(self) -> bool:
        """Whether a binomial response is unweighted zeros and ones."""
        return self.weights is None and not np.dot(self.y, 1 - self.y)

    def total(self, values: np.ndarray) -> float:
        return float(values.sum() if self.weights is None else np.dot(self.weights, values))

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.weights is None else self.weights * values

    def tabulated(self) -> "Observed":
        """Small counts as their distinct values, each with its total weight. Other responses as they are."""
        if self.y.max() > len(self.y) / 2 or ((counts := self.y.astype(np.intp)) != self.y).any():
            return self
        weights = np.bincount(counts, self.weights).astype(float)
        return Observed(np.arange(len(weights), dtype=float), weights)


@dataclass(frozen=True)
class Family:
    name: str
    link_name: str
    variance_name: str
    outcomes: tuple[Level, ...] = ()  # The failure and the success, if the response is a factor.
    parameter: float | None = None  # Tweedie's power, or the negative binomial's theta.
    estimated: bool = False  # Whether a fit estimates the parameter, from that value if there is one.

    @classmethod
    def of(cls, family: object, link: str | None, variance: str | None, **parameters: object) -> Self:
        """Check a user's choice. R's spellings, such as "Gamma" and "inverse.gaussian", are known too."""
        name = (
            family.lower().replace(".", "_").replace("-", "_").replace(" ", "_")
            if isinstance(family, str)
            else family
        )
        check_choice("family", name, FAMILIES)
        own = FAMILIES[str(name)]
        if variance is not None and name != "quasi":
            raise OptionError(
                f'The {name} family has a variance of its own; give variance= with family="quasi".'
            )
        if variance is not None:
            check_choice("variance", variance, VARIANCES)
        check_choice("link", link := own.link if link is None else link, LINKS)
        value = _checked_parameter(str(name), parameters)
        return cls(
            str(name), link, variance or own.variance, (), value, bool(own.parameter) and value is None
        )

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def variance(self) -> Variance:
        if (shape := FAMILIES[self.name].parameter) is None:
            return VARIANCES[self.variance_name]
        if self.parameter is None:
            raise OptionError(f"Only glm estimates {shape.name}; give {shape.name}=.")
        return shape.variance(self.parameter)

    @property
    def parameters(self) -> dict[str, float]:
        """The parameter by its name, if there is one."""
        shape = FAMILIES[self.name].parameter
        return {shape.name: self.parameter} if shape and self.parameter is not None else {}

    @property
    def r_name(self) -> str:
        return FAMILIES[self.name].r_name or self.name

    @property
    def r_call(self) -> str:
        if self.name == "quasi":
            return f'quasi(link = "{self.link_name}", variance = "{self.variance_name}")'
        given = [f"{name} = {value:.15g}" for name, value in self.parameters.items() if not self.estimated]
        if self.link_name != FAMILIES[self.name].link:
            given.append(f'link = "{self.link_name}"')
        return self.r_name + (f"({', '.join(given)})" if given else "")

    @property
    def fixed_dispersion(self) -> bool:
        return FAMILIES[self.name].fixed_dispersion

    @property
    def separable(self) -> bool:
        """Whether a response can lie where the link takes an infinite predictor to reach it."""
        return self.variance.closed and bool(np.isfinite(self.link.asymptotes).any())

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the most response, where an infinite predictor gives them; otherwise infinities."""
        (low, high), ends = self.link.asymptotes, self.variance.means if self.variance.closed else ()
        return low if low in ends else -np.inf, high if high in ends else np.inf

    @property
    def edges(self) -> list[float]:
        """The finite predictors whose means are the least or the most that a response can be."""
        ends = [end for end in self.variance.means if np.isfinite(end) and end not in self.link.asymptotes]
        with np.errstate(all="ignore"):
            found = self.link.of(np.array(ends if self.variance.closed else [], dtype=float))
        return found[np.isfinite(found)].tolist()

    def dispersion(self, working: Fit) -> float:
        """One, or the Pearson statistic for each residual degree of freedom."""
        return 1.0 if self.fixed_dispersion else working.variance

    def check_response(self, spec: Spec) -> None:
        """Refuse a response of a kind that the family cannot take."""
        if self.variance_name != BINOMIAL:
            spec.check_response()
        elif len(spec.response.suffixes) > 2:
            raise FormulaError(
                f"The response {spec.response.label} has more than two columns; give "
                "cbind(successes, failures)."
            )

    def observed(self, rows: Rows) -> Observed:
        """The response of some rows. One that the family rules out is an error."""
        response = rows.spec.response
        if response.kind == "factor":
            return Observed(self._successes(rows), rows.weights)
        if len(response.suffixes) == 2:
            successes, failures = (rows.number(response.label, side).astype(float) for side in (0, 1))
            if (lowest := min(successes.min(initial=0), failures.min(initial=0))) < 0:
                raise DataError(
                    f"The response {response.label} has the count {lowest:g} in {rows.origin}; successes and "
                    "failures must be zero or more."
                )
            trials = successes + failures
            weights = trials if rows.weights is None else trials * rows.weights
            return Observed(successes / (trials + (trials == 0)), weights, trials)

        y, weights, (low, high) = rows.response, rows.weights, self.variance.means
        if weights is not None and not weights.all():  # A row without weight may hold anything.
            allowed = (low <= y) & (y <= high) if self.variance.closed else low < y
            y = np.where(allowed | (weights > 0), y, 1.0)
        for value in (y.min(), y.max()) if len(y) else ():
            if not (low <= value <= high if self.variance.closed else low < value < high):
                remedy = (
                    "for counts, give cbind(successes, failures)" if value > high else "leave out such rows"
                )
                remedy += ", or give a power below 2" * bool(value == 0 and self.name == "tweedie")
                raise DataError(
                    f"The response {response.label} is {value:g} in {rows.origin}, and the {self.name} "
                    f"family needs it to be {self.variance.responses}; {remedy}."
                )
        return Observed(y, weights)

    def _successes(self, rows: Rows) -> np.ndarray:
        label = rows.spec.response.label
        coded = compact(rows.factor(label))
        if strange := [level for level in coded.levels if level not in self.outcomes]:
            raise not_two_outcomes(label, [*self.outcomes, *strange])
        return np.array([level != self.outcomes[0] for level in coded.levels], dtype=float).take(coded.codes)

    def first_means(self, observed: Observed) -> np.ndarray:
        """Where R starts: the response, moved off the edges. Unlike R's, it is within the link's reach."""
        y = observed.y
        if self.variance_name == BINOMIAL:
            weights = 1.0 if observed.weights is None else observed.weights
            return (weights * y + 0.5) / (weights + 1)
        means = y + 0.1 if self.variance_name == "mu" else (y + y.mean()) / 2 if self.parameters else y
        with np.errstate(all="ignore"):
            beyond = ~np.isfinite(self.link.of(means)) | (self.link.positive & (means <= 0))
        if not beyond.any():
            return means
        return np.where(beyond, 0.5 if self.link.asymptotes[1] == 1 else np.abs(y).mean() or 1.0, means)

    def allows(self, eta: np.ndarray, mu: np.ndarray) -> bool:
        """Whether these are means that the family can have."""
        low, high = self.variance.means
        return bool(low < mu.min() and mu.max() < high and not (self.link.positive and eta.min() <= 0))

    def working(self, observed: Observed, eta: np.ndarray, mu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The working weights and the working residuals."""
        slope = self.link.slope(eta, mu)
        residuals = observed.y - mu
        residuals /= slope
        canonical = (self.variance_name, self.link_name) in ((BINOMIAL, "logit"), ("mu", "log"))
        return observed.weighted(slope if canonical else slope * slope / self.variance.of(mu)), residuals

    def deviance(self, observed: Observed, mu: np.ndarray) -> float:
        if self.variance_name == BINOMIAL and observed.single_trials:
            return bernoulli_deviance(observed.y, mu)
        return observed.total(self.variance.deviance(observed.y, mu))


def _checked_parameter(family: str, given: dict[str, object]) -> float | None:
    """The value of a family's parameter among a user's arguments, or None if it has none or estimates it."""
    shape = FAMILIES[family].parameter
    for other, own in FAMILIES.items():
        if own.parameter and own.parameter is not shape and given.get(own.parameter.name) is not None:
            raise OptionError(
                f'The {family} family has no {own.parameter.name}; it goes with family="{other}".'
            )
    if shape is None or ((value := given.get(shape.name)) is None and shape.estimable):
        return None
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not (np.isfinite(number := float(value)) and shape.allows(number))
    ):
        found = "" if value is None else f", not {value!r}"
        raise OptionError(f"The {family} family needs {shape.name}= to be {shape.values}{found}.")
    return number


def not_two_outcomes(label: str, levels: list[Level]) -> DataError:
    shown = ", ".join(repr(level_label(level)) for level in levels[:3]) + (
        " and more" if len(levels) > 3 else ""
    )
    if len(levels) < 2:
        return DataError(
            f"The response {label} is always {shown} in the usable rows, and needs two outcomes."
        )
    return DataError(
        f"The response {label} has more than two outcomes ({shown}); say which is the success, as in "
        f'I({label} == "{level_label(levels[1])}").'
    )
