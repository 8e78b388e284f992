"""The names of factor levels, and their order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bigreg.expressions.values import Level
from bigreg.formula import format_number


def level_label(level: Level) -> str:
    """A level as R names it. A level of an interaction may end with `(separator,)`."""
    match level:
        case str():
            return level
        case bool():
            return "TRUE" if level else "FALSE"
        case int():
            return str(level)
        case (*parts, (str(separator),)):
            return separator.join(map(level_label, parts))
        case tuple():
            return ".".join(map(level_label, level))
    return format_number(level)


def positions(levels: Iterable[Level], table: Sequence[Level]) -> list[int]:
    """Where each level stands in `table`, or -1. Like R's `match`, it finds 2 as "2" too."""
    place: dict[Level, int] = {}
    for number, entry in enumerate(table):
        place.setdefault(entry, number)
        place.setdefault(level_label(entry), number)
    return [place[level] if level in place else place.get(level_label(level), -1) for level in levels]


@dataclass(frozen=True)
class Order:
    """How to sort the levels of a factor, whichever of them turn up."""

    leading: tuple[Level, ...] = ()  # These come first; others follow by code point or by value.
    complete: bool = False  # `leading` is every level that there can be.
    parts: tuple["Order", ...] = ()  # The orders of an interaction's factors.
    first_varies_fastest: bool = True

    def sort(self, levels: Iterable[Level]) -> list[Level]:
        levels = list(levels)
        keys = self._keys(levels)
        return [levels[number] for number in sorted(range(len(levels)), key=keys.__getitem__)]

    def _keys(self, levels: Sequence[Any]) -> list[Any]:
        if self.parts:
            keys = [part._keys([level[k] for level in levels]) for k, part in enumerate(self.parts)]
            natural = list(zip(*(keys[::-1] if self.first_varies_fastest else keys), strict=True))
        else:
            natural = [(isinstance(level, str), level) for level in levels]
        places = positions(levels, self.leading) if self.leading else [-1] * len(levels)
        return [(place < 0, place, key) for place, key in zip(places, natural, strict=True)]
