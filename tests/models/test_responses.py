"""Each of several responses gets the model that it would get alone, on the rows complete for all."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bigreg

CSV = Path(__file__).parents[1] / "fixtures" / "absorbed.csv"
COMPLETE = pl.read_csv(CSV, null_values="NA").drop_nulls("gappy")


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("z * g", {}),
        ("0 + poly(z, 2, raw = TRUE) + flag", {"weights": "w0", "subset": "age > 18"}),
        ("z + offset(size)", {}),
        ("z + g", {"cluster_by": "firm"}),
        ("z + g", {"vcov": "HAC", "lags": 2}),
        ("z | firm + year", {"vcov": "HC1"}),
        ("g | z ~ age + id", {}),
        ("z", {"ar1": True}),
    ],
)
def test_each_response_is_fitted_as_if_alone(terms, options):
    fits = bigreg.lm(f"cbind(y, gappy, size = log(w)) ~ {terms}", CSV, **options)
    assert list(fits) == ["y", "gappy", "size"]
    for fit, response in zip(fits.values(), ["y", "gappy", "log(w)"], strict=True):
        alone = bigreg.lm(f"{response} ~ {terms}", COMPLETE, **options)
        assert_frame_equal(fit.tidy(), alone.tidy(), rel_tol=1e-8)
        assert fit.accuracy()["rmse"] == pytest.approx(alone.accuracy()["rmse"])


def test_they_share_one_pass(passes):
    fits = bigreg.lm("cbind(y, x, size) ~ z + g", CSV)
    assert fits.glance()["response"].to_list() == ["y", "x", "size"] and passes() == 1
    assert len(fits.tidy(vcov="HC1")) == 12 and passes() == 1


def test_a_dot_leaves_out_the_responses():
    assert list(bigreg.lm("cbind(y, x) ~ .", COMPLETE["y", "x", "z"])["x"].coef()) == ["(Intercept)", "z"]


def test_a_response_cannot_be_a_predictor():
    with pytest.raises(bigreg.FormulaError, match="stands twice"):
        bigreg.lm("cbind(y, x) ~ x", CSV)
