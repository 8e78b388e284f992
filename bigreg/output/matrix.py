"""A square table whose rows and columns have the same names, such as a covariance matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bigreg.output import numbers
from bigreg.output.table import Table
from bigreg.output.text import Grid

_DIGITS = 7


class MatrixTable(Table):
    """A square matrix as a table, whose column `term` holds the names. `numpy.asarray` gives the matrix."""

    def __init__(self, names: Sequence[str], matrix: np.ndarray) -> None:
        columns: dict[str, Any] = {"term": list(names)}
        for name, values in zip(names, matrix.T, strict=True):
            while name in columns:
                name += "_"
            columns[name] = values
        super().__init__(columns)
        self._matrix = matrix

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._matrix, dtype=dtype)

    def _layout(self) -> tuple[Grid, str]:
        # The names are the user's, so they must not choose the look as a table's column names do.
        names, *columns = self.columns.values()
        cells = [[cell or "NA" for cell in numbers.format_numbers(values, _DIGITS)] for values in columns]
        return Grid(names, [[name, *column] for name, column in zip(names, cells, strict=True)], True), ""
