"""The terms that a search may move, and the moves that marginality allows."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from bigreg.errors import FormulaError, OptionError, suggestion
from bigreg.formula import Formula, parse_formula, quote_name
from bigreg.inference.terms import containment

# A model, as places among the scope's terms, in the order of its formula.
Chosen: TypeAlias = tuple[int, ...]
TermNames: TypeAlias = str | Iterable[str] | None


class Scope:
    """The largest model of a search, and the terms that every model must have."""

    def __init__(self, formula: Formula, force: TermNames = None) -> None:
        self.formula = formula
        self.labels = [":".join(term) for term in formula.terms]
        self.everything: Chosen = tuple(range(len(formula.terms)))
        self._places = {frozenset(term): place for place, term in enumerate(formula.terms)}
        self._degrees = [len(term) for term in formula.terms]
        self._inner, self._outer = containment(formula.terms)
        named = self.named(force, "force")
        # A forced interaction brings its margins.
        self.forced: Chosen = tuple(sorted({*named, *self._inner[np.isin(self._outer, named)].tolist()}))

    def named(self, names: TermNames, option: str) -> Chosen:
        """The terms that a user names, in a list or as the right side of a formula."""
        texts = [] if names is None else list(names) if _is_list(names) else [names]
        if not all(isinstance(text, str) for text in texts):
            raise OptionError(f'{option} must name terms, such as ["x", "a:b"], not {names!r}.')
        terms: list[Iterable[str]] = []
        for text in map(str, texts):
            if quote_name(text) in self.labels:
                terms.append([quote_name(text)])
            else:
                terms += parse_formula(text if "~" in text else f"~ {text}").terms
        return self.places(terms, option)

    def holding(self, own: Formula) -> Chosen:
        """The terms of a model that `add1` is to add to."""
        ours, theirs = ((f.intercept, set(f.offsets), set(f.absorbed)) for f in (own, self.formula))
        if ours != theirs:
            raise OptionError(
                "add1 needs a larger fit with this one's intercept, offset and effects; try bigreg.anova."
            )
        return self.places(own.terms, "This model")

    def places(self, terms: Iterable[Iterable[str]], option: str) -> Chosen:
        found = []
        for term in terms:
            if frozenset(term) not in self._places:
                label = ":".join(term)
                raise FormulaError(
                    f"{option} has {label}, which is not a term of the largest model"
                    + suggestion(label, self.labels)
                )
            found.append(self._places[frozenset(term)])
        return self.ordered(found)

    def ordered(self, places: Iterable[int]) -> Chosen:
        """The terms as R orders a formula: by degree, and otherwise as given."""
        return tuple(sorted(dict.fromkeys(places), key=self._degrees.__getitem__))

    def formula_of(self, chosen: Chosen) -> Formula:
        formula = self.formula.with_terms(self.formula.terms[place] for place in chosen)
        return formula.with_terms(formula.terms)  # The text then spells interactions as their labels do.

    def text_of(self, chosen: Chosen) -> str:
        """The whole scope keeps the user's spelling, unless that hides its terms behind a dot."""
        as_given = chosen == self.everything and "." not in self.formula.text.split()
        return (self.formula if as_given else self.formula_of(chosen)).text

    def labels_in(self, chosen: Chosen, places: Iterable[int]) -> list[str]:
        """The labels of some terms of a model. An interaction's follows that model's order of variables."""
        terms = self.formula.terms
        met = dict.fromkeys([self.formula.response, *(label for place in chosen for label in terms[place])])
        order = {label: number for number, label in enumerate(met)}
        return [":".join(sorted(terms[place], key=lambda label: order.get(label, 0))) for place in places]

    def droppable(self, chosen: Chosen) -> list[int]:
        """The terms that are not forced, and lie in no other term of the model."""
        held = {*self.forced, *self._inner[self._mask(chosen)[self._outer]].tolist()}
        return [place for place in chosen if place not in held]

    def addable(self, chosen: Chosen) -> list[int]:
        """The terms outside the model whose margins, as far as the scope has them, are all in it."""
        absent = ~self._mask(chosen)
        absent[self._outer[absent[self._inner]]] = False
        return np.flatnonzero(absent).tolist()

    def _mask(self, chosen: Chosen) -> np.ndarray:
        mask = np.zeros(len(self.labels), dtype=bool)
        mask[list(chosen)] = True
        return mask


def _is_list(names: object) -> bool:
    return isinstance(names, Iterable) and not isinstance(names, str)
