"""Judging the types of columns, and how their values are written, from a sample of cells."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping

import polars as pl
import pyarrow as pa

from bigreg.errors import OptionError
from bigreg.sources.delimited import cells, codes
from bigreg.sources.delimited.cells import (
    ANSWERS,
    CLOCK,
    DATE_FORMATS,
    SHORT_INTEGER,
    SPACES,
    UNITS,
    BadCell,
    Spelling,
)
from bigreg.sources.files.options import TYPES, ReadOptions

# Whatever is meant as a number, readable or not. Reading then refuses it, where a factor would be silent.
_NUMERIC = (
    rf"^(?:[-+\u2212(]?[{UNITS}]? ?[-+]?[.,]?[0-9]+(?:[.,'{SPACES}][0-9]{{2,3}})*(?:[.,][0-9]*)?"
    rf"(?:[eE][-+]?[0-9]+)? ?[-{UNITS})]?|[-+]?(?i-u:inf|infinity))$"
)
_DATED = r"^[0-9A-Za-z]{1,9}[-/. ]?[0-9A-Za-z]{1,9},?[-/. ]?[0-9]{1,4}(?:" + CLOCK + ")?$"
_MANY_NUMBERS = 10
_LEAD = "[1-9][0-9]{0,2}"
_EXPONENT = "(?:[eE][-+]?[0-9]+)?"


def like_fit(options: ReadOptions, spellings: Mapping[str, str]) -> ReadOptions:
    """The options for new rows, given how the fit's columns were spelt."""
    usual = (Spelling(), Spelling(sep=","))
    found = {name: Spelling.parse(text) for name, text in spellings.items()}
    fitted = tuple(sorted((name, spellings[name]) for name in found if found[name] not in usual))
    marks = next((tuple(spelling.na) for spelling in found.values() if spelling.na is not None), None)
    return dataclasses.replace(options, fitted=fitted, na=marks if options.na is None else options.na)


def fitted_numbers(options: ReadOptions) -> dict[str, Spelling]:
    """The fit's columns of numbers, if its files showed their marks."""
    found = {name: Spelling.parse(text) for name, text in options.fitted}
    return {name: one for name, one in found.items() if one.sep and not (one.either or one.ambiguous)}


def number_spelling(sample: pl.Series, sep: str, options: ReadOptions) -> Spelling:
    """The decimal and thousands marks, from the cells of all columns that can be read in only one way."""
    if options.types or options.fitted:
        sample = cells.without_units(sample)
    marks = f".,'{SPACES}"
    marked = sample.filter(sample.str.contains(f"^[-+]?[0-9]*[{marks}][0-9{marks}]+{_EXPONENT}$")).unique()
    seen = set("".join(marked.to_list()))

    def count(pattern: str) -> int:
        return int(marked.str.contains(f"^[-+]?(?:{pattern})$").sum())

    if listed := "," in seen and _may_be_answers(sample, marked, sep):
        marked = marked.filter(~marked.str.contains(f"^{ANSWERS}$"))
    decimals: Counter[str] = Counter()
    groups: Counter[str] = Counter()
    for mark, other in (pair for pair in (".,", ",.") if pair[0] in seen):
        group = f"(?:[{mark}][0-9]{{3}})"
        decimals[mark] += count(f"[0-9]*[{mark}][0-9]+{_EXPONENT}") - count(_LEAD + group)
        # Three points and no comma may be a network address.
        millions = "{2}" if mark == "." else "{2,}"
        groups[mark] = count(f"{_LEAD}{group}{millions}|{_LEAD}{group}+[{other}][0-9]+")
        decimals[other] += groups[mark]
    for alike in (alike for alike in (SPACES, "'") if seen & set(alike)):
        groups[alike[0]] = count(f"{_LEAD}(?:[{alike}][0-9]{{3}})+(?:[.,][0-9]+)?")
    decimal = options.decimal or {".": ",", ",": "."}.get(options.thousands or "")
    if decimal is None and decimals.total():
        # Between commas, a decimal comma is so rare that "1,2" is more likely a list.
        outvoted = "," in seen and not decimals["."] if sep == "," else decimals[","] > decimals["."]
        decimal = "," if outvoted else "."
    fitted = next(iter(fitted_numbers(options).values()), Spelling())
    if decimal is None and fitted.sep == sep:
        decimal = fitted.decimal
    # Only 1,234 and 1.234 may be left. Semicolons go with decimal commas, so they put the second in doubt.
    in_doubt = listed or fitted.thousands in seen & set(".,")
    if decimal is None and sep == ";" and "," in seen and not in_doubt:
        decimal = ","
    del groups[decimal or "."]
    inherited = fitted.thousands if fitted.decimal == decimal else ""
    likeliest = max(+groups, key=groups.__getitem__, default=inherited)
    thousands = likeliest if options.thousands is None else options.thousands
    if decimal:
        return Spelling(decimal, thousands, sep=sep)
    ambiguous = (sep == ";" or "," in seen or in_doubt) and options.thousands is None
    return Spelling(".", thousands, ambiguous=ambiguous, either=sep != "," and not listed, sep=sep)


