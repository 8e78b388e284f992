import numpy as np
import pytest

from bigreg.linalg.moves import Workspace
from bigreg.linalg.solve import Tolerance
from bigreg.linalg.triangular import triangle


@pytest.mark.parametrize("gap", [1, 1e-6, 0], ids=["plain", "nearly aliased", "aliased"])
def test_scores_stay_right_through_many_moves(gap):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(90, 50)), rng.normal(size=90)
    x[:, 40:45] = x[:, :5] + x[:, 5:10] + gap * x[:, 40:45]
    tolerance = Tolerance(np.full(50, 1e-12), np.zeros(50))
    workspace, held = Workspace(triangle(np.column_stack([x, y])), tolerance, 90), set()

    def fit(columns):
        chosen = x[:, sorted(columns)]
        estimates, _, rank, _ = np.linalg.lstsq(chosen, y, rcond=1e-11)
        return np.array([rank, np.square(y - chosen @ estimates).sum()])

    for count in [45, *rng.choice([1, 1, 1, 4, 40], 30)]:
        moving = set(rng.choice(50, count, replace=False).tolist())
        workspace.leave(moving & held)
        workspace.enter(sorted(moving - held))
        held ^= moving
        inside, outside, present = sorted(held), sorted(set(range(50)) - held), fit(held)
        close = {"abs": 1e-7 if 0 < gap < 1 else 1e-10}
        assert [workspace.rank, workspace.rss] == pytest.approx(present, **close)
        blocks = [inside[:1], inside[-1:], inside[1:4]]
        for block, df, sum_sq in zip(blocks, *workspace.losses(blocks), strict=True):
            assert [-df, sum_sq] == pytest.approx(fit(held - set(block)) - present, **close)
        df, sum_sq = workspace.loss_after(inside[-2:], inside[:2])
        assert [-df, sum_sq] == pytest.approx(fit(inside[2:-2]) - fit(inside[:-2]), **close)
        blocks = [outside[:1], outside[-2:]]
        for block, *after in zip(blocks, *workspace.after_entering(blocks), strict=True):
            assert after == pytest.approx(fit(held | set(block)), **close)
