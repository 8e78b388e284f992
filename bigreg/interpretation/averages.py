"""Averages over rows as functions of the coefficients, and their errors by the delta method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bigreg.design.keys import Key
from bigreg.design.new_rows import open_like
from bigreg.design.preparing import keys_by
from bigreg.design.spec import WEIGHTS
from bigreg.engine import Execution, Program, Runner, known, once, through, together
from bigreg.errors import DataError, check_choice
from bigreg.inference.coefficients import Covariance
from bigreg.inference.distributions import ratio, t_p_value, t_quantile
from bigreg.interpretation.sums import Counterfactuals, Sum, Sums, difference
from bigreg.model.estimate import PredictionRequest
from bigreg.model.fitted import Fitted, covariance_of, covariance_program, own_rows
from bigreg.model.parts import COVARIANCE
from bigreg.output.table import Table
from bigreg.scoring.measures import Question, Rescored, Rescoring, on_scored_rows
from bigreg.sources import open_source
from bigreg.tables.coefficients import error_notes

_GRADIENTS = 2_000_000  # The most entries, for all the levels of absorbed effects, that a pass sums.
_RESULTS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


@dataclass(frozen=True, eq=False)
class Estimates:
    """Some functions of a model's coefficients. `sums` has a `Sum` of unit weight for each."""

    model: Fitted
    covariance: Covariance | None
    sums: np.ndarray
    # With absorbed effects under a link: from the places of some, and of those to take off, to their errors.
    exact_errors: Callable[[Sequence[int], Sequence[int | None]], Program[Any]] | None = None
    errors: np.ndarray | None = None

    def take(self, rows: Sequence[int], less: Sequence[int | None]) -> Program[Self]:
        """Some of them, each less another unless that is None."""
        sums = self.sums[list(rows)]
        for own, other in zip(sums, less, strict=False):
            if other is not None:
                own[:] = difference(own, self.sums[other])
        return replace(
            self, sums=sums, errors=self.exact_errors and (yield from self.exact_errors(rows, less))
        )

    def table(self, labels: Mapping[str, Sequence[Any]], level: float, title: str) -> Table:
        """Their tests and intervals, beside `labels`. Those that the fit does not determine are null."""
        estimate, covariance = self.model.estimate, self.covariance
        values, gradients, notes = self.sums[:, 0].copy(), self.sums[:, 2:], []
        if not np.isfinite(values).all():
            notes.append("NA: on some rows there is no such value, as with the slope of sqrt(x) at 0.")
        if COVARIANCE in estimate.parts and (null := estimate.data_fit.null_directions()) is not None:
            values[undetermined := np.linalg.norm(gradients @ null, axis=1) > self.sums[:, 1]] = np.nan
            notes += ["NA: it depends on an aliased coefficient."] * bool(undetermined.any())
        if lost := self.exact_errors and self.errors is None:
            notes.append("Standard errors need the rows of the fit, which are out of reach.")
        if covariance is None or lost:
            return Table({**labels, "estimate": values}, title, notes)
        root = gradients[:, estimate.fit.solution.kept]
        errors = (
            replace(covariance, root=root @ covariance.root).std_errors
            if self.errors is None
            else self.errors
        )
        errors = errors + 0 * values
        errors[~self.sums[:, 1:].any(axis=1)] = np.nan  # A limit, at a level that was set aside.
        t, reach = ratio(values, errors), t_quantile(level, covariance.df) * errors
        results = values, errors, t, t_p_value(t, covariance.df), values - reach, values + reach
        test = "z" if np.isinf(covariance.df) else "t"
        headers = "Estimate", "Std. Error", f"{test} value", f"Pr(>|{test}|)", "Lower", "Upper"
        columns, notes = dict(zip(_RESULTS, results, strict=True)), [*notes, *error_notes(covariance)]
        return Table({**labels, **columns}, title, notes, dict(zip(_RESULTS, headers, strict=True)))


def label_name(name: str) -> str:
    """A user's column keeps clear of those of the results."""
    return f"{name}_" if name in (*_RESULTS, "term", "contrast") else name


