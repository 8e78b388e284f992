"""The columns that `key=value` folders stand for."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from bigreg.errors import DataError
from bigreg.sources.columns import from_numpy, is_verbatim, text_array
from bigreg.sources.options import TYPES

# Only values that a type would print back unchanged have that type, so 01 stays a label.
_PATTERNS = {
    "integer": r"0|-?[1-9]\d{0,17}",
    "number": r"-?(0|[1-9]\d{0,14})(\.\d{0,14}[1-9]|\.0)?",
    "boolean": r"(?i)true|false",
    "date": r"\d{4}-(0\d|1[012])-[0-3]\d",
}


def hive_type(values: Collection[str | None], given: str | None) -> pa.DataType:
    """The type of a partition key, from all of its values."""
    present = [value for value in values if value is not None]
    fitting = (name for name, pattern in _PATTERNS.items() if all(re.fullmatch(pattern, v) for v in present))
    return TYPES[given or next(fitting, "text")]


def hive_column(value: str | None, field: pa.Field, rows: int, origin: str) -> pa.Array:
    """A folder's value for each of `rows` rows."""
    if value is None:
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
