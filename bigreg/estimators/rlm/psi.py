"""The influence functions of robust regression."""

from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from bigreg.errors import OptionError, check_choice

_CONSTANTS = {"huber": 1.345, "bisquare": 4.685}  # For 95% efficiency at the normal.


@dataclass(frozen=True)
class Psi:
    """An influence function, of residuals in units of the scale."""

    name: str
    k: float

    @classmethod
    def of(cls, name: str, k: float | None) -> Self:
        check_choice("psi", name, _CONSTANTS)
        if k is not None and (isinstance(k, bool) or not isinstance(k, Real) or not 0 < k < np.inf):
            raise OptionError(f"k must be a positive number, such as {_CONSTANTS[name]}, not {k!r}.")
        return cls(name, _CONSTANTS[name] if k is None else float(k))

    @property
    def r_arguments(self) -> dict[str, str]:
        constant = {"k" if self.name == "huber" else "c": f"{self.k:g}"}
        return {"psi": f"psi.{self.name}"} | ({} if self.k == _CONSTANTS[self.name] else constant)

    def weights(self, u: np.ndarray) -> np.ndarray:
        """psi(u) / u."""
        if self.name == "huber":
            return self.k / np.maximum(abs(u), self.k)
        return np.square(1 - self._square(u))

    def slopes(self, u: np.ndarray) -> np.ndarray:
        if self.name == "huber":
            return (abs(u) <= self.k).astype(float)
        square = self._square(u)
        return (1 - square) * (1 - 5 * square)

    def clipped_squares(self, u: np.ndarray) -> float:
        return float(self._square(u).sum())

    def _square(self, u: np.ndarray) -> np.ndarray:
        return np.square(np.minimum(abs(u) / self.k, 1))
