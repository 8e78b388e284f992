"""Tests of a fit's terms, and measures of their collinearity. They come from the factor alone."""

from typing import TYPE_CHECKING, Any, Unpack

from bigreg.engine import single_threaded_blas
from bigreg.errors import OptionError, check_choice
from bigreg.inference.fit import Fit
from bigreg.models.estimated import EstimatedModel
from bigreg.models.robust import CovarianceOptions
from bigreg.output.matrix import MatrixTable
from bigreg.output.table import Table

if TYPE_CHECKING:
    from bigreg.inference.collinearity import Moments
    from bigreg.selection.judging import Judge
    from bigreg.selection.scope import TermNames

ANOVA_HEADERS = {
    "df": "Df",
    "sum_sq": "Sum Sq",
    "mean_sq": "Mean Sq",
    "statistic": "F value",
    "p_value": "Pr(>F)",
}
MOVE_HEADERS = ANOVA_HEADERS | {"sum_sq": "Sum of Sq", "rss": "RSS", "aic": "AIC"}
COMPARISON_HEADERS = MOVE_HEADERS | {"df_residual": "Res.Df", "statistic": "F"}


def anova_kind(given: int | str, *others: str) -> str:
    """A type of table as "1", "2", "3" or one of `others`."""
    kind = {"I": "1", "II": "2", "III": "3"}.get(str(given), str(given))
    check_choice("type", int(kind) if kind.isdecimal() else kind, (1, 2, 3, *others))
    return kind


class CoefficientMethods(EstimatedModel):
    """Those that hold for any model with a covariance."""

    def wald(self, *hypotheses: str, **options: Unpack[CovarianceOptions]) -> Table:
        """The joint F test of linear hypotheses such as "a - 2*b = 1", as `car::linearHypothesis`.

        A side left out is zero, and a term's label tests all its coefficients. The options are `vcov`'s.
        """
        from bigreg.inference.hypotheses import wald_test

        covariance = self._covariance(**options)
        with single_threaded_blas():
            columns = wald_test(self._fit, covariance, hypotheses)
        title = "\n".join(["Linear hypothesis test\n\nHypothesis:", *hypotheses, ""])
        notes = [f"Standard errors: {covariance.kind}"] if covariance.kind else []
        return Table(columns, title, notes, COMPARISON_HEADERS)

    @single_threaded_blas()
    def vif(self) -> Table:
        """Each term's generalised variance inflation and tolerance. `se_inflation` is GVIF^(1/(2 df))."""
        from bigreg.inference.collinearity import variance_inflation

        return Table(variance_inflation(self._fit))

    @single_threaded_blas()
    def condition_indices(self, center: bool = False) -> Table:
        """Belsley's condition indices, with each coefficient's share of variance in each dimension."""
        from bigreg.inference.collinearity import condition_indices

        check_choice("center", center, (False, True))
        aliased = [name for name, estimate in self.coef().items() if estimate is None]
        notes = [f"Aliased, and left out: {', '.join(aliased)}"] if aliased else []
        return Table(condition_indices(self._fit, center), notes=notes)


class VarianceMethods(CoefficientMethods):
    """Those that need least squares."""

    @single_threaded_blas()
    def anova(self, type: int | str = 1) -> Table:
        """The analysis of variance, with degrees of freedom from rank. Reads no data.

        Type 1 is sequential, as R's `anova`. Types 2 and 3 are `car::Anova`'s; type 3 is always under sum
        contrasts and has no row for the intercept. "overall" gives regression, residual and total.
        """
        from bigreg.inference import anova

        kind = anova_kind(type, "overall")
        fit, title = self._fit, "Analysis of Variance Table"
        if kind in ("2", "3"):
            if kind == "3":
                fit = self._under_sum_contrasts()
            columns, title = anova.adjusted(fit, kind == "3"), f"Anova Table (Type {'I' * int(kind)} tests)"
        else:
            columns = anova.sequential(fit) if kind == "1" else anova.overall(fit)
        return Table(columns, f"{title}\n\nResponse: {self.spec.response.label}", headers=ANOVA_HEADERS)

    def _under_sum_contrasts(self) -> Fit:
        return Fit.of(self.spec, self.partial, dict.fromkeys(self._coding.levels, "sum"))


class TermMethods(VarianceMethods):
    """Those that also need a partial from which the models inside this one follow."""

    @single_threaded_blas()
    def drop1(self, scope: "TermNames" = None, criterion: str | float = "aic") -> Table:
        """The F test and the AIC of leaving out each term of `scope`: by default, those in no other term."""
        from bigreg.selection.moves import single_terms
        from bigreg.selection.scope import Scope
        from bigreg.selection.stepwise import penalty_of

        upper, penalty = Scope(self.spec.formula), penalty_of(criterion, self.partial.counts.nobs)
        drop = upper.droppable(upper.everything) if scope is None else upper.named(scope, "scope")
        columns = single_terms(upper, self._judge(), upper.everything, drop, (), penalty)
        return Table(columns, f"Single term deletions\n\nModel:\n{self.formula}", headers=MOVE_HEADERS)

    @single_threaded_blas()
    def add1(self, larger: "TermMethods", criterion: str | float = "aic") -> Table:
        """The same for adding each term of a `larger` fit on the same rows, as marginality allows."""
        from bigreg.models.comparing import check_comparable
        from bigreg.selection.moves import single_terms
        from bigreg.selection.scope import Scope
        from bigreg.selection.stepwise import penalty_of

        if isinstance(larger, str):
            raise OptionError('add1 takes a larger fit, as in fit.add1(fit.update(". ~ . + z")).')
        check_comparable([self, larger])
        upper, penalty = Scope(larger.spec.formula), penalty_of(criterion, self.partial.counts.nobs)
        chosen = upper.holding(self.spec.formula)
        columns = single_terms(upper, larger._judge(), chosen, (), upper.addable(chosen), penalty)
        return Table(columns, f"Single term additions\n\nModel:\n{self.formula}", headers=MOVE_HEADERS)

    @single_threaded_blas()
    def correlations(self) -> Table:
        """Between the response (less any offset) and the columns of the model."""
        return self._among_columns(self._moments().correlations())

    @single_threaded_blas()
    def partial_correlations(self) -> Table:
        """Like `correlations`, but of each pair given all the other columns."""
        return self._among_columns(self._moments().partial_correlations())

    @single_threaded_blas()
    def standardized(self) -> Table:
        """The coefficients in standard deviations of the response and of their columns."""
        from bigreg.inference.collinearity import standardized

        columns = standardized(self._fit, self._moments(), self._covariance())
        return Table(columns, headers={"estimate": "Estimate", "std_error": "Std. Error"})

    def _judge(self) -> "Judge":
        """Scores the models inside this one."""
        from bigreg.selection.judging import LeastSquaresJudge

        return LeastSquaresJudge(self.spec, self.partial, self.contrasts, self._fit)

    def _moments(self) -> "Moments":
        from bigreg.inference.collinearity import Moments

        return Moments.of(self._fit, self.partial)

    def _among_columns(self, matrix: Any) -> Table:
        return MatrixTable([self.spec.response.label, *self._coding.names[self._coding.intercept :]], matrix)
