"""What every estimator returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bigreg.covariance.kinds import ErrorKind
from bigreg.covariance.sandwich import meat
from bigreg.design.coding import Coding
from bigreg.design.coding_map import coding_map
from bigreg.design.key_columns import bare_names
from bigreg.design.matrix import Multiplier
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Program, Runner, single_threaded_blas
from bigreg.errors import ModelError
from bigreg.expressions.values import Level
from bigreg.expressions.variables import Variable
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Fit, overall_statistics
from bigreg.lazy import cached_property
from bigreg.model.parts import COVARIANCE, INFLUENCE, INTERVALS, LEVERAGE, NOISE, SCORES, Part
from bigreg.model.row_set import Checksum
from bigreg.moments.partial import Counts, Partial
from bigreg.moments.working import Working
from bigreg.output.summary import Summary
from bigreg.output.table import Table
from bigreg.scoring.influence import Influence
from bigreg.scoring.measures import Question, T, on_scored_rows
from bigreg.scoring.per_row import Band, Prediction, Residuals, RowValues
from bigreg.scoring.scorer import Scored, Scorer


class NoMethodError(ModelError, AttributeError):
    """This kind of model cannot be asked that."""


@dataclass(frozen=True)
class Deviance:
    """What the tests of a likelihood need to know of a fit."""

    residual: float
    slack: float  # How far rounding and the last step may have left that from the truth.
    null: float
    log_likelihood: float  # NaN for a quasi-likelihood.
    dispersion: float
    fixed_dispersion: bool
    gaussian: bool
    family: str  # In words.
    own_theta: bool = False  # Whether the fit estimated theta, on which deviances depend.


@dataclass(frozen=True)
class PredictionRequest:
    """The arguments of `predict` that say what to compute."""

    new_rows: Spec | None = None  # What to evaluate on them, unless the rows are the fit's.
    drop_unseen: bool = False
    interval: str | None = None
    level: float = 0.95
    scale: str = "response"
    covariance: Any = None  # The model's own, if there is an interval or a standard error.
    se: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return ("fitted", *(("lower", "upper") if self.interval else ()), *(["std_error"] * self.se))


@dataclass(frozen=True, eq=False)
class Estimate(ABC):
    """The result of an estimator: what it stores, and how the rest follows from that.

    A subclass gives `counts`, `levels`, and `moments` or `solve`, and says which `parts` it has. The other
    methods are those of least squares on the columns of `fit`, and are overridden where an estimator differs.
    """

    spec: Spec
    # One for each column, NaN where it is aliased. None where they are those that `solve` gives.
    estimates: np.ndarray | None = field(default=None, kw_only=True)

    kind: ClassVar[str]  # Its name in the manual's tables.
    noun: ClassVar[str]  # Completes "..., which ... does not have".
    remedies: ClassVar[Mapping[Part, str]] = {}  # What to do instead, for some of the parts that it lacks.

    @property
    @abstractmethod
    def parts(self) -> frozenset[Part]: ...

    if TYPE_CHECKING:  # A subclass gives these as fields or as properties.

        @property
        def counts(self) -> Counts:
            """What became of the rows."""

        @property
        def levels(self) -> Mapping[str, Sequence[Level]]:
            """The levels that the rows had, for each factor in the terms."""

    def solve(self) -> Fit:
        """The least-squares problem whose triangle is the bread of the covariance."""
        assert self.moments is not None
        return Fit.of(self.spec, self.moments)

    @property
    def moments(self) -> Partial | None:
        """The partial of that problem, if it is kept."""
        return None

    def require(self, subject: str, *parts: Part) -> None:
        """Refuse what needs a part that this estimate lacks."""
        for part in parts:
            if part not in self.parts:
                remedy = f"; {self.remedies[part]}" if part in self.remedies else ""
                raise NoMethodError(
                    f"{subject} needs {part.description}, which {self.noun} does not have{remedy}."
                )

    # The coefficients

    @cached_property
    def coding(self) -> Coding:
        return self.spec.coding(self.levels)

    @cached_property
    def fit(self) -> Fit:
        with single_threaded_blas():  # The bits must not depend on the number of cores.
            fit = self.solve()
            return fit if self.estimates is None else fit.with_coefficients(self.estimates)

    @property
    def data_fit(self) -> Fit:
        """A fit whose triangle has the model's own columns, where that of `fit` has others in their place."""
        return self.fit

    @property
    def coefficients(self) -> np.ndarray:
        return self.fit.coefficients if self.estimates is None else self.estimates

    def statistics(self) -> dict[str, Any]:
        """The row of `glance`."""
        return overall_statistics(self.fit)

    def summary(self, usual: Summary, covariance: Covariance) -> Summary:
        """The printed summary, given the one in the layout of a linear model."""
        return usual

    @property
    def deviance(self) -> Deviance:
        """The part `DEVIANCE`."""
        raise NotImplementedError

    def term_tests(self, covariance: Covariance) -> Table:
        """The part `SMOOTHS`: the tests of its terms, which allow for their penalties."""
        raise NotImplementedError

    def tightest_basis(self) -> Question[dict[str, Any] | None]:
        """The part `SMOOTHS`: the test of the spline that is most in need of more knots."""
        raise NotImplementedError

    def separated(self) -> list[tuple[str, str, int]]:
        """The term, the level and the number of rows of each cell that was set aside."""
        return []

    # Their covariance

    def classical(self) -> Covariance:
        """The covariance if the model is right. Robust ones without clusters take its degrees of freedom."""
        return Covariance.classical(self.fit)

    def covariance(self, kind: ErrorKind, runner: Runner) -> Program[Any]:
        """The `Covariance` of a kind of errors. A robust one takes a pass over the fit's rows."""
        self.require("A covariance", COVARIANCE)
        if not kind.robust:
            return self.classical()
        kind = self.resolved(kind, runner)
        scorer = replace(self.row_scorer(), drop_separated=False)  # Their clusters and places count, as in R.
        return (
            yield from self.asking(self.sandwich(kind, self.fit, scorer, runner.execution), runner, scorer)
        )

    def resolved(self, kind: ErrorKind, runner: Runner) -> ErrorKind:
        """A robust kind that this estimate can have, with its clusters as expressions."""
        self.require("A robust covariance", SCORES)
        if kind.leverage_power:
            self.require(kind.name, LEVERAGE)
        kind = kind.resolved(runner.source.column_names())
        runner.source.expect_codes(bare_names(kind.cluster_by))
        return kind

    def sandwich(
        self, kind: ErrorKind, fit: Fit, scorer: Scorer, execution: Execution
    ) -> Question[Covariance]:
        """A robust covariance with this estimator's small-sample factors, for the bread of `fit`."""
        found = yield from meat(kind, fit, scorer, execution)
        df = fit.df_residual if np.isfinite(self.classical().df) else np.inf
        if kind.time or len(kind.cluster_by) > 2:
            return found.as_fixest(fit, df, fit.counts.nobs, fit.df_residual)
        return found.covariance(fit, df, found.usual_factors(fit.counts.nobs, fit.df_residual))

    # The rows

    @property
    def checksum(self) -> Checksum:
        """What the tallies of the fit's rows add up to."""
        return Checksum(self.counts.nobs, self.fit.solution.rss, self.fit.residual_rounding)

    def scorer(self) -> Scorer:
        """The scorer of the fit's rows, for predictions and residuals."""
        return Scorer(self.spec, self.coding, Multiplier.of(self.coding, np.nan_to_num(self.coefficients)))

    def row_scorer(self) -> Scorer:
        """The scorer of the fit's rows, which can also whiten their columns if there are standard errors."""
        if COVARIANCE not in self.parts:
            return self.scorer()
        return replace(self.scorer(), whitening=self.fit.spread(self.fit.solution.inverse, 0.0))

    def asking(self, question: Question[T], runner: Runner, scorer: Scorer | None = None) -> Program[T]:
        """The program of a question about the fit's rows. It refuses other rows."""
        return on_scored_rows(
            question,
            lambda: scorer or self.row_scorer(),
            lambda tally: self.checksum.check(tally, runner.source.name),
        )

    def predictor(self, request: PredictionRequest) -> tuple[Scorer, RowValues]:
        """The scorer and the values of `predict`."""
        scorer, band = self.scorer(), None
        if request.interval or request.se:
            self.require("An interval" if request.interval else "se=True", INTERVALS)
            if request.interval == "prediction":
                self.require("A prediction interval", NOISE)
            noise = self.noise if request.interval == "prediction" else 0.0
            band = Band.of(self.fit, request.covariance, request.level, noise)
        if request.new_rows:
            null = self.data_fit.null_directions() if COVARIANCE in self.parts else None
            checks = None if null is None else Multiplier.of(scorer.coding, null)
            spec = request.new_rows.pooling_unmet(self.coding.levels)
            scorer = replace(scorer, spec=spec, drop_unseen=request.drop_unseen, null=checks)
        return scorer, Prediction(request.names, band)

    @property
    def further_variables(self) -> Sequence[Variable]:
        """The variables that new rows need beside those of the spec."""
        return ()

    @property
    def scale(self) -> float:
        """The size of a typical residual of unit weight."""
        return float(np.sqrt(self.noise))

    @property
    def noise(self) -> float:
        """The variance of a new response of unit weight."""
        return self.fit.variance

    def influence(self, dfbetas: bool = False) -> Influence:
        """The part `INFLUENCE`."""
        return Influence.of(self.fit, dfbetas)

    def row_values(self, dfbetas: bool) -> RowValues:
        """The columns of `augment`."""
        return self.influence(dfbetas) if INFLUENCE in self.parts else Residuals()

    # Other models of the same rows

    def columns_of(self, spec: Spec) -> tuple[Coding, np.ndarray] | None:
        """The coding of a model inside this one, and its columns as combinations of this one's."""
        coding = spec.coding(self.levels)
        combinations = coding_map(self.coding, coding)
        return None if combinations is None else (coding, combinations)

    def inner_fit(self, spec: Spec) -> Fit:
        """The least-squares problem of `solve`, for the columns of a model inside this one."""
        if self.moments is not None:
            return Fit.of(spec, self.moments)
        if (columns := self.columns_of(spec)) is None:
            raise ModelError(f"The model {spec.formula.text} is not inside {self.spec.formula.text}.")
        return self.fit.combined(*columns)

    def check_refit(self) -> None:
        """Refuse to be fitted again, if a fit of its spec would be another model."""
        return

    def inside(self, spec: Spec) -> "Estimate | None":
        """The estimate of a model inside this one, if that needs no pass."""
        return None

    @property
    def total_squares(self) -> float:
        """The response's sum of squares: about its mean, or about zero without an intercept."""
        return self.fit.solution.rss + np.square(self.fit.solution.effects[self.coding.intercept :]).sum()

    def regression(self, problem: Callable[[Scored], Working]) -> Question["Estimate"]:
        """With `LEAST_SQUARES` or effects: the fit of a working problem on a constant and these columns."""
        raise NotImplementedError

    def of_column(self, spec: Spec, column: np.ndarray) -> "Estimate | None":
        """Like `inside`, for least squares with the combination `column` of these columns as the response."""
        return None

    def merged(self, spec: Spec, others: Sequence[Any]) -> "Estimate":
        """The part `MERGEABLE`: the estimate of these rows and those of `others` of its kind."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class PlainEstimate(Estimate):
    """An estimate that keeps the partial of its least-squares problem."""

    partial: Partial

    @property
    def counts(self) -> Counts:
        return self.partial.counts

    @property
    def levels(self) -> Mapping[str, Sequence[Level]]:
        return self.partial.levels

    @property
    def moments(self) -> Partial:
        return self.partial
