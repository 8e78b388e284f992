"""Tables of several models: bigreg's own, and what the package maketables reads."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from bigreg.covariance.kinds import ErrorKind, FitOptions
from bigreg.design.coding import INTERCEPT
from bigreg.design.effect_levels import effect_names
from bigreg.design.spec import WEIGHTS
from bigreg.errors import OptionError, suggestion
from bigreg.inference.distributions import t_quantile
from bigreg.model.fitted import Fitted, covariance_of
from bigreg.model.parts import COEFFICIENTS, COVARIANCE
from bigreg.model.public import public
from bigreg.output.comparison import Comparison
from bigreg.output.table import plain
from bigreg.tables.coefficients import overview, summary_of

_COLUMNS = ("term", "estimate", "std_error", "p_value")
_MEASURES = {
    "nobs": "Rows",
    "n_missing": "Rows with missing values",
    "r_squared": "R²",
    "adj_r_squared": "Adjusted R²",
    "within_r_squared": "Within R²",
    "first_stage_f": "First-stage F, classical",
    "deviance_explained": "Deviance explained",
    "sigma": "Residual standard error",
    "aic": "AIC",
}
_STARS = (0.05, 0.01, 0.001)
_MAKETABLES = {"N": "nobs", "r2": "r_squared", "adj_r2": "adj_r_squared", "r2_within": "within_r_squared"}
_MAKETABLES |= {"ll": "log_lik", "df_resid": "df_residual", "fvalue": "statistic", "f_pvalue": "p_value"}


@public()
def compare(
    *models: Any,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    terms: str | Sequence[str] | None = None,
    digits: int = 4,
    stars: bool = True,
    **options: Unpack[FitOptions],
) -> Comparison:
    """Models side by side, each with its own errors, its absorbed effects, its rows and its measures of fit.

    A mapping, such as `lm_by` gives, stands for its models under their keys. `names` heads the columns, and
    `labels` renames terms, responses and effects. `terms` chooses the coefficients and their order; `period`
    stands for all that `i(period)` gives. `vcov`, `cluster_by`, `lags` and `time` give every model those
    errors, for a pass each. The result has `to_html`, `to_markdown` and `to_latex`.
    """
    pairs = [
        pair for each in models for pair in (each.items() if isinstance(each, Mapping) else [(None, each)])
    ]
    if not pairs or not all(isinstance(model, Fitted) for _, model in pairs):
        raise OptionError("compare takes one or more fitted models, as in compare(a, b).")
    own = [f"({number})" if key is None else key for number, (key, _) in enumerate(pairs, 1)]
    if len(set(map(str, own))) < len(own):  # Two mappings have the same keys.
        own = [f"({number}) {'' if key is None else key}".strip() for number, (key, _) in enumerate(pairs, 1)]
    heads = list(map(str, own if names is None else [names] if isinstance(names, str) else names))
    if not len(set(heads)) == len(heads) == len(pairs):
        raise OptionError(f"names must give the {len(pairs)} model(s) a different name each.")
    if not isinstance(digits, int) or not 1 <= digits <= 15:
        raise OptionError(f"digits must be a whole number from 1 to 15, not {digits!r}.")
    tables, facts = zip(*(_described(model, options) for _, model in pairs), strict=True)
    listed, effects, smooths = (
        dict.fromkeys(name for each in group for name in each)
        for group in (tables, [f["effects"] for f in facts], [f["smooths"] for f in facts])
    )
    shown = {name: name for name in (*listed, *effects, *smooths, *(f["response"] for f in facts))}
    for name, label in (labels or {}).items():
        if name not in shown:
            raise OptionError(f"labels names {name!r}, which no model has{suggestion(str(name), shown)}")
        shown[name] = str(label)
    chosen = list(listed) if terms is None else _chosen(tables, terms)

    def text(value: Any) -> str:
        if value is None or isinstance(value, int):
            return "" if value is None else f"{value:,}"
        whole = 10 ** (digits - 1) <= abs(value) < 1e15
        return f"{value:,.0f}" if whole else f"{value:#.{digits}g}".removesuffix(".")

    def estimate(row: Mapping[str, Any]) -> str:
        count = sum(row["p_value"] < cut for cut in _STARS) if stars and row["p_value"] is not None else 0
        return (text(row["estimate"]) or "NA") + ("*" * count).ljust(3 * stars)

    def error(row: Mapping[str, Any]) -> str:
        return "" if row["std_error"] is None else f"({text(row['std_error'])})" + "  " * stars

    top = [["Response", *(shown[f["response"]] for f in facts)]]
    kinds = ["lm" if f["kind"] == "absorbed" else f["kind"] for f in facts]
    top += [["Model", *kinds]] * (set(kinds) != {"lm"})
    top += [[key.title(), *(f.get(key, "") for f in facts)] for key in ("family", "link")]
    body = [
        [title, *(cell(each[term]) if term in each else "" for each in tables)]
        for term in chosen
        for title, cell in ((shown[term], estimate), ("", error))
    ]
    extra = [[f"{shown[name]}, edf", *(text(f["smooths"].get(name)) for f in facts)] for name in smooths]
    extra += [
        [f"Absorbed {shown[name]}", *("yes" if name in f["effects"] else "no" for f in facts)]
        for name in effects
    ]
    bottom = [["Weights", *(f["weights"] for f in facts)], ["Standard errors", *(f["errors"] for f in facts)]]
    bottom += [
        [title, *(text(f.get(key)) for f in facts)]
        for key, title in _MEASURES.items()
        if key != "n_missing" or any(f.get(key) for f in facts)
    ]
    blocks = [[row for row in block if any(row[1:])] for block in (top, body, extra, bottom)]
    rows = [
        {"model": head} | row
        for head, each in zip(heads, tables, strict=True)
        for row in each.values()
        if row["term"] in chosen
    ]
    columns = {name: [row[name] for row in rows] for name in ("model", *_COLUMNS)}
    note = "Standard errors in parentheses." + " * p < 0.05, ** p < 0.01, *** p < 0.001" * stars
    return Comparison(columns, dict(zip(heads, facts, strict=True)), blocks, [note])


def _chosen(tables: Sequence[Mapping[str, Any]], terms: str | Sequence[str]) -> list[str]:
    """The coefficients that some terms name, in their order."""
    known, chosen = dict.fromkeys(name for each in tables for name in each), []
    for term in [terms] if isinstance(terms, str) else terms:
        if not (found := [name for name in known if term in (name, name.partition("::")[0])]):
            raise OptionError(f"terms names {term!r}, which no model has{suggestion(str(term), known)}")
        chosen += found
    return list(dict.fromkeys(chosen))


def _described(model: Fitted, options: Mapping[str, Any]) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """The rows of the coefficients that a summary shows, by term, and the facts of the whole fit."""
    estimate, kind = model.estimate, ErrorKind.of(options) or model.errors.kind
    estimate.require("compare", COEFFICIENTS)
    table, statistics, smooths, errors = overview(model), estimate.statistics(), {}, ""
    if COVARIANCE in estimate.parts:
        summary = summary_of(model, covariance_of(model, options), None)
        table, statistics = summary.coefficients, summary.statistics
        smooths = (
            dict(zip(summary.smooths["term"], summary.smooths["edf"], strict=True)) if summary.smooths else {}
        )
        errors = f"by {', '.join(kind.cluster_by)}" if kind.cluster_by else kind.name
        errors += f", {kind.lags} lags" * (kind.lags is not None)
    facts = {name: plain(value) for name, value in statistics.items()}
    if "deviance" in facts and facts.get("null_deviance"):
        facts["deviance_explained"] = 1 - facts["deviance"] / facts["null_deviance"]
    facts |= {"response": model.spec.response.label, "kind": estimate.kind, "errors": errors}
    facts |= {"effects": effect_names(model.spec), "smooths": smooths}
    facts["weights"] = model.spec.variables[WEIGHTS].expression if model.spec.weighted else ""
    return {row["term"]: {name: row.get(name) for name in _COLUMNS} for row in table.to_dicts()}, facts


def maketables_coefficients(model: Fitted) -> Any:
    """A pandas frame under the names that maketables uses. It has no place for an aliased coefficient."""
    import pandas as pd

    rows = [row for row in _described(model, {})[0].values() if row["estimate"] is not None]
    terms = ["Intercept" if row["term"] == INTERCEPT else row["term"] for row in rows]
    frame = pd.DataFrame(
        [[row[name] for name in _COLUMNS[1:]] for row in rows], terms, ["b", "se", "p"], float
    )
    limits = {}
    if COVARIANCE in model.estimate.parts:
        reach = t_quantile(0.95, covariance_of(model, {}).df) * frame.se
        limits = {"ci95l": frame.b - reach, "ci95u": frame.b + reach}
    return frame.assign(t=frame.b / frame.se, **limits)


def maketables_statistic(model: Fitted, key: str) -> Any:
    return _described(model, {})[1].get("errors" if key == "se_type" else _MAKETABLES.get(key, key))
