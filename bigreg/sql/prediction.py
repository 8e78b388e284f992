"""The method that writes a model's prediction in SQL."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from bigreg.design.coding import Monomial
from bigreg.design.matrix import Multiplier
from bigreg.errors import ModelError, check_choice
from bigreg.expressions.values import RANDOM, UNSEEN
from bigreg.model.estimate import Estimate, PredictionRequest
from bigreg.model.fitted import Fitted
from bigreg.model.parts import COEFFICIENTS
from bigreg.model.public import public
from bigreg.scoring.scorer import Scorer
from bigreg.sql.dialects import DIALECTS, Dialect, Inexpressible, case, number, total
from bigreg.sql.translation import translate
from bigreg.sql.values import Sql, has_levels, look_up

MOST_LEVELS = 20_000
_EPS = float(np.finfo(float).eps)
# Each link's inverse, and the limits within which it keeps the linear predictor.
_MEANS: dict[str, tuple[str, tuple[float, float] | None]] = {
    "identity": ("{0}", None),
    "log": ("exp({0})", (np.log(_EPS), 709.78)),
    "logit": ("1 / (1 + exp(-{0}))", (np.log(_EPS), -np.log(_EPS))),
    "cloglog": ("2 / (1 + 1 / tanh(exp({0}) / 2))", (np.log(_EPS), 4)),
    "cauchit": ("atan2(1, -{0}) / pi()", None),
    "sqrt": ("power({0}, 2)", None),
    "inverse": ("1 / NULLIF({0}, 0)", None),
    "1/mu^2": ("CASE WHEN {0} > 0 THEN 1 / sqrt({0}) END", None),
}


@public()
def to_sql(model: Fitted, dialect: str = "duckdb", *, scale: str = "response") -> str:
    """The prediction as one expression in the data's columns, for "duckdb", "postgresql" or "sqlite".

    It gives what `predict(unseen="null", scale=scale)` does: NULL where a value is missing, a level is new,
    or the fit does not determine the prediction. What the dialect cannot compute is refused by name.
    """
    check_choice("dialect", dialect := "postgresql" if dialect == "postgres" else dialect, DIALECTS)
    check_choice("scale", scale, ("response", "link"))
    estimate: Any = model.estimate
    write = partial(_prediction, dialect=DIALECTS[dialect], response=scale == "response")
    try:
        _check_columns(model, dialect)
        if keys := [translate(own, {}, DIALECTS[dialect]) for own in estimate.further_variables]:
            groups = {key: write(estimate.member(key)) for key in estimate.met if key not in estimate.failed}
            code = look_up(keys, ((key if keys[1:] else [key], own) for key, own in groups.items()))
        else:
            code = write(estimate)
    except Inexpressible as what:
        raise ModelError(
            f"to_sql cannot write {what} for {DIALECTS[dialect].name}; compute such a value as a column "
            "of the data and fit on that, or score with predict."
        ) from None
    return f"CAST({code} AS DOUBLE PRECISION)"


def _prediction(estimate: Estimate, dialect: Dialect, response: bool) -> str:
    estimate.require("to_sql", COEFFICIENTS)
    scorer = estimate.predictor(PredictionRequest(estimate.spec.for_new_data(), drop_unseen=True))[0]
    spec, infinity = scorer.spec, dialect.infinity
    values = {label: translate(own, spec.basis, dialect) for label, own in spec.variables.items()}
    exposed = spec.zero_exposure and bool(spec.formula.offsets)
    offsets = [translate(spec.variables[k], spec.basis, dialect, exposed) for k in spec.formula.offsets]
    parts = _terms(scorer, scorer.coefficients, np.ones(1), values, response=True)
    code = linear = total([*parts, *(own.double for own in offsets)])
    low, high = f"-{infinity}", infinity
    if scorer.family and response:
        code = _mean(scorer.family.link_name, linear, dialect)
        low, high = map(number, scorer.family.link.asymptotes)
    branches = [  # Levels that were set aside have the limit, whatever the coefficients.
        (has_levels([values[label] for label in own.term], cell), high if side > 0 else low)
        for own in scorer.separated
        for cell, side in zip(own.cells, own.sides, strict=True)
    ]
    if exposed:
        none = [(f"{total([own.double for own in offsets])} = -{infinity}", low)]
        code, branches = case(none, code), [(test, case(none, limit)) for test, limit in branches]
    if checks := _determined(scorer, values):
        code = case([(" AND ".join(checks), code)])
    return case([(f"{linear} < {infinity}", case(branches, code))]) if branches or exposed else code


def _check_columns(model: Fitted, dialect: str) -> None:
    spec = model.spec.for_new_data()
    names = {*spec.columns, *(name for key in model.estimate.further_variables for name in key.columns)}
    if dialect != "postgresql" and len({name.lower() for name in names}) < len(names):
        raise Inexpressible("two columns whose names differ only in case")
    for variable in spec.variables.values() if model.rows.profile else ():
        own = model.rows.profile and model.rows.profile.select(c.name for c in variable.inputs if c.whole)
        exact = any(sign in variable.expression for sign in "%=-<>")
        if own and exact and (own.numbers[:, 3:] * [-1, 1] >= 2**53).any():
            raise Inexpressible(f"{variable.label}, whose integers are too long for doubles,")


def _mean(link: str, linear: str, dialect: Dialect) -> str:
    if link == "probit":
        return dialect.normal(linear)
    template, limits = _MEANS[link]
    return template.format(dialect.clipped(linear, *limits) if limits else f"({linear})")


def _terms(
    scorer: Scorer, b: Multiplier, weights: np.ndarray, values: Mapping[str, Sql], response: bool = False
) -> list[str]:
    """The summands of X B `weights`, with the absorbed effects."""
    coding, b, effects = scorer.in_terms(b, response)
    groups: dict[tuple[Any, ...], dict[Monomial, np.ndarray]] = defaultdict(dict)
    for monomial, slopes in zip(b.monomials, b.slopes, strict=True):
        groups[(), tuple(label for label, _ in monomial)][monomial] = slopes[None] @ weights
    for term, monomial, by_cell in b.tables:
        groups[tuple(term.contrasts), tuple(label for label, _ in monomial)][monomial] = by_cell @ weights
    parts = [number(b.constant @ weights)]
    for (labels, _), slopes in groups.items():
        monomial, *others = slopes
        cells = product(*(coding.levels[label] for label in labels[::-1]))  # The first varies fastest.
        each_cell = (dict(zip(slopes, own, strict=True)) for own in zip(*slopes.values(), strict=True))
        entries = [_weighted(own, values) if others else number(own[monomial]) for own in each_cell]
        table = {cell[::-1]: entry for cell, entry in zip(cells, entries, strict=True)}
        if len(labels) > 1 and any(coding.variables[label].contrast == RANDOM for label in labels):
            raise Inexpressible(f"the random effect by a factor in {':'.join(labels)}")
        unseen = table.pop((UNSEEN,), None)
        found = look_up([values[label] for label in labels], table.items(), unseen) if labels else entries[0]
        columns = [] if others else [values[label].column(k) for label, k in monomial]
        parts.append(" * ".join([found, *columns]))
    return parts + _effects(scorer, [own @ weights for own in effects], values)


def _weighted(slopes: Mapping[Monomial, float], values: Mapping[str, Sql]) -> str:
    """A sum over the columns of a product of variables, the widest first, so that a spline is one curve."""
    widest = max((label for label, _ in next(iter(slopes))), key=lambda label: len(values[label].suffixes))
    rests: dict[Monomial, np.ndarray] = defaultdict(lambda: np.zeros(len(values[widest].suffixes)))
    for monomial, slope in slopes.items():
        rests[tuple(pair for pair in monomial if pair[0] != widest)][dict(monomial)[widest]] = slope
    parts = [[values[widest].weighted(w), *(values[v].column(k) for v, k in own)] for own, w in rests.items()]
    return total([" * ".join(own) for own in parts])


def _effects(scorer: Scorer, numbers: list[np.ndarray], values: Mapping[str, Sql]) -> list[str]:
    """For each absorbed effect, the one of its `numbers` that a row's level has."""
    spec, parts = scorer.spec, []
    for effect, (labels, slope), own in zip(scorer.effects, spec.formula.effects, numbers, strict=True):
        if len(own) > MOST_LEVELS:
            raise ModelError(
                f"to_sql writes at most {MOST_LEVELS:,} levels of an effect, and {':'.join(labels)} has "
                f"{len(own):,}; score with predict."
            )
        named = zip(effect.levels.labels, labels, strict=True)
        levels = zip(*(each.text(spec.variables[label]).to_pylist() for each, label in named), strict=True)
        found = look_up([values[label] for label in labels], zip(levels, map(number, own), strict=True))
        parts.append(f"{found} * {values[slope].double}" if slope else found)
    return parts


def _determined(scorer: Scorer, values: Mapping[str, Sql]) -> list[str]:
    """The conditions under which a prediction does not depend on what is aliased or unlinked."""
    checks = []
    if scorer.null is not None:  # One combination of the null directions stands for them all.
        weights = np.random.default_rng(0).uniform(0.5, 1, scorer.null.width)
        departure = total(_terms(scorer, scorer.null, weights, values))
        checks.append(f"abs({departure}) <= {number(np.hypot.reduce(weights))}")
    if any(effect.null is not None for effect in scorer.effects):
        nulls = [0 * effect.weights if effect.null is None else effect.null for effect in scorer.effects]
        checks.append(f"abs({total(_effects(scorer, nulls, values))}) <= 1e-6")
    return checks
