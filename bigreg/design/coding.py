"""The columns of a model: R's coding of its terms, once the levels are known."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from bigreg.design.contrasts import INDICATORS, Contrast
from bigreg.errors import ModelError
from bigreg.expressions.calls import MAX_COLUMNS
from bigreg.expressions.levels import level_label
from bigreg.expressions.values import RANDOM, UNSEEN, Level
from bigreg.expressions.variables import Variable
from bigreg.formula import Formula, deparse, parse_expression
from bigreg.formula.nodes import random_partner
from bigreg.formula.terms import by_variable, indicator_of, is_smooth, own_variables
from bigreg.lazy import cached_property

INTERCEPT = "(Intercept)"

Term: TypeAlias = tuple[str, ...]
# A product of numeric columns, each a variable's label and a column of it, sorted. Empty for the constant.
Monomial: TypeAlias = tuple[tuple[str, int], ...]


@dataclass(frozen=True, eq=False)
class CodedTerm:
    """A term's columns: each of its monomials times each product of its factors' contrasts."""

    variables: Term  # Empty for the intercept.
    contrasts: dict[str, Contrast]  # For its factors, in order.
    shape: tuple[int, ...]  # Each variable's number of columns. The first varies fastest.
    start: int

    @property
    def label(self) -> str:
        return ":".join(self.variables) or INTERCEPT

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> np.ndarray:
        return np.arange(self.start, self.start + self.width)

    @property
    def sizes(self) -> list[int]:
        """The numbers of levels of the term's factors."""
        return [contrast.size for contrast in self.contrasts.values()]

    def parts(self) -> Iterator[tuple[Monomial, np.ndarray]]:
        """Each monomial with the places of its columns, the first factor varying fastest."""
        if self.shape == (1,) and not self.contrasts:  # A model may have thousands of plain numbers.
            yield ((self.variables[0], 0),), self.columns
            return
        grid = self.columns.reshape(self.shape, order="F")
        numeric = [axis for axis, label in enumerate(self.variables) if label not in self.contrasts]
        grid = np.moveaxis(grid, numeric, range(len(numeric)))
        for index in np.ndindex(grid.shape[: len(numeric)]):
            monomial = sorted((self.variables[axis], i) for axis, i in zip(numeric, index, strict=True))
            yield tuple(monomial), np.ravel(grid[index], order="F")

    def to_cells(self, coefficients: np.ndarray) -> np.ndarray:
        """Map a row for each column of one part to a row for each combination of levels."""
        contrasts = list(self.contrasts.values())[::-1]
        array = coefficients.reshape([*(contrast.width for contrast in contrasts), coefficients.shape[1]])
        for axis, contrast in enumerate(contrasts):
            array = contrast.to_levels(array, axis)
        return array.reshape(math.prod(self.sizes), coefficients.shape[1])

    def from_cells(self, cells: np.ndarray) -> np.ndarray:
        """Map a row for each combination of levels to a row for each column of one part."""
        array = cells.reshape([*self.sizes[::-1], cells.shape[1]])
        for axis, contrast in enumerate(list(self.contrasts.values())[::-1]):
            array = contrast.from_levels(array, axis)
        return array.reshape(-1, cells.shape[1])


@dataclass(frozen=True, eq=False)
class Coding:
    """The model matrix of a formula, without any rows."""

    terms: tuple[CodedTerm, ...]  # The intercept, if there is one, comes first.
    variables: Mapping[str, Variable]  # Those in the terms.
    levels: Mapping[str, tuple[Level, ...]]  # For the factors among them, in R's order.

    @property
    def intercept(self) -> bool:
        return bool(self.terms) and not self.terms[0].variables

    @property
    def width(self) -> int:
        return sum(term.width for term in self.terms)

    @cached_property
    def names(self) -> list[str]:
        """R's names of the coefficients."""
        names = []
        for term in self.terms:
            own = own_variables(term.variables)
            pieces = [self._pieces(term, label, label not in own) for label in term.variables]
            order = sorted(range(len(pieces)), key=lambda place: term.variables[place] not in own)
            rows = itertools.product(*pieces[::-1])
            names += [":".join(row[-1 - place] for place in order) or INTERCEPT for row in rows]
        return names

    @cached_property
    def assign(self) -> np.ndarray:
        """Each column's place in `terms`."""
        return np.repeat(np.arange(len(self.terms)), [term.width for term in self.terms])

    def _pieces(self, term: CodedTerm, label: str, implied: bool) -> list[str]:
        """A variable's parts of the column names. For i(f, g) they are fixest's, such as f::level."""
        if call := indicator_of(label):
            return [f"{deparse(call.factor)}::{end}" for end in self._suffixes(term, label)]
        if implied and (kind := self.variables[label].kind) != "number":
            return (
                [label] if kind == "logical" else [f"{label}::{end}" for end in self._suffixes(term, label)]
            )
        return [label + end for end in self._suffixes(term, label)]

    def _suffixes(self, term: CodedTerm, label: str) -> Sequence[str]:
        if label in term.contrasts:
            return term.contrasts[label].names([level_label(level) for level in self.levels[label]])
        return self.variables[label].suffixes


