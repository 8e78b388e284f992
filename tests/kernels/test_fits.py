"""Whole fits on the compiled route: its answers, its bits on every scheduler, and who loads numba."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigreg

FITS = {
    "numbers": lambda data, **options: bigreg.lm("y ~ x + z + I(x - z) + count", data, **options),
    "factors": lambda data, **options: bigreg.lm("y ~ x * g + z:h + h + k", data, weights="w", **options),
    "poisson": lambda data, **options: bigreg.glm("count ~ x + g + h", data, family="poisson", **options),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    rng, n = np.random.default_rng(0), 30_000
    x, z, e = rng.normal(size=(3, n))
    factors = {
        name: rng.integers(0, size, n).astype(str) for name, size in zip("ghk", (3, 7, 40), strict=True)
    }
    numbers = {"x": x + 1e4, "z": z.astype("f4"), "w": rng.poisson(2, n), "count": rng.poisson(np.exp(x / 2))}
    path = tmp_path_factory.mktemp("fits") / "rows.parquet"
    for file in (path, path.with_name("copy.parquet")):
        pq.write_table(pa.table({"y": x + z + e, **numbers, **factors}), file, row_group_size=7_000)
    return path


@pytest.mark.parametrize("kind", FITS)
def test_the_routes_agree(kind, path, request):
    def answers():
        table = FITS[kind](path).tidy().to_dicts()
        return np.array([[row["estimate"], row["std_error"]] for row in table], float)

    plain = answers()
    request.getfixturevalue("compiled")
    assert answers() == pytest.approx(plain, rel=1e-8, nan_ok=True)


@pytest.mark.parametrize("kind", FITS)
def test_the_bits_depend_on_neither_scheduler_nor_memory(kind, path, compiled, monkeypatch):
    monkeypatch.setattr("bigreg.engine.planning._SMALL", 0)
    choices = [{"scheduler": "sync"}, {"scheduler": "threads"}, {"memory": "200MB"}]
    first, *others = (FITS[kind]([path, path.with_name("copy.parquet")], **c).coef() for c in choices)
    assert others == [first, first]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_number_that_is_not_finite_is_noticed(value, compiled):
    x = np.arange(1000.0)
    rows = pa.table({"y": np.sin(x), "x": np.where(x == 501, value, x)})
    if np.isnan(value):
        assert bigreg.lm("y ~ x", rows).run["rows_used"] == 999
    else:
        with pytest.raises(bigreg.DataError, match="'x' has an infinite value"):
            bigreg.lm("y ~ x", rows)


def test_a_small_job_loads_no_numba_and_its_loops_have_the_same_bits(path):
    program = f"""
import sys, bigreg.kernels.compiler
bigreg.kernels.compiler._INTERPRETED_SECONDS = float("inf")  # However slow the machine is.
fit = bigreg.lm("y ~ x + g * k", {str(path)!r})
fit.summary(), fit.anova(), fit.predict({str(path)!r}).to_dicts()
bigreg.glm("count ~ x + g", {str(path)!r}, family="poisson")
bigreg.cv("y ~ x + g", {str(path)!r}).tidy(), bigreg.lm_by("y ~ x", {str(path)!r}, "g").tidy()
print(bigreg.lm("y ~ x | g + k", {str(path)!r}, subset="x > 10002").tidy(cluster_by="g").rows())
assert "numba" not in sys.modules
"""
    interpreted = subprocess.check_output([sys.executable, "-c", program], text=True)
    compiled = bigreg.lm("y ~ x | g + k", path, subset="x > 10002").tidy(cluster_by="g").rows()
    assert interpreted == f"{compiled}\n"
