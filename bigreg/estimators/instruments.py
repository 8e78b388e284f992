"""Two-stage least squares, as in `y ~ x | firm | d ~ z`.

One pass fits the response to the regressors X and the instruments together, less any effects. Both stages
and their tests are then projections among the columns of that triangle.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Unpack, cast

import numpy as np
from scipy import special

from bigreg.covariance.kinds import CovarianceOptions, ErrorKind
from bigreg.covariance.sandwich import meat
from bigreg.design.coding import CodedTerm, Coding, Term
from bigreg.design.contrasts import INDICATORS
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Program, Runner, known, together
from bigreg.errors import ModelError
from bigreg.estimators.responses import ResponseEstimates
from bigreg.expressions.levels import level_label
from bigreg.expressions.values import Level
from bigreg.expressions.variables import Variable
from bigreg.formula import Constant, deparse, quote_name
from bigreg.inference.coefficients import Covariance
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Columns, Fit
from bigreg.inference.wald import Test, Wald, wald_columns
from bigreg.lazy import cached_property
from bigreg.linalg.triangular import invert_upper, triangle
from bigreg.model.estimate import Estimate
from bigreg.model.fitted import Fitted, derived, own_rows
from bigreg.model.parts import INFLUENCE, LEAST_SQUARES, MOMENTS, NOISE, SUMS_OF_SQUARES, Part
from bigreg.model.public import public
from bigreg.model.row_set import Checksum
from bigreg.moments.partial import Counts
from bigreg.output.summary import Summary
from bigreg.output.table import Table
from bigreg.scoring.measures import Question, T, on_scored_rows
from bigreg.scoring.scorer import Scorer

INSTRUMENTS = Part("instruments, as in y ~ x | d ~ z")


def joint_spec(spec: Spec) -> Spec:
    """The spec of least squares on the regressors and the instruments."""
    return _plain(spec, [*spec.formula.terms, *spec.formula.instruments])


def two_stage(spec: Spec, joint: Estimate) -> Estimate:
    """The estimate of `spec`, from that of its `joint_spec`."""
    return InstrumentedEstimate(
        replace(spec, formula=replace(spec.formula, intercept=joint.spec.formula.intercept)), joint
    )


@dataclass(frozen=True, eq=False)
class InstrumentedEstimate(Estimate):
    """A two-stage least-squares estimate. Its `fit` is the second stage, with the structural residuals."""

    joint: Estimate

    kind, noun = "iv", "a model with instruments"
    remedies: ClassVar[Mapping[Part, str]] = {
        NOISE: 'its regressors are correlated with its errors, so ask for interval="confidence"',
        **dict.fromkeys(
            [LEAST_SQUARES, SUMS_OF_SQUARES, INFLUENCE, MOMENTS], "first_stage() gives models that do"
        ),
    }

    @property
    def parts(self) -> frozenset[Part]:
        return self.joint.parts - {NOISE, LEAST_SQUARES, SUMS_OF_SQUARES, INFLUENCE, MOMENTS} | {INSTRUMENTS}

    def require(self, subject: str, *parts: Part) -> None:
        if self.spec.formula.absorbed:  # They, and not the instruments, may be the reason.
            self.joint.require(subject, *(own for own in parts if own not in (INSTRUMENTS, *self.remedies)))
        super().require(subject, *parts)

    @property
    def counts(self) -> Counts:
        return self.joint.counts

    @property
    def levels(self) -> Mapping[str, Sequence[Level]]:
        return self.joint.levels

    @cached_property
    def coding(self) -> Coding:
        return self._naive.coding

    @property
    def data_fit(self) -> Fit:
        return self._naive.fit

    def solve(self) -> Fit:
        whole, naive = self.joint.fit, self.data_fit
        columns = np.column_stack([whole.factor[:, :-1] @ self._regressors, whole.factor[:, -1]])
        fit = Fit.solved(
            self.coding,
            triangle(self._projection[0].T @ columns),
            naive.tolerance,
            self.counts,
            whole.absorbed,
        )
        if fit.solution.rank < naive.solution.rank:
            raise ModelError(
                f"There are too few instruments: {len(self._endogenous)} endogenous column(s) need as many "
                "that move them independently, and that the other regressors and the effects do not explain; "
                f"there are {self._n_excluded} such. Add instruments, or treat fewer terms as endogenous."
            )
        residuals = columns @ np.append(-np.nan_to_num(fit.coefficients), 1)
        return replace(fit, solution=replace(fit.solution, rss=float(residuals @ residuals)))

    def statistics(self) -> dict[str, Any]:
        """R-squared is of the structural residuals, so it may be negative. F is Wald's."""
        own, naive = super().statistics(), self._naive.statistics()
        share = own["deviance"] / naive["deviance"] if naive["deviance"] else np.nan
        own |= {name: 1 - (1 - value) * share for name, value in naive.items() if name.endswith("r_squared")}
        return {
            name: own.get(name, value)
            for name, value in naive.items()
            if name not in ("log_lik", "aic", "bic")
        }

    def summary(self, usual: Summary, covariance: Covariance) -> Summary:
        notes, weakest = [], np.inf
        for name, stage in self.first_stages(scored=False).items():
            test = wald_columns([self._excluded_test(stage, stage.classical())], stage.fit.df_residual)
            weakest = np.minimum(weakest, test["statistic"][0])
            notes.append(
                f"First-stage F{' (classical)' * bool(covariance.kind)} for {name}: "
                f"{test['statistic'][0]:.4g} on {test['df'][0]} and {stage.fit.df_residual} DF"
            )
        summary = self._naive.summary(usual, covariance)
        statistics = {**summary.statistics, "first_stage_f": float(weakest)}
        return replace(summary, statistics=statistics, notes=[*summary.notes, *notes])

    def sandwich(
        self, kind: ErrorKind, fit: Fit, scorer: Scorer, execution: Execution
    ) -> Question[Covariance]:
        """Several ways of clustering have fixest's factor, also without effects."""
        if self.spec.formula.absorbed or len(kind.cluster_by) < 2:
            return (yield from self.joint.sandwich(kind, fit, scorer, execution))
        found = yield from meat(kind, fit, scorer, execution)
        return found.as_fixest(fit, fit.df_residual, fit.counts.nobs, fit.df_residual)

    @property
    def checksum(self) -> Checksum:
        return replace(replace(self._naive, estimates=self.coefficients).checksum, loss=self.fit.solution.rss)

    def scorer(self) -> Scorer:
        return replace(self._naive, estimates=self.coefficients).scorer()

    def row_scorer(self) -> Scorer:
        return self._scorer_of(self.fit, self._regressors, self._fitted_regressors)

    def columns_of(self, spec: Spec) -> tuple[Coding, np.ndarray] | None:
        return self._naive.columns_of(spec)

    def inside(self, spec: Spec) -> Estimate | None:
        joint = self.joint.inside(joint_spec(spec))
        return two_stage(spec, joint) if joint and spec.formula.instruments else joint

    def merged(self, spec: Spec, others: Sequence["InstrumentedEstimate"]) -> Estimate:
        return two_stage(spec, self.joint.merged(joint_spec(spec), [other.joint for other in others]))

    def first_stages(self, scored: bool = True) -> dict[str, Estimate]:
        """The regression of each endogenous column on the instruments and the other regressors.

        Only to be `scored` on rows does a stage need its column as an expression, which not all have.
        """
        stages, spec = {}, self._first_spec
        for column in self._endogenous:
            response = _as_variable(self.coding, column) if scored else spec.response
            expressions = {response.label: response.expression} | spec.formula.expressions
            formula = replace(spec.formula, response=response.label, offsets=(), expressions=expressions)
            own = replace(
                spec,
                formula=formula.with_terms(formula.terms),
                variables=spec.variables | {response.label: response},
            )
            stages[self.coding.names[column]] = _inside(
                self.joint.of_column(own, self._regressors[:, column])
            )
        return stages

    def tests(self, kind: ErrorKind, runner: Runner) -> Program[Columns]:
        """The tests of `instrument_tests`."""
        stages, (control, scorer) = self.first_stages(kind.robust), self._control_function()
        if kind.robust:
            question = self.sandwich(self.resolved(kind, runner), control, scorer, runner.execution)
            asked = on_scored_rows(question, lambda: scorer)
        else:
            asked = known(Covariance.classical(control))
        *covariances, own = yield from together(
            *(stage.covariance(kind, runner) for stage in stages.values()), asked
        )
        tests = [
            *map(self._excluded_test, stages.values(), covariances),
            Wald(control, own).sequential(control.coding.terms[-1]),
        ]
        columns = wald_columns(tests, np.array([covariance.df for covariance in (*covariances, own)]))
        spare = self._n_excluded - len(self._endogenous)
        return {"test": [*(f"Weak instruments ({name})" for name in stages), "Wu-Hausman", "Sargan"]} | {
            name: [*columns[name], last] for name, last in self._sargan(spare).items()
        }

    def _sargan(self, df: int) -> dict[str, Any]:
        """Sargan's test: n R-squared of the residuals on the instruments. It needs spare instruments."""
        whole = self.joint.fit.factor
        residuals = whole @ np.append(-self._regressors @ np.nan_to_num(self.coefficients), 1)
        explained = np.square(self._projection[0].T @ residuals).sum()
        statistic = float(ratio(self.counts.nobs * explained, self.fit.solution.rss)) if df else np.nan
        return {
            "df": df,
            "df_residual": None,
            "statistic": statistic,
            "p_value": special.chdtrc(df, statistic),
        }

    def _control_function(self) -> tuple[Fit, Scorer]:
        """Least squares on the regressors and, as a last term, the fitted values of the endogenous ones."""
        added = CodedTerm(("fitted",), {}, (len(self._endogenous),), self.coding.width)
        columns = np.hstack([self._regressors, self._fitted_regressors[:, self._endogenous]])
        fit = self.joint.fit.combined(replace(self.coding, terms=(*self.coding.terms, added)), columns)
        return fit, self._scorer_of(fit, columns, columns)

    def _scorer_of(self, fit: Fit, regressors: np.ndarray, scored: np.ndarray) -> Scorer:
        """A scorer with residuals from some combinations of the joint columns, and scores from others."""
        scorer = replace(self.joint, estimates=regressors @ np.nan_to_num(fit.coefficients)).scorer()
        return replace(scorer, whitening=scored[:, fit.solution.kept] @ fit.solution.inverse)

    def _excluded_test(self, stage: Estimate, covariance: Covariance) -> Test:
        excluded = set(map(frozenset, self.spec.formula.instruments))
        terms = [term for term in stage.coding.terms if frozenset(term.variables) in excluded]
        return Wald(stage.fit, covariance).dropping(np.concatenate([term.columns for term in terms]))

    @cached_property
    def _naive(self) -> Estimate:
        """Least squares on the regressors, which has their coding, effects and scorer."""
        return _inside(self.joint.inside(_plain(self.spec, self.spec.formula.terms)))

    @cached_property
    def _first_spec(self) -> Spec:
        formula = self.spec.formula
        return _plain(
            self.spec,
            [*(term for term in formula.terms if term not in formula.endogenous), *formula.instruments],
        )

    @cached_property
    def _regressors(self) -> np.ndarray:
        """X, as combinations of the joint columns."""
        return _inside(self.joint.columns_of(self._naive.spec))[1]

    @cached_property
    def _projection(self) -> tuple[np.ndarray, np.ndarray]:
        """An orthonormal basis of the instruments: in the joint triangle, and in terms of its columns."""
        coding, columns = _inside(self.joint.columns_of(self._first_spec))
        columns = columns[:, self.joint.fit.combined(coding, columns).solution.kept]
        basis, r = np.linalg.qr(self.joint.fit.factor[:, :-1] @ columns)
        return basis, columns @ invert_upper(r)

    @cached_property
    def _fitted_regressors(self) -> np.ndarray:
        """The projection of X on the instruments, as combinations of the joint columns."""
        basis, combinations = self._projection
        return combinations @ (basis.T @ self.joint.fit.factor[:, :-1] @ self._regressors)

    @cached_property
    def _endogenous(self) -> list[int]:
        """The endogenous columns of X that are not aliased."""
        instrumented = set(map(frozenset, self.spec.formula.endogenous))
        terms = (term for term in self.coding.terms if frozenset(term.variables) in instrumented)
        return [
            column
            for term in terms
            for column in term.columns.tolist()
            if column in self.data_fit.solution.kept
        ]

    @property
    def _n_excluded(self) -> int:
        """The rank that the instruments add to the exogenous regressors."""
        return self._projection[0].shape[1] - self.data_fit.solution.rank + len(self._endogenous)


