"""A call that belongs to another library, or to another function, is answered with the right one."""

import polars as pl
import pytest

import bigreg

ROWS = pl.DataFrame({"y": [1.0, 3, 2, 5, 4], "x": [1.0, 2, 3, 4, 6]})
FIT = bigreg.lm("y ~ x", ROWS)


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("params", "coef"),
        ("rsquared", "glance"),
        ("resid", "augment"),
        ("conf_int", "confint"),
        ("tdy", "tidy"),
    ],
)
def test_an_unknown_attribute_points_to_the_method(name, answer):
    with pytest.raises(AttributeError, match=f"has no '{name}'.*{answer}"):
        getattr(FIT, name)


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        (lambda: FIT.predict(newdata=ROWS), "as data"),
        (lambda: FIT.summary(cov_type="HC1"), "vcov="),
        (lambda: FIT.confint(alpha=0.05), "level="),
        (lambda: bigreg.lm("y ~ x", ROWS, wieghts="x"), "did you mean 'weights'"),
        (lambda: bigreg.lm("y ~ x", ROWS, qq=1), "subset.*cluster_by"),
    ],
)
def test_an_unknown_option_points_to_the_known_ones(call, answer):
    with pytest.raises(bigreg.OptionError, match=answer):
        call()


def test_a_model_counts_its_rows():
    assert FIT.nobs == 5
