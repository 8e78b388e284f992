"""The rows that stand out by some measure, with their places in the data."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from bigreg.inference.fit import Columns
from bigreg.model.estimate import Estimate
from bigreg.scoring.measures import Measure, Question
from bigreg.scoring.scorer import Scored
from bigreg.sources.base import Source
from bigreg.sources.numbering import NumberedSource


@dataclass(frozen=True, eq=False)
class _Found:
    """The top rows of a stretch of the data, whose places are counted from its start."""

    sizes: np.ndarray
    columns: (
        Columns  # `file`, `row`, `row_number`, `given` (the batch's number for it, or -1), and the values.
    )
    length: int
    files: tuple[str, str]  # Its first and its last.
    trailing: int  # Its rows in the last.


@dataclass(frozen=True, eq=False)
class Top(Measure):
    """The `count` rows of the largest `size`, the earlier first among equals, with their `values`.

    Places are settled as stretches merge, so no pass need count the rows first.
    """

    count: int
    size: Callable[[Scored], np.ndarray]
    values: Callable[[Scored, np.ndarray], Columns]

    by_file = True

    def of(self, scored: Scored) -> _Found:
        batch, index, sizes = scored.batch, scored.rows.index, self.size(scored)
        chosen = largest(sizes, self.count)
        places = chosen if index is None else index[chosen]
        columns: dict[str, Any] = {
            "file": np.full(len(chosen), batch.origin),
            "row": places + 1,
            "row_number": places,
            "given": np.full(len(chosen), -1) if batch.row_numbers is None else batch.row_numbers[places],
            "given_row": np.full(len(chosen), -1) if batch.file_rows is None else batch.file_rows[places],
        }
        columns |= self.values(scored, chosen)
        length = batch.table.num_rows
        return _Found(sizes[chosen], columns, length, (batch.origin,) * 2, length)

    def joined(self, left: _Found, right: _Found) -> _Found:
        carried = left.trailing if left.files[1] == right.files[0] else 0
        row, number = right.columns["row"], right.columns["row_number"]
        later = right.columns | {
            "row": row + carried * (row == number + 1),
            "row_number": number + left.length,
        }
        sizes = np.concatenate([left.sizes, right.sizes])
        chosen = largest(sizes, self.count)
        return _Found(
            sizes[chosen],
            {name: np.concatenate([values, later[name]])[chosen] for name, values in left.columns.items()},
            left.length + right.length,
            (left.files[0], right.files[1]),
            right.trailing + carried * (right.trailing == right.length),
        )


def largest(sizes: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` largest that are not NaN, in falling order."""
    # The top of a sample is a floor that few of the others reach.
    sample = -sizes[:: max(len(sizes) // (256 * count), 1)]
    floor = -np.partition(sample, count - 1)[count - 1] if len(sample) >= count else np.nan
    candidates = np.flatnonzero(sizes >= (-np.inf if np.isnan(floor) else floor))
    return candidates[np.argsort(-sizes[candidates], kind="stable")[:count]]


def most_influential(estimate: Estimate, count: int, measure: str, source: Source) -> Question[Columns]:
    """The rows where a measure of influence is largest, with all their measures."""
    influence = estimate.influence()
    return located(Top(count, influence.ranking(measure), influence.at), source)


def located(top: Top, source: Source) -> Question[Columns]:
    """The rows that `top` finds, with their `file`, `row` and `row_number`. Frames count as one file."""
    columns = dict((yield top).columns)
    given, in_file = columns.pop("given"), columns.pop("given_row")
    if isinstance(source, NumberedSource):
        columns["row_number"] = given
    if not source.files():
        return columns | {"file": np.full(len(given), source.name), "row": columns["row_number"] + 1}
    # Only the source knows the places of rows among which it hides others, as a split does.
    return columns | {"row": np.where(in_file >= 0, in_file + 1, columns["row"])}


def places(rows: Columns, source: Source) -> list[str]:
    """Where located rows are, in words, with as much of the file's path as tells it from the others."""
    files = source.files()
    if len(files) < 2:
        return [f"row {row:,}" for row in rows["row"]]
    folders = zip(*(file.split("/")[:-1] for file in files), strict=False)  # They may be URLs.
    shared = sum(len(names[0]) + 1 for names in takewhile(lambda names: len(set(names)) == 1, folders))
    names = (file[shared:] if file in files else file for file in rows["file"])
    return [f"{name}, row {row:,}" for name, row in zip(names, rows["row"], strict=True)]
