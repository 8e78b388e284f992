"""From the text of cells to numbers, booleans, dates and levels."""

import dataclasses
import json
import re
from dataclasses import dataclass
from functools import lru_cache

import polars as pl
import pyarrow as pa

from bigreg.sources.columns import is_verbatim, kind
from bigreg.sources.delimited.codes import is_inexact

_NOT_A_VALUE = r"(?i-u)^(?:|na|n/a|nan|nat|null|none|#n/a|#na|<na>|\\n|n\.a\.|\.|\?)$"
_TRUTH = {**dict.fromkeys(("true", "t"), True), **dict.fromkeys(("false", "f"), False)}
_TOLD_TRUTH = {**dict.fromkeys(("yes", "y", "1"), True), **dict.fromkeys(("no", "n", "0"), False)}
# Whole numbers that float64 holds exactly. They are read as floats, for a fraction may come on any line.
SHORT_INTEGER = pa.int32()
SPACES = " \u00a0\u202f"
UNITS = "$€£¥₹%"
ANSWERS = "[12]?[0-9](?:,(?:[1-9]|[12][0-9]))+"  # As to a question that allows several.
CLOCK = r"[ T][0-9]{1,2}:[0-9]{2}.*"
ZONE = r":[0-9]{2}(\.[0-9]+)? ?(Z|UTC|GMT|[-+][0-9]{2}(:?[0-9]{2})?)$"
_CLOCKS = ("%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%H:%M", "%H:%M%#z", "%I:%M:%S%.f %p", "%I:%M %p")
_DAY, _YEAR, _MONTH = "[0-9]{1,2}", "[0-9]{4}", "[A-Za-z]{3,9}"
_PARTS = {"%d": _DAY, "%m": _DAY, "%Y": _YEAR, "%y": "[0-9]{2}", "%B": _MONTH, ".": r"\."}
DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *(
        "%d/%m/%y",
        "%m/%d/%y",
        "%d.%m.%y",
        "%d-%B-%Y",
        "%d-%B-%y",
        "%d %B %Y",
        "%d%B%Y",
        "%B %d, %Y",
        "%B %d %Y",
    ),
)


@dataclass(frozen=True)
class Spelling:
    """How a column's values are written. It travels in the metadata of the column's field."""

    decimal: str = "."
    thousands: str = ""
    date_format: str = DATE_FORMATS[0]
    ambiguous: bool = False  # The file does not show whether day or month comes first, or what 1.234 means.
    told: str = ""  # The type, if the user gave it.
    either: bool = False  # No fraction was seen, so one that is plain may have either decimal mark.
    sep: str = ""  # Of the files that the marks were judged from; other files have their own.
    na: list[str] | None = None  # The user's marks of a missing value, for new rows to inherit.

    @classmethod
    def of(cls, field: pa.Field) -> "Spelling":
        return cls.parse((field.metadata or {}).get(b"spelling", "{}"))

    @staticmethod
    @lru_cache(256)
    def parse(text: str | bytes) -> "Spelling":
        return Spelling(**json.loads(text))

    def field(self, name: str, dtype: pa.DataType) -> pa.Field:
        given = {
            key: value for key, value in dataclasses.asdict(self).items() if value != getattr(Spelling, key)
        }
        return pa.field(name, dtype, metadata={"spelling": json.dumps(given)})

    def applied(self, field: pa.Field) -> pa.Field:
        """`field` with this spelling in place of its own."""
        return field.with_metadata({**(field.metadata or {}), **self.field(field.name, field.type).metadata})


class BadCell(Exception):
    """A cell is not of its column's type. Its value is None if it is not even text."""

    def __init__(self, row: int, value: str | None) -> None:
        self.row, self.value = row, value


