"""Which columns a pass accumulates, so that any coding of the terms is a linear map of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Self

from bigreg.design.coding import Monomial, Term, WidthLimit
from bigreg.engine.budget import check_room
from bigreg.expressions.variables import Variable
from bigreg.formula import Formula

_SOLVE_COPIES = 5  # Of the triangle, at the peak of a fit.


@dataclass(frozen=True)
class Layout:
    """Sets of factors, each with an indicator and some slopes for every cell, and plain monomials.

    A term is left out when a finer one spans it: `a * b` accumulates only the cells of a and b, and
    `x * g` only a slope for each level.
    """

    groupings: dict[Term, list[Monomial]]  # The factors' labels are sorted.
    numbers: list[Monomial]
    limit: WidthLimit

    @classmethod
    def of(cls, formula: Formula, variables: Mapping[str, Variable]) -> Self:
        limit = WidthLimit.of(formula, variables)
        limit.check({})
        wanted: dict[Monomial, list[frozenset[str]]] = {}
        for term in formula.terms:
            factors = frozenset(label for label in term if variables[label].kind != "number")
            columns = [
                [(label, index) for index in range(len(variables[label].suffixes))]
                for label in sorted(set(term) - factors)
            ]
            for monomial in product(*columns):
                wanted.setdefault(monomial, []).append(factors)

        groupings: dict[Term, list[Monomial]] = {}
        numbers = []
        for monomial, sets in wanted.items():
            for factors in _finest(sets):
                if factors:
                    groupings.setdefault(tuple(sorted(factors)), []).extend([monomial] if monomial else [])
                else:
                    numbers.append(monomial)
        return cls(groupings, numbers, limit)

    def check(self, sizes: Mapping[str, int]) -> None:
        """Refuse factors whose numbers of levels make the model too wide, for the limit or the memory."""
        if not sizes:
            return
        self.limit.check(sizes)
        width, largest = self.limit.width(sizes), max(sizes, key=sizes.__getitem__)
        remedy = f"absorb the factor with the most levels, as in y ~ x | {largest}"
        check_room(_SOLVE_COPIES * 8 * width**2, f"A model of {width:,} or more columns", remedy)

    @property
    def factors(self) -> list[str]:
        return list(dict.fromkeys(label for factors in self.groupings for label in factors))

    @property
    def width(self) -> int:
        """The numbers and codes that a row becomes."""
        return 1 + len(self.numbers) + sum(1 + len(slopes) for slopes in self.groupings.values())


def _finest(sets: list[frozenset[str]]) -> list[frozenset[str]]:
    fewest = min(map(len, sets))
    larger = [factors for factors in sets if len(factors) > fewest]
    return [factors for factors in sets if not any(factors < other for other in larger)]
