"""The redundant levels of absorbed effects: those that components show, and those that probes find."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import sparse

from bigreg.linalg.cells import Components
from bigreg.linalg.effects import MAX_ITERATIONS, TOLERANCE, EffectSystem
from bigreg.linalg.elimination import Elimination

_NULL_SIZE = 1e-4  # A random vector has about 1 in each null direction, and keeps far less in others.
_PROBE_WORK = 20_000_000  # Probes times cells.
_PROBE_NUMBERS = 4_000_000  # Probes times levels.
_LEAST_PROBES = 4


class Redundancy:
    """The null space of a system whose first sets, so many as `plain`, are of indicators.

    In a component of two sets, a constant can move from one to the other. With more sets, or slopes, there
    may be further null vectors, as of age, period and cohort. `probes` are solved for to reveal them.
    """

    def __init__(self, system: EffectSystem, plain: int) -> None:
        self._rng, starts = np.random.default_rng(0), system.starts
        self._pairs = {
            (i, j): Components.of(system.cells, starts, i, j) for i, j in combinations(range(plain), 2)
        }
        size, self._plain = starts[-1] - starts[1], plain
        idle = np.flatnonzero(system.weights[starts[1] :] == 0)
        blocks = [_indicators(idle, np.arange(len(idle)), (size, len(idle)))]
        for (i, j), own in self._pairs.items():
            right, left = (
                _indicators(starts[k] - starts[1] + np.arange(len(side)), side, (size, own.count))
                for k, side in ((j, own.right), (i or j, own.left if i else own.left[:0]))
            )
            blocks.append(right - left)
        self._known = sparse.hstack(blocks, "csr")  # Null vectors, in the later sets. They may be dependent.
        self.probes = self._rng.normal(size=(size, int(len(starts) > 3 or plain < len(starts) - 1)))

    def counted(self, system: EffectSystem, nulls: np.ndarray) -> tuple[int, bool, np.ndarray | None]:
        """From the null parts of `probes`: the rank or an upper bound, whether exact, and a null vector.

        That is random, so it adds up to zero just where a prediction is determined. If all are, it is None.
        """
        known, exact = self._known, True
        count, further = known.shape[1], nulls[:, :0]
        if nulls.size:
            scale = sparse.diags_array(1 / np.sqrt(abs(known).sum(axis=0)))
            unit = (known @ scale).tocsr()
            gram = Elimination.of((unit.T @ unit).tocsr())
            count, further, exact = count - len(gram.redundant), *self._further(system, nulls, unit, gram)
            if not gram.is_direct:  # Those of each set with one earlier set are surely independent.
                best = (max(self._pairs[i, j].count for i in range(j)) for j in range(1, self._plain))
                count, exact = sum(best), False
        count += further.shape[1]
        rank = len(system.weights) - count
        if exact and count == self._plain - 1:
            return rank, exact, None
        null = known @ self._rng.normal(size=known.shape[1])
        null += further @ self._rng.normal(size=further.shape[1])
        return rank, exact, system.completed(null[:, None])[:, 0]

    def _further(
        self, system: EffectSystem, nulls: np.ndarray, unit: sparse.csr_array, gram: Elimination
    ) -> tuple[np.ndarray, bool]:
        """Independent null vectors beside the known ones, and whether they are all."""
        size = len(nulls)
        most = max(min(_PROBE_WORK // system.n_cells, _PROBE_NUMBERS // size), _LEAST_PROBES)

        def unknown(vectors: np.ndarray) -> np.ndarray:
            shares = gram.solve(unit.T @ vectors, TOLERANCE, MAX_ITERATIONS)
            return vectors[:, :0] if shares is None else vectors - unit @ shares

        found, nulls = nulls[:, :0], unknown(nulls)
        if np.linalg.norm(nulls) < _NULL_SIZE / 10:
            return found, True
        system, nulls = system.unweighted(), nulls / np.linalg.norm(nulls)
        while True:
            # The second solve removes what the first left in weak directions.
            found = np.hstack([found, unknown(system.null_parts(nulls))])
            basis, sizes, _ = np.linalg.svd(found, full_matrices=False)
            count, tried = int(np.count_nonzero(sizes > _NULL_SIZE)), found.shape[1]
            if (complete := count < tried - 1) or tried >= most:
                return basis[:, :count] * sizes[:count], complete
            nulls = system.null_parts(self._rng.normal(size=(size, min(max(tried, 3), most - tried))))

    def normalise(self, effects: list[np.ndarray], sets: Sequence[int], orders: Sequence[np.ndarray]) -> None:
        """Move constants toward the earlier of `sets`, in place, leaving each row's sum as it is.

        `orders` are those of all but the first. In each component, the first level in its order becomes zero.
        """
        pairs = self._pairs | {
            (j, i): Components(c.count, c.right, c.left) for (i, j), c in self._pairs.items()
        }
        for place in reversed(range(1, len(sets))):
            j, order = sets[place], orders[place - 1]
            i = max(sets[:place], key=lambda i: pairs[i, j].count)
            shifts = effects[j][order[np.unique(pairs[i, j].right[order], return_index=True)[1]]]
            effects[i] += shifts if len(shifts) == 1 else shifts.take(pairs[i, j].left, axis=0)
            effects[j] -= shifts.take(pairs[i, j].right, axis=0)


def _indicators(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)
