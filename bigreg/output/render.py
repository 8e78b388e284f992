"""Results as the command line prints them: text, strict JSON or CSV."""

import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bigreg.errors import check_choice
from bigreg.output.summary import Summary
from bigreg.output.table import Table, plain
from bigreg.sanitize import visible_lines

if TYPE_CHECKING:
    import polars as pl

FORMATS = ("text", "json", "csv")
_QUANTILE_KEYS = ("min", "q1", "median", "q3", "max")


def render(
    result: "Table | Summary | pl.DataFrame", format: str = "text", extra: Mapping[str, Any] | None = None
) -> str:
    """`result` in `format`, ending with a line break.

    JSON is one object, which `extra` adds to. CSV of a summary holds its coefficients.
    """
    check_choice("format", format, FORMATS)
    if format == "json":
        return json.dumps(_strict({**document(result), **(extra or {})}), indent=2, allow_nan=False) + "\n"
    if format == "csv":
        return _csv(result.coefficients if isinstance(result, Summary) else result)
    return f"{result if isinstance(result, Table | Summary) else Table(result.to_dict(as_series=False))}\n"


def document(result: "Table | Summary | pl.DataFrame") -> dict[str, Any]:
    """The JSON object of a result, as plain values."""
    if isinstance(result, Table):
        return {"title": result.title.strip(), "rows": result.to_dicts(), "notes": result.notes}
    if not isinstance(result, Summary):
        return {"rows": result.to_dicts()}
    quantiles = result.residual_quantiles
    return {
        "call": result.call,
        "coefficients": result.coefficients.to_dicts(),
        **({"smooths": result.smooths.to_dicts()} if result.smooths else {}),
        "statistics": result.statistics,
        "missing": result.missing,
        "residual_quantiles": None
        if quantiles is None
        else dict(zip(_QUANTILE_KEYS, quantiles, strict=True)),
        "notes": result.notes,
    }


def _csv(result: "Table | pl.DataFrame") -> str:
    from bigreg.output.cells import csv_header, csv_rows

    frame = result.to_polars() if isinstance(result, Table) else result
    return visible_lines((csv_header(frame.columns) + csv_rows(frame)).decode())


def _strict(value: Any) -> Any:
    """`value` in JSON's own types: null for NaN and infinities, and text for such things as dates."""
    if isinstance(value, Table):
        return _strict(value.to_dicts())
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_strict(item) for item in value]
    value = plain(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