def cell_texts(raw: pa.Array, quote: str, strict: bool = False) -> pl.Series:
    """Raw cells as text, unquoted. Bytes that are not UTF-8 are replaced, or if `strict` raise BadCell."""
    try:
        texts = pl.Series(raw.cast(pa.large_string()))
    except pa.ArrowInvalid:
        found = raw.to_pylist()
        texts = pl.Series([cell.decode(errors="replace") for cell in found])
        if strict:
            raise BadCell(
                next(i for i, text in enumerate(texts) if text.encode() != found[i]), None
            ) from None
    return _unquote(texts, quote)


def _unquote(cells: pl.Series, quote: str) -> pl.Series:
    """Cells without the quotes around them. Quotes that do not enclose a whole cell are text."""
    if not quote:
        return cells
    quoted = cells.str.contains(f"^[ \t]*{quote}(?:[^{quote}]|{quote}{quote})*{quote}[ \t]*$")
    if not quoted.any():
        return cells
    inner = cells.str.strip_chars().str.strip_prefix(quote).str.strip_suffix(quote)
    return inner.str.replace_all(2 * quote, quote, literal=True).zip_with(quoted, cells)


def _text_marks(na: tuple[str, ...] | None) -> list[str]:
    """Text has fewer marks of a missing value than other types, as "None" may be a level."""
    return ["", *(("NA",) if na is None else na)]


def is_missing(na: tuple[str, ...] | None) -> pl.Expr:
    """Which cells of a frame's first column, without padding, are missing unless the column is text."""
    cells = pl.first().fill_null("")
    usual = cells.str.contains(_NOT_A_VALUE)
    return usual | cells.is_in(na) if na else usual


def convert(cells: pl.Series, field: pa.Field, na: tuple[str, ...] | None) -> pa.Array:
    """Unquoted cells as the field's type. Raises BadCell for the first that is not."""
    what, spelling = kind(field.type), Spelling.of(field)
    if what == "empty":
        return pa.nulls(len(cells))
    if what == "text":
        if is_verbatim(field):
            return cells.set(cells.str.strip_chars().is_in(_text_marks(na)), None).to_arrow()
        return _levels(cells, na)
    if field.type == SHORT_INTEGER and not na:
        integers = cells.cast(pl.Int64, strict=False)
        if integers.null_count() == cells.null_count():
            return integers.to_arrow()
    cells = cells.str.strip_chars()
    if what == "number":
        values = to_numbers(cells, spelling, pl.Int64 if is_long(field) else pl.Float64)
        if outgrows(field, values):
            exact = to_numbers(cells, spelling, pl.Int64)
            values = exact if exact.null_count() == values.null_count() else values
    elif what == "boolean":
        truth = _TRUTH | _TOLD_TRUTH if spelling.told else _TRUTH
        values = cells.str.to_lowercase().replace_strict(truth, default=None, return_dtype=pl.Boolean)
    else:
        values = to_dates(cells, spelling, timed=what == "timestamp")
        if what == "timestamp":  # Instants and times on a clock do not mix.
            values = values.set(cells.str.contains(ZONE).fill_null(False) != bool(field.type.tz), None)
    if values.has_nulls():
        rows = values.is_null().arg_true()
        if len(bad := rows.filter(cells.gather(rows).to_frame().select(~is_missing(na)).to_series())):
            raise BadCell(bad[0], cells[bad[0]])
    if na:
        values = (
            without_marks(values, spelling, na) if what == "number" else values.set(cells.is_in(na), None)
        )
    array = values.to_arrow()
    return array if what == "number" and not is_verbatim(field) else array.cast(field.type)


def is_long(field: pa.Field) -> bool:
    """Whether a column is read as integers. Others that seem whole may yet hold a fraction."""
    return field.type == pa.int64()


def outgrows(field: pa.Field, values: pl.Series) -> bool:
    """Whether a column that began with short whole numbers has reached some that floats would round."""
    return field.type == SHORT_INTEGER and is_inexact(values)


