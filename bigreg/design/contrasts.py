"""The ways of turning the levels of a factor into columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigreg.errors import ModelError, check_choice
from bigreg.expressions.values import CONTRASTS
from bigreg.lazy import cached_property

INDICATORS = "indicators"  # A column for every level, where no margin in the model stands for the first.
_MAX_POLYNOMIAL_LEVELS = 95  # R's limit.


def contrast_name(name: str) -> str:
    """Our name for a contrast, from ours or R's."""
    plain = str(name).removeprefix("contr.").replace("polynomial", "poly")
    check_choice("A contrast", plain, CONTRASTS)
    return plain


@dataclass(frozen=True)
class Contrast:
    """A matrix with a row for each of `size` levels. Treatment coding never forms it."""

    kind: str
    size: int

    @property
    def width(self) -> int:
        return self.size if self.kind == INDICATORS else self.size - 1

    def names(self, levels: Sequence[str]) -> list[str]:
        """What R appends to the variable's label for each column."""
        if self._selects:
            return list(levels[self.size - self.width :])
        numbers = range(1, self.size)
        if self.kind == "poly":
            return [(".L", ".Q", ".C")[degree - 1] if degree < 4 else f"^{degree}" for degree in numbers]
        return [str(number) for number in numbers]

    def rows(self, codes: np.ndarray) -> np.ndarray:
        """The columns' values for rows with these levels."""
        if self._selects:
            return codes[:, None] == np.arange(self.size - self.width, self.size)
        return self._matrix[codes]

    def to_levels(self, array: np.ndarray, axis: int) -> np.ndarray:
        """Multiply by the matrix along `axis`: coefficients of columns become effects of levels."""
        front = np.moveaxis(array, axis, 0)
        if self._selects:
            result = np.concatenate([np.zeros((self.size - self.width, *front.shape[1:])), front])
        else:
            result = np.tensordot(self._matrix, front, 1)
        return np.moveaxis(result, 0, axis)

    def from_levels(self, array: np.ndarray, axis: int) -> np.ndarray:
        """Multiply by its transpose along `axis`: indicator columns become coded ones."""
        front = np.moveaxis(array, axis, 0)
        result = front[self.size - self.width :] if self._selects else np.tensordot(self._matrix.T, front, 1)
        return np.moveaxis(result, 0, axis)

    @property
    def _selects(self) -> bool:
        return self.kind in ("treatment", INDICATORS)

    @cached_property
    def _matrix(self) -> np.ndarray:
        level, column = np.arange(self.size)[:, None], np.arange(1, self.size)
        if self.kind == "sum":
            return (level == column - 1) - 1.0 * (level == self.size - 1)
        if self.kind == "helmert":
            return (level == column) * column - 1.0 * (level < column)
        return _polynomial(self.size)


def _polynomial(size: int) -> np.ndarray:
    """Orthonormal polynomials on equally spaced scores, each from x times the last, which stays accurate."""
    if size > _MAX_POLYNOMIAL_LEVELS:
        raise ModelError(
            f"Polynomial contrasts take at most {_MAX_POLYNOMIAL_LEVELS} levels, not {size:,}; "
            "use factor() in place of ordered(), or choose other contrasts."
        )
    scores = np.arange(size) - (size - 1) / 2
    basis = np.full((size, size), size**-0.5)
    for degree in range(1, size):
        earlier, column = basis[:, :degree], scores * basis[:, degree - 1]
        for _ in range(2):
            column -= earlier @ (column @ earlier)
        basis[:, degree] = column / np.linalg.norm(column)
    return basis[:, 1:]
