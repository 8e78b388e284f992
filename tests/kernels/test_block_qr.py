"""Whichever way a block is factored, it keeps the digits of Householder QR."""

import numpy as np
import pytest

from bigreg.kernels.route import route as taking
from bigreg.linalg import block as blocks
from bigreg.linalg import block_qr, cholesky_qr
from bigreg.linalg.block_qr import Grouping, factor_rows

N = 3_000


def grouping(values, *slopes):
    levels, codes = np.unique(values, return_inverse=True)
    return Grouping(codes, len(levels), slopes)


def block(kind, rng):
    x, z, e = rng.normal(size=(3, N))
    g, h, rare = rng.integers(0, 12, N), rng.integers(0, 5, N), np.minimum(rng.zipf(1.7, N), 60)
    return {
        "plain": ([], [x, z, x + z + e]),
        "nearly perfect": ([], [x, z, x + z + 1e-9 * e]),
        "collinear": ([], [x, z, x - 3 * z, x + 1e-6 * z + 1e-7 * e, np.full(N, 0.1), e]),
        "powers": ([], [(x + 5) ** power for power in range(1, 9)]),
        "far": ([grouping(g)], [x + 1e9, z + 1e5 * g, e]),
        "explained by a small factor": ([grouping(g), grouping(h)], [x + 1e6 * h, 2.5 * h, e]),
        "nested": ([grouping(g), grouping(g // 3), grouping(h)], [x, e]),
        "crossed": ([grouping(g), grouping(h), grouping(rare % 4), grouping(0 * h)], [x, e]),
        "slopes": ([grouping(g, x + 1e6), grouping(h, x + 1e6, z)], [e]),
        "rare levels": ([grouping(rare, x, z), grouping(h)], [e]),
        "tiny units": ([grouping(h)], [x * 1e-170, z * 1e-160, e]),
        "huge units": ([grouping(h)], [x * 1e160, z, e]),
        "integers": ([grouping(h)], [g.astype(np.int8), z.astype(np.float32), e]),
    }[kind]


KINDS = [
    *("plain", "nearly perfect", "collinear", "powers", "far", "explained by a small factor", "nested"),
    *("slopes", "rare levels", "tiny units", "huge units", "integers", "crossed"),
]
ROUTES = {
    "householder": [(block_qr, "_SMALL_WORK", np.inf)],
    "householder in pieces": [(block_qr, "_SMALL_WORK", np.inf), (block_qr, "_MAX_DENSE", 10_000)],
    "cholesky": [(block_qr, "_SMALL_WORK", 0), (blocks, "_RUN", 700)],
    "kernel": [(block_qr, "_SMALL_WORK", 0)],
    "kernel in runs": [(block_qr, "_SMALL_WORK", 0), (blocks, "_RUN", 700)],
    "kernel and BLAS": [(block_qr, "_SMALL_WORK", 0), (blocks, "WIDE", 0)],
    "cholesky in halves": [(block_qr, "_SMALL_WORK", 0), (cholesky_qr, "_MAX_RESIDUALS", 2_500)],
}


def spelled_out(groupings, numbers):
    indicators = [np.eye(g.size)[g.codes] for g in groupings] or [np.ones((N, 1))]
    slopes = [np.eye(g.size)[g.codes] * slope[:, None] for g in groupings for slope in g.slopes]
    return np.column_stack([np.ones(N), *indicators, *slopes, *numbers])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_combination_of_columns_keeps_its_norm(kind, route, weighted, monkeypatch):
    for patch in ROUTES[route]:
        monkeypatch.setattr(*patch)
    rng = np.random.default_rng(KINDS.index(kind))
    groupings, numbers = block(kind, rng)
    weights = rng.lognormal(0, 3, N) if weighted else None
    rows = spelled_out(groupings, numbers) * (np.sqrt(weights)[:, None] if weighted else 1)
    scale = abs(rows).max(axis=0)
    scale *= np.linalg.norm(rows / scale, axis=0)

    with taking(route.startswith("kernel")):
        factor = factor_rows(groupings, numbers, weights).dense() / scale

    # The singular directions include the nearly null ones, where cross-products would leave 1e-8.
    _, norms, directions = np.linalg.svd(rows / scale, full_matrices=False)
    assert np.linalg.norm(factor @ directions.T, axis=0) == pytest.approx(norms, rel=1e-10, abs=2e-14)
    assert abs(factor.T @ factor - (rows / scale).T @ (rows / scale)).max() <= 1e-12
