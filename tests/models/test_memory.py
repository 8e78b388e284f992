"""A batch is freed as soon as it has been used, without waiting for the garbage collector."""

import gc

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import bigreg

FORMULA = "y ~ ns(x, 3) + log(z) * g"
USES = {
    "lm": lambda path, fit: bigreg.lm(FORMULA, path, weights="z", subset="x > -2"),
    "predict": lambda path, fit: fit.predict(path, "prediction", keep="g"),
    "augment": lambda path, fit: fit.augment(),
    "clusters": lambda path, fit: fit.tidy(cluster_by="g"),
    "checks": lambda path, fit: (fit.breusch_pagan(), fit.residual_quantiles(), fit.influential()),
    "cv": lambda path, fit: bigreg.cv(FORMULA, path),
    "lm_by": lambda path, fit: bigreg.lm_by("y ~ x", path, by="g"),
    "glm": lambda path, fit: bigreg.glm("I(y > 0) ~ x + g", path, family="binomial"),
    "absorbed": lambda path, fit: bigreg.lm("y ~ x | g", path),
}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("use", USES)
def test_no_batch_is_left_in_a_reference_cycle(use, suffix, tmp_path):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.normal(size=(9_000, 2)), schema=["y", "x"])
    rows = rows.with_columns(z=rng.exponential(size=9_000), g=rng.choice(list("abcde"), 9_000))
    getattr(rows, f"write_{suffix}")(path := tmp_path / f"rows.{suffix}")
    fit = bigreg.lm(FORMULA, path)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        USES[use](path, fit)
        gc.collect()
        held = [*gc.garbage, *gc.get_referents(*gc.garbage)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    large = [
        type(item) for item in held if isinstance(item, pa.RecordBatch | np.ndarray) and item.nbytes > 9_000
    ]
    assert large == []
