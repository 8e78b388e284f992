"""From whatever a user calls data to a source."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from bigreg.errors import DataError, OptionError
from bigreg.sanitize import public_url
from bigreg.sources.base import Source
from bigreg.sources.chain import Chain, concat
from bigreg.sources.columns import from_python
from bigreg.sources.dask_frames import DaskSource
from bigreg.sources.files import options
from bigreg.sources.files.identity import refuse_repeats
from bigreg.sources.files.listing import expand
from bigreg.sources.files.names import natural_order
from bigreg.sources.files.source import Files, FileSource
from bigreg.sources.files.twins import refuse_twins
from bigreg.sources.frames import FrameSource, is_frame, is_instance
from bigreg.sources.hashing import row_uniforms
from bigreg.sources.numbering import NumberedSource, Share, numbered
from bigreg.sources.streams import (
    DatasetFrames,
    Frames,
    QueryFrames,
    StreamSource,
    arrow_frames,
    called_frames,
)
from bigreg.storage import PathLike


def scan(
    paths: PathLike | Iterable[PathLike],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    quote: str = '"',
    escape: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    skip_after_header: int = 0,
    skip_footer: int | None = None,
    header: bool | None = None,
    na: str | float | Iterable[str | float] | None = None,
    types: Mapping[str, object] | None = None,
    date_format: str | None = None,
    format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Files, folders, globs, URLs or Delta tables as data, with any guess about them overridden.

    Args:
        sep: The character between the cells of CSV.
        decimal: The decimal mark, "." or ",".
        thousands: The mark between groups of digits, or "" for none.
        quote: The quotation mark, or "" if there is no quoting.
        escape: A backslash, if that marks a quote inside a cell, as Spark writes. By default it is doubled.
        encoding: The text encoding, if it is not UTF-8.
        skip: The number of lines above the header.
        skip_after_header: The number of lines between the header and the rows, such as units.
        skip_footer: The number of lines below the table, up to the last that is not blank.
        header: False if there is no header; the columns are then V1, V2 and so on, as in R.
        na: The marks of a missing value in any column, in place of the usual ones. Empty cells always are.
        types: For some columns, "number", "integer", "text", "boolean", "date" or "timestamp".
        date_format: How dates and timestamps are written, such as "%d/%m/%Y".
        format: "csv", "parquet" or "arrow", if neither the first bytes nor the name should decide.
        storage_options: Credentials and endpoint for an object store. Credentials are never saved.
    """
    chosen = options.ReadOptions(
        format=format,
        sep=options.separator(sep),
        decimal=decimal,
        thousands=thousands,
        quote=quote,
        encoding=options.encoding_name(encoding),
        escape=escape,
        skip=skip,
        skip_after_header=skip_after_header or 0,
        skip_footer=skip_footer,
        header=header,
        na=options.missing_marks(na),
        types=options.column_types(types),
        date_format=date_format,
    )
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise OptionError("storage_options must be a dict, such as {'key': ..., 'secret': ...}.")
    given = [paths] if _is_path(paths) or is_frame(paths) or not isinstance(paths, Iterable) else list(paths)
    if not given or not all(map(_is_path, given)):
        raise DataError("There are no files to read; name a path, a folder, a glob, a URL or a list of them.")
    locations = [os.fsdecode(path) for path in given]  # type: ignore[arg-type]
    files, hive_keys = expand(locations, storage_options)
    name = public_url(locations[0]) + (f" and {len(locations) - 1:,} more" if len(locations) > 1 else "")
    where = next((file.store.public_options() for file in files if file.store.scheme), {})
    refuse_twins(files, lambda file: FileSource(Files.of(file.path, [file], (), chosen, where)))
    return FileSource(Files.of(name, files, hive_keys, chosen, where))


def open_source(data: Any) -> Source:
    """The source for anything that may be given as `data`, or for the value of `Source.describe`."""
    match data:
        case Source():
            return data.reopened()
        case Files():
            return FileSource(data)
        case Chain():
            return concat([open_source(part) for part in data.parts])
        case Share():
            source = numbered(open_source(data.source), checked=not data.by)
            return source.share(data.low, data.high, data.seed, data.by)
        case Mapping():
            return FrameSource(table_of(data))
    if _is_path(data):
        return scan(data)
    if is_frame(data):
        return FrameSource(data)
    if is_instance(data, "polars", "LazyFrame"):
        return StreamSource(QueryFrames(data))
    if is_instance(data, "dask.dataframe", "DataFrame"):
        return DaskSource(data)
    if is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series"):
        return open_source(list(data))
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        return StreamSource(DatasetFrames(data))
    if hasattr(data, "__arrow_c_stream__"):
        return StreamSource(arrow_frames(data))
    if isinstance(data, Iterable) and not (isinstance(data, np.ndarray) and data.dtype.kind not in "OU"):
        return _open_many(data)
    if callable(data):
        return StreamSource(called_frames(data))
    raise DataError(
        f"Data of type {type(data).__name__} cannot be read; pass a path, a glob, a list of them, a polars, "
        "pandas, Arrow or dask frame, an iterable of frames, or a function that returns one."
    )


