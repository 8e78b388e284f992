"""Opening new data so that its columns mean what they did in a fit."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from bigreg.design.spec import WEIGHTS, Spec
from bigreg.errors import DataError, OptionError
from bigreg.expressions.arrow import Column
from bigreg.expressions.variables import Variable
from bigreg.formula import coded_columns
from bigreg.sources import Source, open_source
from bigreg.sources.columns import kind, zone_words
from bigreg.sources.files.hive import hive_type
from bigreg.sources.files.source import Files, FileSource


def new_rows(
    spec: Spec, data: Any, interval: str | None, also: Sequence[Variable] = ()
) -> tuple[Spec, Source]:
    """What to evaluate on the new rows of `data`, and their source. A prediction interval needs weights."""
    needed = spec.for_new_data([WEIGHTS] if interval == "prediction" else [])
    source = open_like([*needed.variables.values(), *also], data)
    if needed.weighted and (lacking := set(spec.variables[WEIGHTS].columns) - set(source.column_names())):
        raise DataError(
            "A prediction interval of a weighted fit needs each new row's weight, "
            f"{spec.variables[WEIGHTS].label}, and {source.name} has no column {min(lacking)!r}; add it, or "
            'ask for interval="confidence".'
        )
    return needed, source


def open_like(variables: Iterable[Variable], data: Any, fitted: Files | None = None) -> Source:
    """`data`, in which a CSV column is text if it was in the fit, unless `scan` gave it a type.

    Left to a guess, a file that has only the levels "01" or "F" would hold 1 or FALSE instead. Numbers,
    dates and missing values are spelt as in the fit's files, unless the new ones show otherwise.
    A `key=value` folder at or above `data` is a column if it is needed, or the `fitted` files had it.
    """
    source, variables = open_source(data), list(variables)
    if isinstance(source, FileSource):
        source = _with_folders([name for variable in variables for name in variable.columns], source, fitted)
        source = _with_text(variables, _with_spellings(variables, source))
    source.expect_codes(coded_columns(variable.expression for variable in variables))
    check_zones(variables, source)
    return source


def _with_folders(needed: Sequence[str], source: FileSource, fitted: Files | None) -> FileSource:
    files, known = source.describe(), fitted.hive_keys if fitted else ()
    above = source.members[0].hive_values().keys() & {*needed, *known}
    if not above or not (keys := sorted(above - set(source.column_names()))):
        return source
    earlier = [file.hive_values() for file in fitted.members()] if fitted else []
    # After month=09, month=10 is a label too.
    labels = (k for k in keys if k in known and kind(hive_type({v.get(k) for v in earlier}, None)) == "text")
    options = replace(
        files.options, types=tuple((dict.fromkeys(labels, "text") | dict(files.options.types)).items())
    )
    return FileSource(replace(files, hive_keys=(*files.hive_keys, *keys), options=options))


def _with_spellings(variables: Iterable[Variable], source: FileSource) -> FileSource:
    spellings = {c.name: c.spelling for variable in variables for c in variable.inputs if c.spelling}
    if not spellings:
        return source
    from bigreg.sources.delimited.guess import like_fit

    files = source.describe()
    return FileSource(replace(files, options=like_fit(files.options, spellings)))


def _with_text(variables: Iterable[Variable], source: FileSource) -> FileSource:
    files = source.describe()
    untyped = set(source.column_names()) - dict(files.options.types).keys()
    columns = (column for variable in variables for column in variable.inputs)
    names = sorted({column.name for column in columns if _is_text(column)} & untyped)
    for field in source.schema(names):
        if kind(field.type) in ("text", "empty"):
            continue
        options = replace(files.options, types=(*files.options.types, (field.name, "text")))
        retyped = FileSource(changed := replace(files, options=options))
        if _reads_text(retyped, field.name):
            source, files = retyped, changed
    return source


def check_zones(variables: Iterable[Variable], source: Source) -> None:
    """Refuse instants where the fit had times on a clock, and the reverse. Instants convert to its zone."""
    present = set(source.column_names())  # Format 1 has no zone for CSV times, even for those with offsets.
    timed = {
        c.name: c
        for v in variables
        for c in v.inputs
        if c.kind in ("date", "time") and c.name in present and (c.zone or c.canonical)
    }
    for field in source.schema(list(timed)) if timed else ():
        zone, fitted = field.type.tz if kind(field.type) == "timestamp" else None, timed[field.name].zone
        if kind(field.type) in ("date", "timestamp") and bool(zone) != bool(fitted):
            raise DataError(
                f"Column {field.name!r} has {zone_words(zone)} in {source.name}, but had "
                f"{zone_words(fitted)} in the fit; make it alike, as with polars' dt.replace_time_zone."
            )


def _is_text(column: Column) -> bool:
    return column.kind == "text" or any(isinstance(level, str) for level in column.levels)


def _reads_text(source: Source, name: str) -> bool:
    """A format that stores its types keeps them."""
    try:
        return kind(source.schema([name]).field(0).type) == "text"
    except OptionError:
        return False
