"""Tests of a generalised linear model's terms, and the search among them. They refit, and so read its rows.

Each takes `data=` for rows that have moved, and the engine's options. Refits share their passes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from bigreg.engine import Execution, Options, single_threaded_blas
from bigreg.errors import ModelError, check_choice
from bigreg.inference.deviance import chi_squared_tests, deviance_tests, successive
from bigreg.inference.fit import Columns
from bigreg.models.generalised import Generalised
from bigreg.models.glm_comparing import check_comparable
from bigreg.models.selection_methods import Searched
from bigreg.models.term_methods import anova_kind
from bigreg.output.iterated import DEVIANCE_HEADERS
from bigreg.output.table import Table
from bigreg.passes.maximising import Candidate, Maximum
from bigreg.passes.repeated import repeated

if TYPE_CHECKING:
    from bigreg.passes.glm_refits import Refits
    from bigreg.selection.scope import Chosen, TermNames


@dataclass(frozen=True, eq=False, repr=False)
class GlmTermMethods(Searched, Generalised):
    """A `test` is "Chisq" or "F": by default the first where the family fixes the dispersion, as in R."""

    _step_headers = DEVIANCE_HEADERS["f"]

    def anova(
        self, type: int | str = 1, test: str | None = None, *, data: Any = None, **options: Unpack[Options]
    ) -> Table:
        """The analysis of deviance. Type 1 is sequential, as R's `anova`; types 2 and 3 are `car::Anova`'s.

        Type 3 is always under sum contrasts.
        """
        kind, test = anova_kind(type), self._test(test)
        labels = [":".join(term) for term in self.spec.formula.terms]
        about = f"Model: {self.family.r_name}, link: {self.family.link_name}"
        about += f"\n\nResponse: {self.spec.response.label}"
        dispersion = self._dispersion, self._classical().df
        with self._refits(data, options) as refits:
            if kind == "1":
                tests = successive(*refits.sequential(self.null_deviance), *dispersion, test)
                columns = {"term": ["NULL", *labels]} | tests
                title = f"Analysis of Deviance Table\n\n{about}\n\nTerms added sequentially (first to last)\n"
            else:
                df, gained = refits.adjusted(for_relatives=kind == "3")
                columns = {"term": labels, "df": df, "deviance": gained}
                columns |= deviance_tests(gained, df, *dispersion, test)
                title = f"Analysis of Deviance Table (Type {'I' * int(kind)} tests)\n\n{about}"
        return Table(columns, title, headers=DEVIANCE_HEADERS[test])

    def drop1(
        self,
        scope: "TermNames" = None,
        criterion: str | float = "aic",
        test: str | None = None,
        *,
        data: Any = None,
        **options: Unpack[Options],
    ) -> Table:
        """The test and the AIC of leaving out each term of `scope`: by default, those in no other term."""
        from bigreg.selection.scope import Scope

        upper = Scope(self.spec.formula)
        drop = upper.droppable(upper.everything) if scope is None else upper.named(scope, "scope")
        title = f"Single term deletions\n\nModel:\n{self.formula}"
        return self._single_terms(title, upper.everything, drop, (), criterion, test, data, options)

    def add1(
        self,
        larger: "GlmTermMethods",
        criterion: str | float = "aic",
        test: str | None = None,
        *,
        data: Any = None,
        **options: Unpack[Options],
    ) -> Table:
        """The same for adding each term of a `larger` fit on the same rows, as marginality allows."""
        from bigreg.selection.scope import Scope

        check_comparable([self, larger])
        upper = Scope(larger.spec.formula)
        chosen = upper.holding(self.spec.formula)
        title = f"Single term additions\n\nModel:\n{self.formula}"
        return larger._single_terms(title, chosen, (), upper.addable(chosen), criterion, test, data, options)

    def step(
        self,
        direction: str = "both",
        criterion: str | float = "aic",
        start: str | None = None,
        force: "TermNames" = None,
        trace: bool = False,
        *,
        enter: float = 0.05,
        leave: float = 0.10,
        data: Any = None,
        **options: Unpack[Options],
    ) -> Self:
        """Stepwise selection along the path of R's `step`, with the arguments of a linear model's.

        On many rows the moves are ranked from the working factor, and those that may be the best are
        refitted. A trace then shows estimates for the others.
        """
        from bigreg.passes.glm_refits import RefittingJudge
        from bigreg.selection.scope import Scope
        from bigreg.selection.stepwise import Rule

        scope = Scope(self.spec.formula, force)
        rule = Rule.of(direction, criterion, enter, leave, self.partial.counts.nobs)
        if not rule.levels and not self._has_aic:
            raise ModelError(f'This {self.family.name} fit has no finite AIC to step by; use criterion="f".')
        with self._refits(data, options) as refits:
            judge = RefittingJudge(refits, rule.penalty)
            chosen, path = self._search(scope, judge, rule, start, trace)
            best = judge.maximum(chosen)
        path = self._renamed(path, {"sum_sq": "deviance", "rss": "residual_deviance"})
        spec = replace(self.spec, formula=scope.formula_of(chosen))
        return replace(self, spec=spec, partial=best.partial, attained=best.attained, path=path, robust=None)

    @contextmanager
    def _refits(self, data: Any, options: Options) -> Iterator["Refits"]:
        from bigreg.passes.glm_refits import Refits

        source, execution = self._own_rows(data), Execution.of(**options)
        source.schema(self.spec.columns)  # Refuses an unknown column.
        parent = Candidate(self.spec, self.contrasts, self.family)
        maximum = Maximum(self.partial, self._fit, self.attained)
        with repeated(source, self.spec.columns, execution) as rows, single_threaded_blas():
            yield Refits(parent, maximum, self.limits, rows, self._scorer(), self._witness)

    def _test(self, test: str | None) -> str:
        if test is None:
            return "chisq" if self.family.fixed_dispersion else "f"
        name = {"lrt": "chisq"}.get(str(test).lower(), str(test).lower())
        check_choice("test", name if name in DEVIANCE_HEADERS else test, ("chisq", "f"))
        return name

    @property
    def _has_aic(self) -> bool:
        return bool(np.isfinite(self.attained.log_likelihood))

    def _single_terms(
        self,
        title: str,
        chosen: "Chosen",
        drop: Sequence[int],
        add: Sequence[int],
        criterion: str | float,
        test: str | None,
        data: Any,
        options: Options,
    ) -> Table:
        from bigreg.passes.glm_refits import RefittingJudge
        from bigreg.selection.moves import Moves
        from bigreg.selection.scope import Scope
        from bigreg.selection.stepwise import penalty_of

        penalty, test = penalty_of(criterion, self.partial.counts.nobs), self._test(test)
        with self._refits(data, options) as refits:
            judge = RefittingJudge(refits)
            moves = Moves.of(judge, chosen, judge.score(chosen), drop, add)
        rows = list(range(len(moves.places)))
        columns = moves.table(Scope(self.spec.formula), rows, penalty, signed=False, tested=test == "f")
        if test == "chisq":
            columns |= chi_squared_tests(
                moves.signs * (moves.scores.misfit[0] - moves.scores.misfit), moves.df
            )
        table = self._moves_table(columns)
        return Table(table.columns, title, headers=DEVIANCE_HEADERS[test])

    def _moves_table(self, columns: Columns) -> Table:
        shown = self._renamed(columns, {"rss": "deviance", "sum_sq": None})
        return Table(shown, headers=DEVIANCE_HEADERS["f"])

    def _renamed(self, columns: Columns, names: dict[str, str | None]) -> Columns:
        """A table of least squares under the names of deviances. Those renamed to None go."""
        names = names | ({} if self._has_aic else {"aic": None, "criterion": None})
        return {new: values for name, values in columns.items() if (new := names.get(name, name))}
