"""Noticing codes that differ as text and would be equal as numbers, such as 073 and 0073.

A block of a file is judged together with some cells of the sample, which travel in its column's field.
"""

import json

import polars as pl
import pyarrow as pa

_MOST_FRACTIONS = 1000
_PADDED = "^0[0-9]+$"


def with_sampled_codes(field: pa.Field, sample: pl.Series) -> pa.Field:
    """A field of numbers with the cells that show how its codes are written. None of `sample` is missing."""
    cells = sample.unique(maintain_order=True)
    whole = cells.filter(cells.str.contains("^[0-9]+$"))
    shortest = whole.gather(whole.str.len_bytes().arg_sort().head(1))
    fractions = cells.filter(cells.str.contains("[.,]")).head(_MOST_FRACTIONS)
    chosen = [*shortest, *whole.filter(whole.str.contains(_PADDED)).head(1), *fractions]
    chosen += _uneven_padding(cells) or equal_fractions(cells) or ()
    return field.with_metadata({**field.metadata, b"codes": json.dumps(chosen)})


def sampled_codes(field: pa.Field) -> pl.Series | None:
    """The sampled cells that a field carries, if it holds codes."""
    found = (field.metadata or {}).get(b"codes")
    return None if found is None else pl.Series(json.loads(found), dtype=pl.String)


def confusion(cells: pl.Series, numbers: pa.Array, known: pl.Series) -> str | None:
    """Why `numbers` may not tell apart the codes in `cells` and those that are `known`, if they may not."""
    values = pl.Series(numbers)
    if is_inexact(values):
        return f"codes such as {cells[values.abs().arg_max() or 0]!r}, which are too long for numbers"
    cells = cells.filter(values.is_not_null()) if numbers.null_count else cells
    if len(cells) and (values == values.floor()).all():  # Then only padded cells and the shortest tell.
        shortest = cells.slice(cells.str.len_bytes().arg_min() or 0, 1)
        cells = pl.concat([shortest, cells.filter(cells < "1")])
    distinct = pl.concat([known, cells.unique().str.strip_chars()])
    if pair := _uneven_padding(distinct):
        return f"codes such as {pair[0]!r} and {pair[1]!r}, whose leading zeros numbers would lose"
    if pair := equal_fractions(distinct):
        return f"the codes {pair[0]!r} and {pair[1]!r}, which are the same number"
    return None


def is_inexact(values: pl.Series) -> bool:
    """Whether some floats are so large that neighbouring whole numbers round to them."""
    low, high = values.min(), values.max()
    return isinstance(low, float) and isinstance(high, float) and 2**53 <= max(high, -low) < float("inf")


def _uneven_padding(cells: pl.Series) -> tuple[str, str] | None:
    """Two cells which show that leading zeros do not just fill all numbers to one width."""
    is_padded = cells.str.contains(_PADDED)
    if not is_padded.any():
        return None
    first = cells.filter(is_padded).sort()[0]
    sizes = cells.str.len_bytes()
    odd = cells.filter(
        (is_padded & (sizes != len(first))) | (cells.str.contains("^[0-9]+$") & (sizes < len(first)))
    )
    return (first, odd.sort()[0]) if len(odd) else None


def equal_fractions(cells: pl.Series) -> tuple[str, str] | None:
    """Two cells that differ only in the zeros after a fraction, such as 1.1 and 1.10."""
    padded = cells.filter(cells.str.ends_with("0"))
    padded = padded.filter(padded.str.contains("[.,][0-9]*[1-9]0+$")).unique()
    if padded.is_empty():
        return None
    bare = cells.filter(cells.is_in(padded.str.strip_chars_end("0").implode())).unique()
    found = pl.concat([bare, padded])
    twins = found.filter(found.str.strip_chars_end("0").is_duplicated()).sort()
    if twins.is_empty():
        return None
    first, second = twins.filter(twins.str.strip_chars_end("0") == twins[0].rstrip("0")).head(2)
    return first, second