@public(INSTRUMENTS)
def first_stage(model: Fitted) -> Any:
    """A mapping from each endogenous column to its regression on the instruments and the other regressors.

    The models have this one's rows, effects and kind of errors. It reads no data.
    """
    stages = cast(InstrumentedEstimate, model.estimate).first_stages()
    if not (first := next(iter(stages.values()), None)):
        raise ModelError("Every endogenous column is aliased, so there is no first stage; see tidy().")
    return derived(model, ResponseEstimates(first.spec, tuple(stages), tuple(stages.values())))


@public(INSTRUMENTS)
def instrument_tests(model: Fitted, **options: Unpack[CovarianceOptions]) -> Table:
    """The F test of the instruments in each first stage, Wu-Hausman's of endogeneity, and Sargan's.

    They are those of `AER::ivreg`. Under robust errors the F tests are Wald tests, for one pass; Sargan's
    always assumes equal variances, and is null without spare instruments. The options are `vcov`'s.
    """
    kind = ErrorKind.of(options) or model.errors.kind
    with own_rows(model, options) as runner:
        columns = runner.run(cast(InstrumentedEstimate, model.estimate).tests(kind, runner))
    notes = [f"With {kind.words} errors, but for Sargan's test"] if kind.robust else []
    return Table(columns, "Tests of the instruments\n", notes, {"df_residual": "df2", "p_value": "p-value"})


