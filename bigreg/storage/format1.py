"""The conversion of format 1, which release 0.1.0 wrote, to format 2. It is frozen, as that format is.

It works on the encoded JSON alone. Records that it does not name are the same in both formats. Format 1 has
no coefficients, so they are solved from the moments when the model is used.
"""

import re
from typing import Any

Node = dict[str, Any]


def converted(value: Node) -> Node:
    """The value of a file of format 2, from that of format 1."""
    name, old = value["record"], value["fields"]
    spec = _record("spec", **old["spec"]["fields"], contrasts=old["contrasts"])
    estimator, estimate = _MODELS[name](old)
    estimate["fields"]["spec"] = spec
    rows, errors = _rows(old["provenance"]), _errors(old.get("robust"))
    return {
        "estimator": estimator,
        "estimate": estimate,
        "rows": rows,
        "errors": errors,
        "path": old.get("path"),
    }


def _record(record: str, /, **fields: Any) -> Node:
    return {"record": record, "fields": fields}


def _some(fields: Node, names: str) -> Node:
    return {name: fields[name] for name in names.split()}


def _linear(old: Node) -> tuple[Node, Node]:
    return _record("lm"), _record("linear estimate", partial=old["partial"])


def _refined(old: Node) -> tuple[Node, Node]:
    return _record("lm", refine=True), _record("linear estimate", **_some(old, "partial estimates rss"))


def _absorbed(old: Node) -> tuple[Node, Node]:
    fields = _some(old, "factor tolerance absorbed_rank origin sizes total") | _some(
        old["partial"]["fields"], "counts levels"
    )
    return _record("lm"), _record("absorbed estimate", **fields, effects=old["absorbed"])


def _autoregressive(old: Node) -> tuple[Node, Node]:
    fields = _some(old, "rho factor tolerance rounding") | _some(old["partial"]["fields"], "counts levels")
    return _record("lm", ar1=True), _record("ar1 estimate", **fields, rss=old["plain_rss"])


def _generalised(old: Node) -> tuple[Node, Node]:
    attained = old["attained"]["fields"]
    null_model = _record("null model", **attained["margin"]["fields"])
    likelihood = _record(
        "likelihood", **_some(attained, "deviance slack log_likelihood iterations"), null_model=null_model
    )
    family = _record("family", **_some(old["family"]["fields"], "name link_name variance_name"))
    estimate = _record("glm estimate", **_some(old, "partial family null_deviance"), likelihood=likelihood)
    return _record("glm", family=family, limits=old["limits"]), estimate


def _robust(old: Node) -> tuple[Node, Node]:
    estimate = _record("rlm estimate", **_some(old, "partial psi"), solution=old["estimate"])
    return _record("rlm", **_some(old, "psi limits")), estimate


def _shrunk(old: Node) -> tuple[Node, Node]:
    method, settings, measures = (
        old["method"],
        dict(old["settings"]["pairs"]),
        dict(old["statistics"]["pairs"]),
    )
    value, l1_ratio = (
        settings.get("penalty", settings.get("ncomp")),
        settings.get("l1_ratio", float(method == "lasso")),
    )
    shrinkage = _record("shrinkage", method=method, values=[value], l1_ratio=l1_ratio)
    counts = _record("counts", nobs=measures.pop("nobs"), n_missing=measures.pop("n_missing"))
    fields = _some(old, "estimates levels rounding") | {
        "measures": {"pairs": list(map(list, measures.items()))}
    }
    return _record("shrink", shrinkage=shrinkage), _record("shrunk estimate", **fields, counts=counts)


def _by_group(old: Node) -> tuple[Node, Node]:
    keys = old["grouping"]
    return _record("lm_by", keys=keys), _record("group estimates", keys=keys, summaries=old["summaries"])


_MODELS = {
    "linear model": _linear,
    "refined model": _refined,
    "absorbed model": _absorbed,
    "autoregressive model": _autoregressive,
    "generalised linear model": _generalised,
    "robust model": _robust,
    "shrunk model": _shrunk,
    "models by group": _by_group,
}


def _rows(provenance: Node) -> Node:
    old = provenance["fields"]
    if provenance["record"] == "provenance without rows":
        return _record(
            "row set", **_rows(old["whole"])["fields"], excluded=old["exclusion"]["fields"]["rows"]
        )
    parts = list(map(_rows, old.get("parts", [])))
    return _record("row set", **_some(old, "name description run"), parts=parts, claims=old.get("claims", []))


def _errors(stored: Node | None) -> Node:
    """Format 1 has the kind of a stored covariance only in words."""
    if stored is None:
        return _record("errors")
    covariance = stored["fields"]["covariance"]
    words = covariance["fields"]["kind"]
    if clustered := re.fullmatch(
        r"(?s)clustered by (.*?) \([\d,]+\)(?: and (.*) \([\d,]+\))?(, HC0)?", words
    ):
        by = [name for name in clustered.group(1, 2) if name is not None]
        kind = _record("error kind", name="HC0" if clustered[3] else "HC1", cluster_by=by)
    elif lagged := re.match(r"Newey-West with ([\d,]+)", words):
        kind = _record("error kind", name="HAC", lags=int(lagged[1].replace(",", "")))
    else:
        kind = _record("error kind", name=words[-4:-1])  # "heteroskedasticity-consistent (HC1)"
    return _record("errors", kind=kind, covariance=covariance)
