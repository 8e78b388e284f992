"""A batch is freed as soon as it has been used, and what cannot fit is never allocated."""

import gc
import tracemalloc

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
    USES[use](path, fit)  # Importing and compiling leave garbage of their own.
    gc.collect()
    gc.freeze()  # What is left need not be looked through again.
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


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
@pytest.mark.parametrize("fit", [bigreg.lm, bigreg.glm, bigreg.rlm])
def test_levels_that_outgrow_the_budget_are_refused_before_their_matrices_are_made(fit, scheduler):
    codes = np.arange(50_000)
    rows = pl.DataFrame({"y": np.sin(codes), "a": codes % 2_500, "b": codes // 20})
    tracemalloc.start()
    try:
        with pytest.raises(bigreg.OptionError, match=r"4,999 or more columns needs about 1\.\d+ ?GB.*absorb"):
            fit("y ~ factor(a) + factor(b)", rows, memory="400MB", scheduler=scheduler)
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()