class Population:
    """The rows to average over: the fit's own, or those of `data`, weighted if it has the weights."""

    def __init__(self, model: Fitted, data: Any, unseen: str, options: Mapping[str, Any]) -> None:
        check_choice("unseen", unseen, ("error", "null"))
        self.model, self.request, self.options = model, None, options
        if data is None:
            self.runner = own_rows(model, options)
            return
        if model.errors.kind.robust:
            covariance_of(model, options)  # The model keeps it, and it is of the fit's rows.
        spec, source = model.spec, open_source(data)
        counted = [WEIGHTS] * spec.weighted + [spec.response.label] * (len(spec.response.suffixes) > 1)
        present = set(source.column_names())
        spec = spec.for_new_data(key for key in counted if present >= set(spec.variables[key].columns))
        self.request = PredictionRequest(spec, unseen == "null")
        self.runner = Runner(lambda: open_like(spec.variables.values(), source), Execution.among(options))

    def response(self, scale: str) -> str:
        return "the link of " * (scale == "link") + self.model.spec.response.label

    def measure(self, measure: Any) -> Program[Any]:
        """The pass of a `Measure`. Its scorer is that of `predict`, which has the formula's own columns."""
        estimate, name = self.model.estimate, self.runner.source.name
        if self.request:
            return (yield Rescoring(measure, estimate.predictor(self.request)[0], False))[0]
        program = on_scored_rows(once(measure), estimate.scorer, lambda t: estimate.checksum.check(t, name))
        return (yield from program)

    def averages(
        self, quantities: Sequence[Callable[[Counterfactuals], Sum]], by: str | Sequence[str], scale: str
    ) -> Program[tuple[Estimates, dict[str, list[Any]]]]:
        """The averages of each group in turn, and the groups' keys by column."""
        check_choice("scale", scale, ("response", "link"))
        model, source = self.model, self.runner.source
        keys = keys_by(by, source) if by else None
        errors: Program[Any] = known(None)
        if COVARIANCE in model.estimate.parts:
            errors = covariance_program(model, self.runner)
        sums = Sums(quantities, np.nan_to_num(model.estimate.coefficients), keys, scale == "link")
        groups, covariance = yield from together(self.measure(sums), errors)
        if not (found := [key for key, own in (groups or {}).items() if own[0, 0] > 0]):
            raise DataError(f"No row of {source.name} has all the predictors, and a weight above zero.")
        found = keys.sort(found) if keys else found
        labels = dict(zip(map(label_name, keys.names), keys.values(found), strict=True)) if keys else {}
        means = np.vstack([groups[key][1:] / groups[key][0, 0] for key in found])
        scorer = model.estimate.scorer()
        noisy = scorer.effects and scorer.family and scorer.family.link_name != "identity" and scale != "link"
        return Estimates(
            model, covariance, means, partial(self._errors, sums, found) if noisy else None
        ), labels

    def _errors(
        self, sums: Sums, groups: Sequence[Key], rows: Sequence[int], less: Sequence[int | None]
    ) -> Program[np.ndarray | None]:
        """Errors with the noise of absorbed effects, some at a time. None if the fit's rows are gone."""
        from bigreg.interpretation.effect_noise import std_errors

        model, count, pairs, found = self.model, len(sums.quantities), list(zip(rows, less, strict=True)), []
        step = min(_GRADIENTS // sum(len(own.counts) for own in model.estimate.scorer().effects) + 1, 200)
        for some in (pairs[start : start + step] for start in range(0, len(pairs), step)):
            places = {k: (groups[k // count], k % count) for pair in some for k in pair if k is not None}
            keys, wanted = (list(dict.fromkeys(own)) for own in zip(*places.values(), strict=True))
            chosen = replace(sums, quantities=[sums.quantities[k] for k in wanted], by_level=keys)
            own = yield from self.measure(chosen)
            each = {k: own[key][1 + wanted.index(at), 2:] / own[key][0, 0] for k, (key, at) in places.items()}
            gradients = np.column_stack([each[k] - (0 if off is None else each[off]) for k, off in some])
            gradients[~np.isfinite(gradients)] = 0
            if self.request is None:
                found.append((yield from std_errors(model, gradients, self.runner, self.measure)))
                continue
            moved = {} if model.rows.reachable else {"data": self.runner.source}  # It may hold them.
            try:
                with (fitted := Population(model, None, "error", {**self.options, **moved})).runner as runner:
                    found.append(runner.run(std_errors(model, gradients, runner, fitted.measure)))
            except DataError:
                return None
        return np.concatenate(found)


class AskedRows(Population):
    """The fit's own rows, for a `Question` that shares its passes with others."""

    def __init__(self, model: Fitted, runner: Runner) -> None:
        self.model, self.runner, self.request = model, runner, None

    def measure(self, measure: Any) -> Program[Any]:
        return once(measure)

    def asking(self, question: Question[Any]) -> Question[Any]:
        """A question about these rows, whose measures share one scoring by the scorer of `predict`."""
        scorer = replace(self.model.estimate.scorer(), drop_weightless=True)
        return through(question, lambda measure: once(Rescored(measure, scorer)))