def _levels(cells: pl.Series, na: tuple[str, ...] | None) -> pa.DictionaryArray:
    """Text as a dictionary, whose entries are then the only cells that need tidying."""
    coded = cells.rechunk().to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    found, marks = coded.dictionary.to_pylist(), _text_marks(na)
    levels = [None if (level := cell.rstrip("\0").strip()) in marks else level for cell in found]
    if levels == found:
        return pa.DictionaryArray.from_arrays(
            coded.indices, coded.dictionary.cast(pa.large_string()), safe=False
        )
    return pl.Series(levels, dtype=pl.String).to_arrow().dictionary_encode().take(coded.indices)


def to_numbers(cells: pl.Series, spelling: Spelling, dtype: type[pl.DataType]) -> pl.Series:
    """The numbers in cells without padding; null where there is none."""
    is_plain = spelling.decimal == "." and not spelling.ambiguous
    if is_plain and not (values := cells.cast(dtype, strict=False)).has_nulls():
        return values
    cells = cells.str.replace("\u2212", "-", literal=True)
    if spelling.told:
        cells = without_units(cells)
    if spelling.thousands:
        mark = f"[{SPACES if spelling.thousands == ' ' else spelling.thousands}]"
        grouped = (
            f"^[-+]?[1-9][0-9]{{0,2}}({mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}([{spelling.decimal}][0-9]*)?$"
        )
        cells = cells.str.replace_all(mark, "").zip_with(cells.str.contains(grouped), cells)
    if spelling.decimal == ",":
        cells = cells.str.replace_many([".", ","], ["?", "."])
    elif spelling.either or spelling.ambiguous:
        marks = "[.,]" if spelling.ambiguous else ","
        cells = cells.set(cells.str.contains(f"^[-+]?[1-9][0-9]{{0,2}}{marks}[0-9]{{3}}$"), None)
        cells = cells.str.replace(",", ".", literal=True) if spelling.either else cells
    return cells.cast(dtype, strict=False)


def without_units(cells: pl.Series) -> pl.Series:
    """Cells without currency and percent signs, and with a minus for an accountant's parentheses."""
    cells = cells.str.replace(rf"^[{UNITS}]? *\( *([^-+]+?) *\)[ {UNITS}]*$", "-${1}")
    return cells.str.replace(f"^([-+]?)[{UNITS}] *", "${1}").str.strip_chars_end(UNITS).str.strip_chars()


def without_marks(values: pl.Series, spelling: Spelling, na: tuple[str, ...] | None) -> pl.Series:
    """Numbers, less those such as -999 that were named as marks of a missing value."""
    if not na:
        return values
    marks = to_numbers(pl.Series(na), spelling, type(values.dtype)).drop_nulls()
    return values.set(values.is_in(marks.implode()), None) if len(marks) else values


def date_shape(date_format: str) -> str:
    """A regular expression for one of `DATE_FORMATS`, which on its own would read the year 24 as 24 AD."""
    return re.sub(r"%.|\.", lambda part: _PARTS[part[0]], date_format)


def to_dates(cells: pl.Series, spelling: Spelling, timed: bool) -> pl.Series:
    """The dates or timestamps in cells without padding; null where there is none. Offsets give UTC."""
    day, dtype = spelling.date_format, pl.Datetime("us") if timed else pl.Date()
    values = pl.Series(dtype=dtype).clear(len(cells))
    if spelling.ambiguous:
        return values
    formats = [day]
    if "%f" in day:  # In Python it is a fraction of a second, and in polars a count of nanoseconds.
        formats = [day.replace(".%f", "%.f").replace("%f", f"%{digits}f") for digits in (6, 3, 9)]
    if day in DATE_FORMATS:
        cells = cells.set(~cells.str.contains(f"^{date_shape(day)}({CLOCK})?$"), None)
        if timed:
            cells = cells.str.replace(r"([0-9])T", "${1} ").str.replace(r" ?(Z|UTC|GMT)$", "")
            formats = [*(f"{day} {clock}" for clock in _CLOCKS), day]
    for pattern in formats:
        if values.null_count() == cells.null_count():
            break
        parsed = cells.str.strptime(dtype, pattern, strict=False)
        values = values.fill_null(parsed.dt.replace_time_zone(None) if timed else parsed)
    return values
