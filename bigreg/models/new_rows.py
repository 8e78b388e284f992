"""Opening new data so that its columns mean what they did in a fit."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from bigreg.errors import OptionError
from bigreg.expressions.arrow import Column
from bigreg.expressions.variables import Variable
from bigreg.sources import Source, open_source
from bigreg.sources.columns import kind
from bigreg.sources.files import FileSource


def open_like(variables: Iterable[Variable], data: Any) -> Source:
    """`data`, in which a CSV column is text if it was in the fit, unless `scan` gave it a type.

    Left to a guess, a file that has only the levels "01" or "F" would hold 1 or FALSE instead.
    """
    source = open_source(data)
    if not isinstance(source, FileSource):
        return source
    files = source.describe()
    untyped = set(source.column_names()) - dict(files.options.types).keys()
    columns = (column for variable in variables for column in variable.inputs)
    names = sorted({column.name for column in columns if _is_text(column)} & untyped)
    for field in source.schema(names):
        if kind(field.type) in ("text", "empty"):
            continue
        options = replace(files.options, types=(*files.options.types, (field.name, "text")))
        retyped = open_source(changed := replace(files, options=options))
        if _reads_text(retyped, field.name):
            source, files = retyped, changed
    return source


def _is_text(column: Column) -> bool:
    return column.kind == "text" or any(isinstance(level, str) for level in column.levels)


def _reads_text(source: Source, name: str) -> bool:
    """A format that stores its types keeps them."""
    try:
        return kind(source.schema([name]).field(0).type) == "text"
    except OptionError:
        return False
