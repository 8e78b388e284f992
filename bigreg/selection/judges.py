"""Which judge scores a model's moves, and under which names its tables go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bigreg.covariance.kinds import ErrorKind
from bigreg.engine import Program
from bigreg.errors import ModelError, check_choice
from bigreg.inference.fit import Columns
from bigreg.inference.wald import Test, Wald, wald_columns
from bigreg.model.estimate import Estimate
from bigreg.model.fitted import covariance_program
from bigreg.model.parts import DEVIANCE, SMOOTHS, SUMS_OF_SQUARES
from bigreg.output.headers import DEVIANCE_HEADERS, MOVE_HEADERS, WALD_HEADERS
from bigreg.output.table import Table
from bigreg.selection.deviance import DevianceJudge
from bigreg.selection.judging import Judge, LeastSquaresJudge, Scores
from bigreg.selection.refits import Refits
from bigreg.selection.scope import Chosen


@dataclass(frozen=True)
class Style:
    """The headers of a judge's tables, and its names for the columns of least squares. None hides one."""

    headers: Mapping[str, str]
    moves: Mapping[str, str | None] = field(default_factory=dict)
    steps: Mapping[str, str | None] = field(default_factory=dict)

    def table(self, columns: Columns, title: str = "", notes: Sequence[str] = ()) -> Table:
        return Table(renamed(columns, self.moves), title, notes, self.headers)


def renamed(columns: Columns, names: Mapping[str, str | None]) -> Columns:
    return {new: values for name, values in columns.items() if (new := names.get(name, name))}


def checked_test(estimate: Estimate, test: str | None) -> str:
    """The test, "chisq" or "f": by default the first where the dispersion is known, as in R."""
    if test is None:
        return "chisq" if np.isinf(estimate.classical().df) else "f"
    name = {"lrt": "chisq"}.get(str(test).lower(), str(test).lower())
    check_choice("test", name if name in WALD_HEADERS else test, WALD_HEADERS)
    return name


def by_wald(estimate: Estimate, kind: ErrorKind, test: str = "f") -> bool:
    """Whether terms get Wald tests: under robust errors, and where there is no other test."""
    if kind.robust and SMOOTHS in estimate.parts:
        raise ModelError("Under robust errors, a gam's terms are tested by its anova() and smooths() alone.")
    return kind.robust or not (
        DEVIANCE in estimate.parts or (SUMS_OF_SQUARES in estimate.parts and test == "f")
    )


def judge_of(
    refits: Refits, kind: ErrorKind, test: str | None, penalty: float | None = None
) -> tuple[Judge, Style]:
    """The judge of a model's moves. Without a `test`, only the criterion with this `penalty` is wanted."""
    estimate = refits.model.estimate
    wald = test is not None and by_wald(estimate, kind, test)
    if SUMS_OF_SQUARES in estimate.parts:
        judge = LeastSquaresJudge(estimate.spec, estimate.fit, estimate.inner_fit)
        if not wald:
            return judge, Style(MOVE_HEADERS)
        return WaldJudge(refits, kind, test == "chisq", judge), Style(WALD_HEADERS[str(test)])
    if wald:
        hidden = dict.fromkeys(["sum_sq", "rss", "aic", "criterion"])
        return WaldJudge(refits, kind, test == "chisq"), Style(WALD_HEADERS[str(test)], hidden, hidden)
    likely = DEVIANCE in estimate.parts and np.isfinite(estimate.deviance.log_likelihood)
    if test is None and not likely:
        raise ModelError(
            f'step needs a finite AIC, which {estimate.noun} like this does not have; use criterion="f".'
        )
    hidden = {} if likely else dict.fromkeys(["aic", "criterion"])
    moves, steps = {"rss": "deviance", "sum_sq": None}, {"sum_sq": "deviance", "rss": "residual_deviance"}
    return DevianceJudge(refits, penalty), Style(
        DEVIANCE_HEADERS[test or "f"], moves | hidden, steps | hidden
    )


class WaldJudge:
    """Tests each move in the larger of its two models, under that model's errors of one kind.

    The other scores are those of an `inner` judge. Without one, the chi-squared statistic stands for the
    change of deviance, so that moves can be ranked.
    """

    def __init__(
        self, refits: Refits, kind: ErrorKind, chi_squared: bool, inner: Judge | None = None
    ) -> None:
        self.nobs = refits.model.estimate.counts.nobs
        self._refits, self._kind, self._chi_squared, self._inner = refits, kind, chi_squared, inner

    def score(self, chosen: Chosen) -> Scores:
        if self._inner:
            return self._inner.score(chosen)
        return Scores(np.array([self._refits.estimate(chosen).fit.rank]), np.zeros(1), np.zeros(1))

    def dropping(self, chosen: Chosen, candidates: Sequence[int]) -> Scores:
        (tests,) = self._refits.answers([self._tests(chosen, candidates)])
        return self._scores(
            chosen, tests, -1, self._inner.dropping(chosen, candidates) if self._inner else None
        )

    def adding(self, chosen: Chosen, candidates: Sequence[int]) -> Scores:
        programs = [
            self._tests(self._refits.scope.ordered([*chosen, place]), [place]) for place in candidates
        ]
        tests = [test for (test,) in self._refits.answers(programs)]
        return self._scores(chosen, tests, 1, self._inner.adding(chosen, candidates) if self._inner else None)

    def _tests(self, chosen: Chosen, places: Sequence[int]) -> Program[list[tuple[Test, float]]]:
        """The test of each of some terms in one model, with the degrees of freedom of its errors."""
        refits = self._refits
        if chosen == refits.scope.everything:
            estimate = refits.model.estimate
            covariance = yield from covariance_program(refits.model, refits.runner, self._kind)
        else:
            estimate = refits.held.get(chosen) or (yield from refits.program(refits.spec(chosen)))
            covariance = yield from estimate.covariance(self._kind, refits.runner)
        wald, terms = Wald(estimate.fit, covariance), refits.scope.formula.terms
        columns = {frozenset(term.variables): term.columns for term in estimate.coding.terms}
        return [(wald.dropping(columns[frozenset(terms[place])]), covariance.df) for place in places]

    def _scores(
        self, chosen: Chosen, tests: Sequence[tuple[Test, float]], sign: int, inner: Scores | None
    ) -> Scores:
        columns = wald_columns(
            [test for test, _ in tests], np.array([df for _, df in tests]), self._chi_squared
        )
        if inner:
            return replace(inner, tests=columns)
        change = -sign * np.array([statistic for (_, statistic), _ in tests])
        return Scores(self.score(chosen).rank + sign * columns["df"], change, change, columns)
