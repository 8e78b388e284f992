"""The values of a variable on some rows."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

CONTRASTS = ("treatment", "sum", "helmert", "poly")  # The codings that a factor can ask for.
RANDOM = "random"  # That of a random effect, whose reference level is `UNSEEN`.
UNSEEN = "<unseen>"  # Stands for every level that the fit did not meet.

# A level is the value itself, so that partial results can be matched and numbers sort as numbers.
# The levels of `interaction(a, b)` are tuples.
Level: TypeAlias = "str | float | bool | tuple[Level, ...]"


@dataclass(frozen=True, eq=False)
class Coded:
    """A factor: each row's index into `levels`, or -1 where it is missing.

    The levels are distinct, in no particular order, and some may be unused.
    """

    codes: np.ndarray
    levels: tuple[Level, ...]

    def __getitem__(self, rows: slice) -> "Coded":
        return Coded(self.codes[rows], self.levels)


# Numbers are a vector, or a matrix with a row for each row (`poly`, splines), with NaN where missing.
# A stored column keeps its own integer or floating type, to spare a copy; computed ones are float64.
Values: TypeAlias = np.ndarray | Coded
