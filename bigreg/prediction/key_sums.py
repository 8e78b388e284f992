"""Measures that keep a few numbers for each key of some outcomes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigreg.design.keys import Key
from bigreg.prediction.outcomes import Outcomes
from bigreg.scoring.measures import Measure


@dataclass(frozen=True, eq=False)
class Sums:
    """Columns with a number for each key, at its place."""

    places: dict[Key, int]
    columns: dict[str, np.ndarray]

    @property
    def occupied(self) -> list[Key]:
        """The keys that have some `nobs`."""
        return [key for key, place in self.places.items() if self.columns["nobs"][place]]

    def of(self, keys: list[Key]) -> dict[str, np.ndarray]:
        """The columns for some keys, with zeros for those that were not met."""
        places = np.array([self.places.get(key, -1) for key in keys], np.intp)
        return {name: np.append(column, 0).take(places) for name, column in self.columns.items()}


@dataclass(frozen=True, eq=False)
class KeySums(Measure):
    """Its state is `Sums`. `function` gives a number for each key under each name, and must be picklable."""

    function: Callable[[Outcomes], dict[str, np.ndarray]]

    def of(self, outcomes: Any) -> Sums:
        return Sums({key: place for place, key in enumerate(outcomes.keys)}, self.function(outcomes))

    def joined(self, left: Sums, right: Sums) -> Sums:
        keys = list(left.places | right.places)
        return Sums({key: place for place, key in enumerate(keys)}, self.added(left.of(keys), right.of(keys)))

    def added(self, left: dict[str, np.ndarray], right: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: column + right[name] for name, column in left.items()}