def _may_be_answers(sample: pl.Series, marked: pl.Series, sep: str) -> bool:
    """Whether the cells such as 1,2 may list the choices in a survey, and so show nothing about numbers.

    No list names a choice twice. Where commas do not separate cells, decimal commas are usual, so the lists
    must also recur, rise, end in various ways, and hold choices that are given alone too.
    """
    found = marked.filter(marked.str.contains(f"^{ANSWERS}$"))
    lists = [[int(choice) for choice in cell.split(",")] for cell in found]
    if not lists or any(len(set(choices)) < len(choices) for choices in lists):
        return False
    return sep == "," or (
        all(0 < choices[0] < choices[1] for choices in lists)
        and len({choices[-1] for choices in lists}) > 1
        and sample.is_in(found.implode()).sum() >= 2 * len(lists)
        and bool(found.str.split(",").explode().is_in(sample.implode()).all())
    )


def present(sample: pl.Series, options: ReadOptions) -> pl.Series:
    """The cells that are a value whatever their column's type, without padding."""
    return sample.str.strip_chars().to_frame().filter(~cells.is_missing(options.na)).to_series()


def guess_field(
    name: str, values: pl.Series, numbers: Spelling, options: ReadOptions
) -> tuple[pa.Field, bool]:
    """A column's field from some of its present cells, and whether more of them could not change it.

    The majority decides, so that a slip in a column of numbers is an error wherever it is.
    """
    fitted = Spelling.parse(dict(options.fitted).get(name, "{}"))
    told = dict(options.types).get(name, fitted.told if fitted.told in ("number", "boolean") else None)
    if told in ("number", "integer"):
        return dataclasses.replace(numbers, told=told).field(name, TYPES[told]), True
    if told in ("text", "boolean"):
        return Spelling(told=told).field(name, TYPES[told]), True
    if told is None and values.is_empty():
        return Spelling().field(name, pa.null()), False
    # With a date_format, even 20240102 may be a date.
    plain_numbers = not (told or options.date_format) and _is_most(
        values.cast(pl.Float64, strict=False).is_not_null()
    )
    dated = None if plain_numbers else _date_field(name, values, told, options.date_format)
    if fitted.date_format != Spelling.date_format and (dated is None or Spelling.of(dated).ambiguous):
        dated = _date_field(name, values, told, fitted.date_format) or dated
    if dated:
        return dated, not Spelling.of(dated).ambiguous
    if plain_numbers or _is_numeric(values):
        field = numbers.field(name, _number_type(values))
        return codes.with_sampled_codes(field, values) if name in options.codes else field, True
    words = values.str.to_lowercase()
    if _is_most(words.is_in(["true", "false"])):
        return Spelling().field(name, pa.bool_()), True
    if words.is_in(["true", "false", "t", "f"]).all():  # A run of F alone may be followed by M.
        return Spelling().field(name, pa.bool_()), words.n_unique() > 1
    return Spelling().field(name, pa.string()), True


