"""From a partial to the triangular factor of a model matrix. Contrasts come last, as a linear map."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from bigreg.design.cells import Cell
from bigreg.design.coding import CodedTerm, Coding, Monomial, Term
from bigreg.errors import ModelError
from bigreg.linalg.one_hot import joint_codes
from bigreg.linalg.solve import Tolerance
from bigreg.linalg.triangular import column_norms, is_triangle, triangle
from bigreg.moments.partial import RESPONSE, Column, Partial

_EPS = float(np.finfo(float).eps)
_DOUBLE_ROUNDING = 64 * _EPS  # Covers numbers saved with 15 digits, and the pass's own arithmetic.
_SINGLE_ROUNDINGS = 2  # For float32, in its own epsilons: the pass adds nothing at that scale.
_SINGLE_FLOOR = 0.8  # In the same epsilons, of the norm: just below R's threshold.
_COMPUTED_FLOOR = 16  # And of a computed column's centred norm, if that is less.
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
    """Map a row for each of the accumulated columns `keys` to a row for each column of [X y]."""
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


def with_response(partial: Partial, coding: Coding, column: np.ndarray) -> Partial:
    """The partial whose response is a combination of the columns of `coding`. It has no order of rows."""
    keys = dense_columns(partial.grouped_by, partial.groups, partial.columns)
    old, groups = partial.factor, len(partial.groups)
    shares = column @ recoded(np.eye(len(keys)), keys, coding)[:-1]
    own, place = shares[1 + groups :], partial.columns.index(RESPONSE)
    origin, means, within = old.origin.copy(), old.means.copy(), old.within.copy()
    origin[place], within[:, place] = shares[0] + old.origin @ own, old.within @ own
    means[:, place] = shares[1 : 1 + groups] + old.means @ own
    factor = replace(old, origin=origin, means=means, within=within)
    return replace(partial, counts=replace(partial.counts, order=None), factor=factor)


def model_factor(partial: Partial, coding: Coding) -> tuple[np.ndarray, Tolerance]:
    """The square triangle of [X y], and the tolerance of X's columns."""
    matrix = coded_columns(partial, coding)
    x = matrix[:, :-1]
    filled = matrix[matrix.any(axis=1)]  # Those of plain numbers are a triangle already.
    factor = filled if is_triangle(filled) else triangle(matrix)
    return factor, column_tolerance(coding, column_norms(x), column_norms(x[1:]))


def column_tolerance(coding: Coding, norms: np.ndarray, centred: np.ndarray) -> Tolerance:
    """The tolerance of the model's columns, from their norms and centred norms along the last axis.

    Products and expressions are computed in float64 from the stored values, so they share those values'
    rounding and add none to it. Where a float32 column feeds one, its rounding is therefore a floor of each
    column alone, which later columns do not inherit.
    """
    numbers = [
        [variable for label in term.variables if (variable := coding.variables[label]).kind == "number"]
        for term in coding.terms
    ]
    computed = [len(own) > 1 or not all(variable.stored for variable in own) for own in numbers]
    feeding = {name for own in compress(numbers, computed) for variable in own for name in variable.columns}
    rounding, floor, of_norm, of_centred = np.zeros((4, coding.width))
    for term, own, derived in zip(coding.terms, numbers, computed, strict=True):
        columns, epsilon = term.columns, max((variable.epsilon for variable in own), default=0.0)
        rounding[columns] = _COUNTED_ROUNDING if term.contrasts else _DOUBLE_ROUNDING
        noisy = any(variable.noisy for variable in own)
        if not noisy and (derived or (own and own[0].columns[0] in feeding)):
            of_norm[columns] = _SINGLE_FLOOR * epsilon
            of_centred[columns] = _COMPUTED_FLOOR * epsilon if derived else 1.0
        else:
            rounding[columns] = np.maximum(
                rounding[columns], _SINGLE_ROUNDINGS * sum(each.epsilon for each in own)
            )
        if not own or (len(term.variables) == 1 and not derived):
            floor[columns] = _STORED_FLOOR
    single = np.minimum(of_norm * norms, of_centred * centred)
    return Tolerance(rounding * norms, np.maximum(floor * centred, single))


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