def _plain(spec: Spec, terms: Sequence[Term]) -> Spec:
    """Least squares on some terms, on the rows of `spec`."""
    return spec.with_formula(replace(spec.formula, endogenous=(), instruments=()).with_terms(terms))


def _inside(found: T | None) -> T:
    if found is None:
        raise ModelError(
            "The regressors are coded otherwise beside the instruments than without them; add the main "
            "effects of their interactions to the formula."
        )
    return found


def _as_variable(coding: Coding, column: int) -> Variable:
    """A column of the model as a variable of its own: a product of numbers and of conditions on levels."""
    term = coding.terms[coding.assign[column]]
    variables = [coding.variables[label] for label in term.variables]
    if term.width == 1 and len(variables) == 1 and not term.contrasts:
        return variables[0]
    factors = []
    for variable, place in zip(
        variables, np.unravel_index(column - term.start, term.shape, order="F"), strict=True
    ):
        contrast = term.contrasts.get(variable.label)
        if len(variable.suffixes) > 1 or (contrast and contrast.kind not in ("treatment", INDICATORS)):
            remedy = "give it treatment contrasts" if contrast else "spell them out, as in d + I(d^2)"
            raise ModelError(f"Each column of the endogenous {variable.label} needs a first stage; {remedy}.")
        level = contrast and level_label(
            coding.levels[variable.label][place + contrast.size - contrast.width]
        )
        factors.append(
            f"(as.character({variable.expression}) == {deparse(Constant(level))})"
            if contrast
            else f"({variable.expression})"
        )
    inputs = tuple(dict.fromkeys(own for variable in variables for own in variable.inputs))
    text = " * ".join(["1", *factors])
    return replace(
        variables[0],
        label=quote_name(coding.names[column]),
        expression=text,
        inputs=inputs,
        kind="number",
        stored=False,
    )
