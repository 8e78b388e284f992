"""Beside absorbed effects, the levels and cells of ordinary factors that predict their outcome perfectly."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bigreg.design.effect_levels import Levels
from bigreg.engine import Program, Reduction, through
from bigreg.estimators.absorbed.fisher import KeptLevels, OnKeptRows, SetAside, set_aside
from bigreg.estimators.absorbed.scoring import Effect
from bigreg.estimators.glm.perfect_cells import Screen
from bigreg.model.estimator import Context


def without_cells(
    kept: KeptLevels, aside: Sequence[SetAside], effects: Sequence[Effect], screen: Screen, context: Context
) -> Program[tuple[KeptLevels, list[SetAside]]]:
    """What stays and what is set aside, of the levels of `effects`, once the screen's cells have gone.

    With two limits, that can leave further levels with one outcome, and finding them takes a pass.
    """
    kept = replace(kept, separated=screen.separated)
    if not screen.terms:
        return kept, list(aside)

    def on_kept_rows(each: Reduction[Any]) -> Program[Any]:
        sums = yield OnKeptRows(each, kept)
        screen.counting_all(sums.partial)  # Refuses to go on without rows.
        return sums

    levels = (yield from through(set_aside(kept.spec, kept.family, context), on_kept_rows))[0].levels
    return replace(kept, levels=levels), list(map(_with_lost, aside, effects, levels))


def _with_lost(aside: SetAside, effect: Effect, left: Levels) -> SetAside:
    lost = np.flatnonzero(left.find(effect.levels.columns) < 0)
    levels = aside.levels + Levels.of(effect.levels.columns, lost)
    return SetAside(levels, np.append(aside.counts, effect.counts[lost]))