def _is_numeric(values: pl.Series) -> bool:
    """Whether most cells are meant as numbers, or most distinct ones, as beside a frequent "unknown"."""
    numeric = values.str.contains(_NUMERIC)
    if _is_most(numeric):
        return True
    distinct = values.filter(numeric).n_unique()
    return distinct >= _MANY_NUMBERS and distinct >= 0.8 * values.n_unique()


def _is_most(flags: pl.Series) -> bool:
    return 2 * flags.sum() >= len(flags) > 0


def _number_type(values: pl.Series) -> pa.DataType:
    integers = values.cast(pl.Int64, strict=False)
    if integers.has_nulls():
        return pa.float64()
    return SHORT_INTEGER if integers.is_between(-(2**53), 2**53).all() else pa.int64()


def _date_field(name: str, values: pl.Series, told: str | None, given: str | None) -> pa.Field | None:
    clocked = any(part in given for part in ("%H", "%I", "%T", "%R", "%s", "%+")) if given else False
    if not (told or given or _is_most(values.str.contains(_DATED))):
        return None
    timed = told == "timestamp" or clocked or bool(values.str.contains(f"{CLOCK}$").any())
    counts = {}
    distinct = values.unique()
    for pattern in [given] if given and told else [*([given] if given else []), *DATE_FORMATS]:
        try:
            parsed = cells.to_dates(distinct, Spelling(date_format=pattern), timed)
        except pl.exceptions.PolarsError as error:
            raise OptionError(
                f"date_format {pattern!r} is not a pattern such as '%d/%m/%Y %H:%M'."
            ) from error
        counts[pattern] = values.is_in(distinct.filter(parsed.is_not_null()).implode()).sum()
        if (counts[pattern] == len(values) and not pattern.startswith(("%d/", "%d-%m"))) or (
            pattern == given and counts[pattern]
        ):
            break
    best = max(counts, key=counts.__getitem__)
    if not told and 2 * counts[best] < len(values):
        return None
    swapped = best.replace("%d", "\0").replace("%m", "%d").replace("\0", "%m")
    ambiguous = best != given and counts.get(swapped) == counts[best] > 0
    dtype = TYPES["timestamp" if timed and told != "date" else "date"]
    if pa.types.is_timestamp(dtype) and _is_most(values.str.contains(cells.ZONE)):
        dtype = pa.timestamp("us", "UTC")
    return Spelling(date_format=best, ambiguous=ambiguous).field(name, dtype)


def exact_type(column: pl.Series, field: pa.Field, options: ReadOptions) -> pa.DataType:
    """The type that loses nothing of some cells: that of `field` if it can, and else text."""
    values = present(column, options)
    if field.type == pa.string():
        return pa.large_string()
    # A timestamp here has neither a zone nor nanoseconds.
    if pa.types.is_timestamp(field.type) and values.str.contains(r":.*[-+ZUG]|\.[0-9]{7}").any():
        return pa.large_string()
    if values.is_empty():
        return pa.null()
    numeric = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
    if numeric and not Spelling.of(field).told:
        if values.cast(pl.Int64, strict=False).cast(pl.String).equals(values):
            return _number_type(values)
        if values.str.contains(r"^(?:\+|-?0[0-9]|-?[0-9]{16})|[1-9][0-9]{19}").any():
            return pa.large_string()
        known = codes.sampled_codes(field)
        if known is not None and codes.equal_fractions(pl.concat([known, values])):
            return pa.large_string()
        field = field.with_type(pa.float64())
    try:
        cells.convert(values, field, options.na)
    except BadCell:
        return pa.large_string()
    return field.type


def common_type(dtypes: Collection[pa.DataType]) -> pa.DataType:
    """The type that holds all of some exact types."""
    kinds = set(dtypes) - {pa.null()}
    if SHORT_INTEGER in kinds:
        kinds = (
            kinds - {SHORT_INTEGER}
            if kinds & {pa.int64(), pa.float64()}
            else kinds - {SHORT_INTEGER} | {pa.int64()}
        )
    return kinds.pop() if len(kinds) == 1 else pa.large_string()
