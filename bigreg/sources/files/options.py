"""The options that override the guesses about how files are read."""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from bigreg import storage
from bigreg.errors import OptionError, check_choice

FORMATS = ("csv", "parquet", "arrow")
TYPES = {
    "number": pa.float64(),
    "integer": pa.int64(),
    "text": pa.string(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}
_TYPE_SYNONYMS = {
    **dict.fromkeys(("float", "float32", "float64", "double", "numeric"), "number"),
    **dict.fromkeys(("int", "int32", "int64"), "integer"),
    **dict.fromkeys(("str", "string", "character", "factor", "category", "categorical"), "text"),
    **dict.fromkeys(("bool", "logical"), "boolean"),
    "datetime": "timestamp",
}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `scan`. None leaves a matter to be guessed."""

    format: str | None = None
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    quote: str = '"'
    encoding: str = "utf-8"
    skip: int | None = None
    header: bool | None = None
    na: tuple[str, ...] | None = None
    types: tuple[tuple[str, str], ...] = ()
    date_format: str | None = None
    escape: str | None = None
    skip_after_header: int = 0
    skip_footer: int | None = None
    fitted: tuple[tuple[str, str], ...] = ()  # For new rows: each column's spelling in the fit's files.
    codes: frozenset[str] = storage.unsaved(frozenset())  # The columns whose distinct values must stay so.

    def __post_init__(self) -> None:
        check_choice("format", self.format, (*FORMATS, None))
        check_choice("decimal", self.decimal, (".", ",", None))
        check_choice("thousands", self.thousands, (",", ".", " ", "'", "", None))
        check_choice("quote", self.quote, ('"', "'", ""))
        check_choice("escape", self.escape, ("\\", self.quote, None))
        check_choice("header", self.header, (True, False, None))
        for _, name in self.types:
            check_choice("A column's type", name, TYPES)
        sep = self.sep
        if sep is not None and not (isinstance(sep, str) and len(sep.encode()) == 1 and sep not in "\r\n\"'"):
            raise OptionError(f"sep must be one ASCII character, such as ';' or 'tab', not {sep!r}.")
        if self.decimal is not None and self.decimal == self.thousands:
            raise OptionError(f"decimal and thousands are both {self.decimal!r}; they must differ.")
        for name, count, where in (
            ("skip", self.skip, "above the header"),
            ("skip_after_header", self.skip_after_header, "between the header and the rows"),
            ("skip_footer", self.skip_footer, "below the table"),
        ):
            if count is not None and not (isinstance(count, int) and count >= 0):
                raise OptionError(f"{name} must be the number of lines {where}, not {count!r}.")
        if self.date_format is not None and "%" not in str(self.date_format):
            raise OptionError(f"date_format must be a pattern such as '%d/%m/%Y', not {self.date_format!r}.")


def separator(sep: str | None) -> str | None:
    """A separator given as itself or by name."""
    return _SEPARATOR_NAMES.get(sep, sep) if isinstance(sep, str) else sep


def encoding_name(encoding: str | None) -> str:
    """Python's own name for a text encoding."""
    try:
        "".encode(encoding or "utf-8")
        return codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
    except (LookupError, TypeError, ValueError) as error:
        raise OptionError(
            f"encoding must name a text encoding, such as 'cp1252', not {encoding!r}."
        ) from error


def missing_marks(na: str | float | Iterable[str | float] | None) -> tuple[str, ...] | None:
    """One mark for a missing value, or several, as text."""
    if na is None:
        return None
    return tuple(map(str, na)) if isinstance(na, Iterable) and not isinstance(na, str) else (str(na),)


def column_types(types: Mapping[str, object] | None) -> tuple[tuple[str, str], ...]:
    """Types given by our names, R's, Python's or polars'."""
    if types is None:
        return ()
    if not isinstance(types, Mapping):
        raise OptionError(f"types must map columns to types, such as {{'zip': 'text'}}, not {types!r}.")
    names = {str(column): str(getattr(given, "__name__", given)).lower() for column, given in types.items()}
    return tuple(sorted((column, _TYPE_SYNONYMS.get(name, name)) for column, name in names.items()))