def code(
    formula: Formula,
    variables: Mapping[str, Variable],
    met: Mapping[str, Sequence[Level]],
    contrasts: Mapping[str, str],
) -> Coding:
    """Code a formula's terms, given the levels that the data holds."""
    used = {label: variables[label] for term in formula.terms for label in term}
    levels: dict[str, tuple[Level, ...]] = {}
    for label, variable in used.items():
        if variable.kind == "logical":
            levels[label] = (False, True)
        elif variable.contrast == RANDOM:
            levels[label] = (UNSEEN, *variable.sort_levels(level for level in met[label] if level != UNSEEN))
        elif variable.kind == "factor":
            levels[label] = tuple(variable.sort_levels(met[label]))
            if len(levels[label]) < 2:
                raise ModelError(
                    f"The factor {label} has only the level {level_label(levels[label][0])!r} in the usable "
                    "rows, and needs two or more; leave it out of the formula."
                )

    terms = [CodedTerm((), {}, (), 0)] if formula.intercept else []
    start = len(terms)
    for term, contrasted in zip(formula.terms, contrasted_factors(formula, used), strict=True):
        coded = {
            label: Contrast(_kind_in(term, used[label], has_margin, contrasts), len(levels[label]))
            for label, has_margin in contrasted.items()
        }
        shape = tuple(coded[label].width if label in coded else len(used[label].suffixes) for label in term)
        terms.append(CodedTerm(term, coded, shape, start))
        start += terms[-1].width
    return Coding(tuple(terms), used, levels)


def _kind_in(term: Term, variable: Variable, has_margin: bool, contrasts: Mapping[str, str]) -> str:
    """A factor's contrast in a term. As in mgcv, the first level of an ordered `by` gets no smooth."""
    if variable.label not in own_variables(term) or indicator_of(variable.label):
        return "treatment" if has_margin else INDICATORS
    bys = (by_variable(label) for label in term if not random_partner(parse_expression(label)))
    if variable.contrast == RANDOM or (variable.ordered and variable.label in bys):
        return "treatment"
    return contrast_of(variable, contrasts) if has_margin else INDICATORS


def contrast_of(variable: Variable, contrasts: Mapping[str, str]) -> str:
    return contrasts.get(variable.label) or variable.contrast or ("poly" if variable.ordered else "treatment")


def contrasted_factors(formula: Formula, variables: Mapping[str, Variable]) -> list[dict[str, bool]]:
    """For each term's factors, whether it takes contrasts rather than a column for every level.

    It does when the term without it lies within an earlier term. Without an intercept, the first
    factor of all stands in for it, even one that had a column for every level anyway.
    """
    result = []
    holding: dict[str, set[int]] = {}  # For each variable, the earlier terms that have it.
    constant = formula.intercept
    for number, term in enumerate(formula.terms):
        if any(map(is_smooth, term)):  # It has no margins, and is the margin of none.
            result.append({label: False for label in term if variables[label].kind != "number"})
            continue
        contrasted, own = {}, own_variables(term)
        for label in term:
            if (call := indicator_of(label)) and (call.ref or len(term) > 1):
                contrasted[label], by = call.ref is not None, by_variable(label)
                if by and variables[by].kind == "factor" and not (call.ref or call.ref2):
                    raise ModelError(f"{label} crosses two factors, and so needs a reference; give it ref=.")
            elif label not in own and variables[label].kind != "number":
                contrasted[label] = variables[label].kind == "logical"  # i() takes a condition as 0 or 1.
            elif variables[label].kind != "number":
                others = [holding.get(other, set()) for other in own if other != label]
                has_margin = not others or bool(set.intersection(*others))
                contrasted[label] = has_margin and constant
                constant = True
        result.append(contrasted)
        for label in own:
            holding.setdefault(label, set()).add(number)
    return result


@dataclass(frozen=True)
class WidthLimit:
    """Refuses a model that has too many columns, as soon as the levels met so far show it."""

    fixed: int  # The columns of the terms without factors.
    terms: tuple[tuple[int, dict[str, bool]], ...]  # The others: their monomials and `contrasted_factors`.

    @classmethod
    def of(cls, formula: Formula, variables: Mapping[str, Variable]) -> "WidthLimit":
        terms = [
            (math.prod(len(variables[label].suffixes) for label in term if label not in factors), factors)
            for term, factors in zip(formula.terms, contrasted_factors(formula, variables), strict=True)
        ]
        fixed = formula.intercept + sum(count for count, factors in terms if not factors)
        return cls(fixed, tuple(term for term in terms if term[1]))

    def width(self, sizes: Mapping[str, int]) -> int:
        """The number of columns, given each factor's number of levels; a factor has at least two."""
        return self.fixed + sum(
            count * math.prod(max(sizes.get(label, 2), 2) - lost for label, lost in factors.items())
            for count, factors in self.terms
        )

    def check(self, sizes: Mapping[str, int]) -> None:
        if (width := self.width(sizes)) <= MAX_COLUMNS:
            return
        problem = f"The model has at least {width:,} columns, and the limit is {MAX_COLUMNS:,}"
        if not sizes or self.width({}) > MAX_COLUMNS:
            raise ModelError(f"{problem}; use fewer terms.")
        largest = max(sizes, key=sizes.__getitem__)
        raise ModelError(
            f"{problem}: {largest} has {sizes[largest]:,} or more levels; leave it out if it is an ID, "
            f"or absorb it, as in y ~ x | {largest}."
        )
