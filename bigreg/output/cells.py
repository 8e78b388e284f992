"""Frames made ready for CSV and JSON, in which users' text stays text."""

import io

import polars as pl

from bigreg.errors import DataError
from bigreg.sanitize import spreadsheet_safe

_SUSPECT = r"""(^|[,;\t\r\n])[\s"]*[=+\-@]"""  # A quick sieve for `spreadsheet_safe`.
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)


def csv_header(names: list[str], separator: str = ",") -> bytes:
    """The first line of a CSV file. It is written as a row, since two names may be neutralised into one."""
    return csv_rows(pl.DataFrame([names], orient="row"), separator)


def csv_rows(frame: pl.DataFrame, separator: str = ",") -> bytes:
    """The rows as CSV. Text that a spreadsheet would run gains an apostrophe."""
    buffer = io.BytesIO()
    columns = {column.name: _csv_column(column, separator) for column in frame}
    pl.DataFrame(columns).write_csv(buffer, include_header=False, separator=separator)
    return buffer.getvalue()


def json_rows(frame: pl.DataFrame) -> bytes:
    """The rows as JSON objects with commas between them. NaN and infinities become null."""
    for column in frame:
        if _holds_bytes(column.dtype):
            raise _unwritable(column, "JSON")
    return frame.write_ndjson().encode().rstrip(b"\n").replace(b"\n", b",\n")


def _csv_column(column: pl.Series, separator: str) -> pl.Series:
    if column.dtype == pl.List(pl.String):
        column = column.list.join(", ")
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        raise _unwritable(column, "CSV")
    if column.dtype not in _TEXT_TYPES:
        return column
    text = column.cast(pl.String)
    suspects = text.filter(text.str.contains(_SUSPECT)).unique().to_list()
    changed = {cell: safe for cell in suspects if (safe := spreadsheet_safe(cell, separator)) != cell}
    return text.replace(changed) if changed else text


def _holds_bytes(dtype: object) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_holds_bytes(field.dtype) for field in dtype.fields)
    return _holds_bytes(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype == pl.Binary


def _unwritable(column: pl.Series, kind: str) -> DataError:
    return DataError(
        f"Column {column.name!r} holds {column.dtype} values, which {kind} cannot; "
        "leave it out or write Parquet."
    )