def split(
    data: Any, fraction: float = 0.8, *, seed: int = 0, by: str | Sequence[str] | None = None
) -> tuple[Source, Source]:
    """A training source with about `fraction` of the rows, and a test source with the rest. Copies nothing.

    A row's side follows from the seed and its number in the whole data, whatever the format or the files.
    With `by`, it follows from the seed and the values of those columns: groups stay together, `fraction` is
    their share, and the rows may come in any order.
    """
    if not (isinstance(fraction, numbers.Real) and 0 < float(fraction) < 1):
        raise OptionError(f"fraction must be between 0 and 1, such as 0.8, not {fraction!r}.")
    row_uniforms(np.arange(0), seed)  # Refuses a bad seed now rather than at the first pass.
    keys = tuple(by) if isinstance(by, list | tuple) else () if by is None else (by,)
    if by is not None and not (keys and all(isinstance(key, str) for key in keys)):
        raise OptionError(f"by must be the name of a column, or a list of them, not {by!r}.")
    source = numbered(open_source(data), checked=not keys)
    if source.one_shot:
        raise DataError(
            f"The rows of {source.name} can be read only once, and a split reads them for each side; save "
            "them to Parquet files first."
        )
    if keys:
        source.schema(keys)  # Refuses an unknown column.
    bound = float(fraction)
    return source.share(0.0, bound, int(seed), keys), source.share(bound, 1.0, int(seed), keys)


def _is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _open_many(items: Iterable[Any]) -> Source:
    if isinstance(items, list | tuple) and items and not all(map(is_frame, items)):
        return scan(items) if all(map(_is_path, items)) else _open_mixed(items)
    if hasattr(items, "read") and hasattr(items, "seek"):
        raise DataError("An open file cannot be shared between tasks; pass its path instead.")
    stored = isinstance(items, list | tuple)
    frames = Frames(
        lambda: iter(items), "the frames", isinstance(items, Iterator), has_schema=False, stored=stored
    )
    if stored:
        return StreamSource(frames) if items else concat([])
    # Only the first item tells frames from paths, which Path.glob yields in no particular order.
    rest = iter(items)
    first: Any = next(rest, None)
    if _is_path(first):
        return scan(sorted([first, *rest], key=lambda path: natural_order(str(path))))
    return StreamSource(frames.begun([] if first is None else [first], rest))


def _open_mixed(items: Iterable[Any]) -> Source:
    if all(map(is_record, items)):
        names = dict.fromkeys(name for item in items for name in item)
        return FrameSource(table_of({name: [item.get(name) for item in items] for name in names}))
    if any(isinstance(item, Mapping | list | tuple | numbers.Number) for item in items):
        raise DataError("A list of rows or values is not data; give a dict for each row, or make a frame.")
    parts = [open_source(item) for item in items]
    # The two sides of a split share their files.
    refuse_repeats([path for part in parts if not isinstance(part, NumberedSource) for path in part.files()])
    return concat(parts)


def is_record(data: object) -> bool:
    """Whether it is a dict of single values."""
    return isinstance(data, Mapping) and not any(map(_is_column, data.values()))


def _is_column(value: object) -> bool:
    return not isinstance(value, (float, int, str, bytes)) and isinstance(value, Iterable)


def table_of(columns: Mapping[Any, Any]) -> pa.Table:
    """A single value stands for every row, so a dict of single values is one row."""
    rows = max((len(v) for v in columns.values() if _is_column(v) and isinstance(v, Sized)), default=1)
    columns = {name: values if _is_column(values) else [values] * rows for name, values in columns.items()}
    try:
        lists = {name: from_python(values) for name, values in columns.items() if isinstance(values, list)}
        return pa.table({str(name): lists.get(name, values) for name, values in columns.items()})
    except (pa.ArrowException, TypeError) as error:
        raise DataError(f"The dict is not a table of equally long columns ({error}).") from error
