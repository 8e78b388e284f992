"""From a partial to the triangular factor of a model matrix. Contrasts come last, as a linear map."""

import math
from collections.abc import Sequence

import numpy as np

from bigreg.design.cells import Cell
from bigreg.design.coding import CodedTerm, Coding, Monomial, Term
from bigreg.errors import ModelError
from bigreg.linalg.block import joint_codes
from bigreg.linalg.solve import Tolerance
from bigreg.linalg.triangular import column_norms, triangle
from bigreg.moments.partial import RESPONSE, Column, Partial

_EPS = float(np.finfo(float).eps)
_DOUBLE_ROUNDING = 64 * _EPS  # Covers numbers saved with 15 digits, and the pass's own arithmetic.
_SINGLE_ROUNDINGS = 2  # For float32, in its own epsilons: the pass adds nothing at that scale.
_COUNTED_ROUNDING = 1e-13  # Columns with a factor in them come from sums over cells.
_STORED_FLOOR = 1e-7  # R's threshold.


def coded_columns(partial: Partial, coding: Coding) -> np.ndarray:
    """A matrix with the cross-product of [X y]: its first row holds the means, the others are centred."""
    keys = dense_columns(partial.grouped_by, partial.groups, partial.columns)
    return recoded(partial.factor.dense().T, keys, coding).T


def dense_columns(grouped_by: Term, groups: Sequence[Cell], columns: Sequence[Column]) -> list[Column]:
    """The meaning of the columns of `GroupedFactor.dense`."""
    return [((), (), ()), *(((), grouped_by, cell) for cell in groups), *columns]


def recoded(dense: np.ndarray, keys: Sequence[Column], coding: Coding) -> np.ndarray:
    """From a row for each of the accumulated columns `keys` to a row for each column of [X y]."""
    blocks: dict[Monomial, dict[Term, dict[Cell, int]]] = {}
    for place, (monomial, factors, cell) in enumerate(keys):
        blocks.setdefault(monomial, {}).setdefault(factors, {}).setdefault(cell, place)
    codes = {
        label: {level: code for code, level in enumerate(known)} for label, known in coding.levels.items()
    }

    result = np.empty((coding.width + 1, dense.shape[1]))
    for term in coding.terms:
        for monomial, columns in term.parts():
            factors, cells = _spanning(blocks.get(monomial, {}), term)
            rows = dense[list(cells.values())]
            if term.contrasts:
                margins = [
                    np.array([codes[label][cell[factors.index(label)]] for cell in cells])
                    for label in term.contrasts
                ]
                result[columns] = term.from_cells(_summed(rows, joint_codes(margins, term.sizes), term))
            else:
                result[columns] = rows.sum(axis=0)
    result[-1] = dense[keys.index(RESPONSE)]
    return result


def model_factor(partial: Partial, coding: Coding) -> tuple[np.ndarray, Tolerance]:
    """The square triangle of [X y], and the tolerance of X's columns."""
    matrix = coded_columns(partial, coding)
    shares, x = relative_tolerance(coding), matrix[:, :-1]
    return triangle(matrix), Tolerance(shares.rounding * column_norms(x), shares.floor * column_norms(x[1:]))


def relative_tolerance(coding: Coding) -> Tolerance:
    """The rounding as a share of each column's norm, and the floor as a share of its centred norm."""
    rounding, floor = np.zeros((2, coding.width))
    for term in coding.terms:
        variables = [coding.variables[label] for label in term.variables]
        numbers = [variable for variable in variables if variable.kind == "number"]
        own = _SINGLE_ROUNDINGS * sum(variable.epsilon for variable in numbers)
        rounding[term.columns] = max(own, _COUNTED_ROUNDING if term.contrasts else _DOUBLE_ROUNDING)
        if not numbers or (len(variables) == 1 and variables[0].stored):
            floor[term.columns] = _STORED_FLOOR
    return Tolerance(rounding, floor)


def _spanning(blocks: dict[Term, dict[Cell, int]], term: CodedTerm) -> tuple[Term, dict[Cell, int]]:
    """The smallest accumulated block whose cells are at least as fine as the term's."""
    finer = [(factors, cells) for factors, cells in blocks.items() if set(term.contrasts) <= set(factors)]
    if not finer:
        raise ModelError(f"The term {term.label} is not inside the fitted model; fit a model that has it.")
    return min(finer, key=lambda block: len(block[1]))


def _summed(rows: np.ndarray, cells: np.ndarray, term: CodedTerm) -> np.ndarray:
    result = np.zeros((math.prod(term.sizes), rows.shape[1]))
    for row, cell in zip(rows, cells.tolist(), strict=True):
        result[cell] += row
    return result
