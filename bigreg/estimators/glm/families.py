"""The family of a generalised linear model: its link, its variance, and how it reads a response."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.design.cells import compact
from bigreg.design.rows import Rows
from bigreg.design.spec import Spec
from bigreg.errors import DataError, FormulaError, OptionError, check_choice
from bigreg.estimators.glm.links import LINKS, Link
from bigreg.estimators.glm.variances import BINOMIAL, VARIANCES, Variance, bernoulli_deviance
from bigreg.expressions.values import Level
from bigreg.expressions.variables import level_label
from bigreg.inference.fit import Fit
from bigreg.lazy import cached_property

# Each family's variance, and its link unless another is named.
FAMILIES = {
    "gaussian": ("constant", "identity"),
    "binomial": (BINOMIAL, "logit"),
    "poisson": ("mu", "log"),
    "gamma": ("mu^2", "inverse"),
    "inverse_gaussian": ("mu^3", "1/mu^2"),
    "quasibinomial": (BINOMIAL, "logit"),
    "quasipoisson": ("mu", "log"),
    "quasi": ("constant", "identity"),
}
_R_NAMES = {"gamma": "Gamma", "inverse_gaussian": "inverse.gaussian"}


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


@dataclass(frozen=True)
class Family:
    name: str
    link_name: str
    variance_name: str
    outcomes: tuple[Level, ...] = ()  # The failure and the success, if the response is a factor.

    @classmethod
    def of(cls, family: object, link: str | None, variance: str | None) -> Self:
        """Check a user's choice. R's spellings, such as "Gamma" and "inverse.gaussian", are known too."""
        name = (
            family.lower().replace(".", "_").replace("-", "_").replace(" ", "_")
            if isinstance(family, str)
            else family
        )
        check_choice("family", name, FAMILIES)
        own_variance, own_link = FAMILIES[str(name)]
        if variance is not None and name != "quasi":
            raise OptionError(
                f'The {name} family has a variance of its own; give variance= with family="quasi".'
            )
        link, variance = own_link if link is None else link, own_variance if variance is None else variance
        check_choice("link", link, LINKS)
        check_choice("variance", variance, VARIANCES)
        return cls(str(name), link, variance)

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def variance(self) -> Variance:
        return VARIANCES[self.variance_name]

    @property
    def r_name(self) -> str:
        return _R_NAMES.get(self.name, self.name)

    @property
    def r_call(self) -> str:
        if self.name == "quasi":
            return f'quasi(link = "{self.link_name}", variance = "{self.variance_name}")'
        return self.r_name + (
            "" if self.link_name == FAMILIES[self.name][1] else f'(link = "{self.link_name}")'
        )

    @property
    def fixed_dispersion(self) -> bool:
        return self.name in ("binomial", "poisson")

    @property
    def separable(self) -> bool:
        """Whether a response can lie where the link takes an infinite predictor to reach it."""
        return self.variance.closed and bool(np.isfinite(self.link.asymptotes).any())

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
        means = y + 0.1 if self.variance_name == "mu" else y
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
