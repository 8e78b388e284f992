import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import bigreg

FORMULA = (
    "y ~ poly(scale(x), 3) + ns(z, df = 4) + cut(z, 3) + I(abs(x - median(x))) + as.numeric(factor(g))"
    " + relevel(interaction(g, x > 0), 'b.TRUE') + factor(wday(at))"
)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {name: rng.normal(size=400) for name in "xyz"}
        | {
            "g": rng.choice(["a", "b"], 400),
            "at": [datetime(2026, 1, 1) + timedelta(hours=h) for h in range(400)],
        }
    )


@pytest.fixture
def folder(rows, tmp_path):
    (tmp_path / "data").mkdir()
    for number, piece in enumerate(rows.sort("x").iter_slices(90)):
        piece.write_parquet(tmp_path / "data" / f"{number}.parquet")
    return tmp_path / "data"


def test_a_loaded_model_predicts_with_the_basis_of_its_fit(rows, folder, tmp_path):
    expected = bigreg.lm(FORMULA, rows).predict(rows).head(3)
    bigreg.lm(FORMULA, folder).save(tmp_path / "model")
    np.testing.assert_allclose(bigreg.load(tmp_path / "model").predict(rows.head(3)), expected, rtol=1e-9)


def test_learning_is_the_same_from_the_cache_and_in_other_processes(folder, tmp_path):
    expected = bigreg.lm(FORMULA, folder).tidy()
    for options in ({"cache": tmp_path / "c"}, {"cache": tmp_path / "c"}, {"scheduler": "processes"}):
        assert bigreg.lm(FORMULA, folder, **options).tidy().equals(expected)


def test_transforms_load_neither_pandas_nor_scipy_stats(folder):
    check = "assert not {'pandas', 'scipy.stats'} & set(sys.modules)"
    script = f"import sys, bigreg; bigreg.lm({FORMULA + ' + factor(sign(z)/3)'!r}, {str(folder)!r}); {check}"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_deepest_expression_allowed_can_be_evaluated(rows):
    deep = "abs(" * 115 + "x" + ")" * 115
    estimates = [bigreg.lm(f"y ~ {term}", rows).tidy()["estimate"] for term in (deep, "abs(x)")]
    assert estimates[0].equals(estimates[1])
