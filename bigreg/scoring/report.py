"""What became of the rows that were scored."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from bigreg.errors import DataError
from bigreg.output.text import by_column


@dataclass(frozen=True)
class ScoringReport:
    """The counts of a call of `predict`. In those by column, a row may count under several."""

    rows: int = 0  # Of the result.
    scored: int = 0  # With a prediction. The others are null.
    missing: int = 0  # Null for lack of a value.
    unseen: int = 0  # Null for a level, cell or group that the fit never met, or left out of the fit.
    out_of_range: int | None = 0  # Scored, with a value outside the fit's range. None if that is not known.
    missing_by_column: Mapping[str, int] = field(default_factory=dict)
    out_of_range_by_column: Mapping[str, int] = field(default_factory=dict)

    def __add__(self, other: Self) -> Self:
        ours, theirs = self.out_of_range, other.out_of_range
        return type(self)(
            self.rows + other.rows,
            self.scored + other.scored,
            self.missing + other.missing,
            self.unseen + other.unseen,
            None if ours is None or theirs is None else ours + theirs,
            dict(Counter(self.missing_by_column) + Counter(other.missing_by_column)),
            dict(Counter(self.out_of_range_by_column) + Counter(other.out_of_range_by_column)),
        )

    def require_scored(self, name: str = "the data") -> None:
        """Raise a `DataError` if no row has a prediction."""
        if not self.scored:
            reason = f". {self}" if self.rows else ": it is empty, or its subset is."
            raise DataError(f"There are no usable rows in {name}{reason}")

    def __str__(self) -> str:
        text = f"Scored {self.scored:,} of {self.rows:,} rows"
        if self.missing:
            text += f"; {self.missing:,} lack a value ({by_column(self.missing_by_column)})"
        if self.unseen:
            text += f"; {self.unseen:,} are unseen: outside the levels, cells or subset of the fit"
        if self.out_of_range:
            text += f"; {self.out_of_range:,} of those scored are out of the fit's range"
            text += f" ({by_column(self.out_of_range_by_column)})"
        return f"{text}."
