"""Several responses, as in `cbind(y1, y2) ~ x`, fitted together to the rows complete for all."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigreg.covariance.kinds import ErrorKind
from bigreg.design.key_columns import key_name
from bigreg.design.spec import Spec
from bigreg.engine import Program, Runner, together
from bigreg.errors import FormulaError, ModelError
from bigreg.expressions.interpreter import parse
from bigreg.formula import Call, Name, column_names, deparse
from bigreg.model.estimate import Estimate, PredictionRequest
from bigreg.model.parts import COEFFICIENTS, COVARIANCE, INTERVALS, MERGEABLE, NOISE, SCORES, Part
from bigreg.model.row_set import Checksum
from bigreg.moments.partial import Counts
from bigreg.scoring.per_row import RowValues
from bigreg.scoring.scorer import Scored, Scorer


def fit_responses(spec: Spec, fit: Callable[[Spec], Program[Estimate]], jointly: bool) -> Program[Estimate]:
    """The estimate of each response by `fit`.

    `jointly`, the later responses are accumulated as further regressors of the first, so that they cost
    little. That needs least squares, and no offset to take off each.
    """
    specs = _member_specs(spec)
    first, *others = specs.values()
    if not jointly or spec.formula.offsets or spec.formula.instruments:
        members = yield from together(*map(fit, specs.values()))
        return ResponseEstimates(spec, tuple(specs), tuple(members))
    terms = (*spec.formula.terms, *((other.response.label,) for other in others))
    joint = yield from fit(first.with_formula(replace(first.formula, terms=terms)))
    columns = np.eye(len(others), joint.coding.width, joint.coding.width - len(others))
    members = [joint.inside(first), *map(joint.of_column, others, columns)]
    return ResponseEstimates(spec, tuple(specs), tuple(members))


@dataclass(frozen=True, eq=False)
class ResponseEstimates(Estimate):
    """An estimate for each response. A covariance is a tuple of theirs."""

    names: tuple[str, ...]
    members: tuple[Estimate, ...]

    kind, noun = "responses", "a mapping of models"

    @property
    def remedies(self) -> Mapping[Part, str]:  # type: ignore[override]
        return {COEFFICIENTS: f'ask one of them, as in models["{self.names[0]}"]'}

    @property
    def parts(self) -> frozenset[Part]:
        return self.members[0].parts & {COVARIANCE, SCORES, INTERVALS, NOISE, MERGEABLE}

    @property
    def counts(self) -> Counts:
        return self.members[0].counts

    @property
    def checksum(self) -> Checksum:
        return self.members[0].checksum

    def scorer(self) -> Scorer:
        return self.members[0].scorer()

    def covariance(self, kind: ErrorKind, runner: Runner) -> Program[Any]:
        return tuple((yield from together(*(member.covariance(kind, runner) for member in self.members))))

    def predictor(self, request: PredictionRequest) -> tuple[Scorer, RowValues]:
        covariances = request.covariance or [None] * len(self.members)
        pairs = [
            member.predictor(replace(request, covariance=own))
            for member, own in zip(self.members, covariances, strict=True)
        ]
        return pairs[0][0], _ResponseValues(self.names, pairs)

    def check_refit(self) -> None:
        if len(self.spec.response.suffixes) == 1:
            raise ModelError(
                "First stages follow from their model; change that, and call first_stage() again."
            )

    def inside(self, spec: Spec) -> Estimate | None:
        self.check_refit()
        members = [
            member.inside(own) for member, own in zip(self.members, _member_specs(spec).values(), strict=True)
        ]
        return None if None in members else replace(self, spec=spec, members=tuple(filter(None, members)))

    def merged(self, spec: Spec, others: Sequence["ResponseEstimates"]) -> Estimate:
        members = [
            member.merged(own, [other.members[place] for other in others])
            for place, (member, own) in enumerate(
                zip(self.members, _member_specs(spec).values(), strict=True)
            )
        ]
        return replace(self, spec=spec, members=tuple(members))


@dataclass(frozen=True, eq=False)
class _ResponseValues:
    """Each response's predictions, as `fitted_y1`, `lower_y1` and so on."""

    responses: Sequence[str]
    predictors: Sequence[tuple[Scorer, RowValues]]

    @property
    def names(self) -> Sequence[str]:
        return [f"{name}_{response}" for response in self.responses for name in self.predictors[0][1].names]

    def __call__(self, scored: Scored) -> Iterable[np.ndarray]:
        for place, (scorer, values) in enumerate(self.predictors):
            yield from values(scorer(scored.batch) if place else scored)


def _member_specs(spec: Spec) -> dict[str, Spec]:
    """The spec of each response, by its name. Each has the variables of all, and so their rows."""
    whole, formula = spec.response, spec.formula
    call = parse(whole.expression)
    if not (
        isinstance(call, Call) and call.function == "cbind" and len(call.arguments) == len(whole.suffixes)
    ):
        raise FormulaError(f"The response {whole.label} has several columns; name each, as in cbind(y1, y2).")
    responses = {}
    for keyword, argument in zip(call.keywords, call.arguments, strict=True):
        label, read = deparse(argument), set(column_names(argument))
        if (keyword or key_name(label)) in responses or label in formula.expressions:
            raise FormulaError(
                f"{label} stands twice in the formula; give it once, as a response or a predictor."
            )
        responses[keyword or key_name(label)] = replace(
            whole,
            label=label,
            expression=deparse(argument, exact=True),
            inputs=tuple(column for column in whole.inputs if column.name in read),
            suffixes=("",),
            stored=isinstance(argument, Name),
        )
    variables = {key: variable for key, variable in spec.variables.items() if key != formula.response}
    variables |= {variable.label: variable for variable in responses.values()}
    specs = {}
    for name, variable in responses.items():
        expressions = {variable.label: variable.expression} | formula.expressions
        own = replace(formula, response=variable.label, expressions=expressions).with_terms(formula.terms)
        specs[name] = replace(spec, formula=replace(own, terms=formula.terms), variables=variables)
    return specs
