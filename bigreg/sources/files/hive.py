"""The columns that `key=value` folders stand for."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from bigreg.arrays import from_numpy, text_array
from bigreg.errors import DataError
from bigreg.sources.columns import is_verbatim, kind
from bigreg.sources.files.options import TYPES

# Only values that some writer prints for a type have that type, so 01 and 1.10 stay labels.
_PATTERNS = {
    "integer": r"0|-?[1-9]\d{0,17}",
    "number": r"-?((0|[1-9]\d{0,14})(\.\d{0,20}[1-9]|\.0)?|[1-9](\.\d+)?[eE][-+]?\d{1,3}|[iI]nf(inity)?)",
    "boolean": r"(?i)true|false",
    "date": r"\d{4}-(0\d|1[012])-[0-3]\d",
}
# How writers spell a missing value. Among text, these are labels.
_MISSING = {"nan", "NaN", "NaT", "NA", "<NA>", "None", "null", "NULL"}


def hive_type(values: Collection[str | None], given: str | None) -> pa.DataType:
    """The type of a partition key, from all of its values."""
    labels = [value for value in values if value is not None]
    present = [value for value in labels if value not in _MISSING] or labels
    fitting = (name for name, pattern in _PATTERNS.items() if all(re.fullmatch(pattern, v) for v in present))
    return TYPES[given or next(fitting, "text")]


def hive_column(value: str | None, field: pa.Field, rows: int, origin: str) -> pa.Array:
    """A folder's value for each of `rows` rows."""
    if value is None or (value in _MISSING and kind(field.type) != "text"):
        return pa.nulls(rows, field.type)
    codes = from_numpy(np.zeros(rows, np.int32))
    if field.type == pa.string() and not is_verbatim(field):
        return pa.DictionaryArray.from_arrays(codes, text_array(value), safe=False)
    try:
        return text_array(value).cast(field.type).take(codes)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"The folder {field.name}={value} above {origin} is not of type {field.type}; "
            f"give types={{{field.name!r}: 'text'}}."
        ) from error
