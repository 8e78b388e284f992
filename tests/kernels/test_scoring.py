"""The linear predictor is the same to the bit on either route."""

import numpy as np
import pyarrow as pa
import pytest

import bigreg
from bigreg.kernels.route import route
from bigreg.linalg.one_hot import OneHot, predictor


def test_the_predictor_is_the_product_with_the_spelled_out_matrix():
    rng, n = np.random.default_rng(0), 2_500
    numbers = [rng.normal(size=n), rng.normal(size=n).astype("f4"), rng.integers(0, 9, n, np.int8)]
    numbers = [*rng.normal(size=(9, n)), *numbers]
    one_hots = [OneHot(rng.integers(0, 3, n), 3, numbers[-2]), OneHot(rng.integers(0, 40, n), 40)]
    slopes, effects = rng.normal(size=12), [rng.normal(size=one_hot.size) for one_hot in one_hots]
    found = []
    for compiled in (False, True):
        with route(compiled):
            found.append(predictor(n, 2.0, numbers, slopes, list(zip(one_hots, effects, strict=True))))
    x = np.column_stack(
        [*numbers, np.eye(3)[one_hots[0].codes] * numbers[-2][:, None], np.eye(40)[one_hots[1].codes]]
    )
    np.testing.assert_allclose(found[1], 2 + x @ np.concatenate([slopes, *effects]), atol=1e-13)
    assert np.array_equal(*found)


def test_a_model_predicts_alike_on_both_routes(request):
    rng, n = np.random.default_rng(1), 3_000
    levels = {name: rng.choice(list("abcd"), n) for name in "gh"}
    data = pa.table({name: rng.normal(size=n) for name in "xzy"} | levels)
    fit = bigreg.lm("y ~ x * g * h + z:g + I(z^2)", data)
    dense = fit.predict(data).to_dicts()
    request.getfixturevalue("compiled")
    assert fit.predict(data).to_dicts() == dense


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z:g", "y ~ x + offset(z)", "y ~ x + poly(z, 2)"])
def test_a_new_number_that_is_not_finite_is_noticed(formula):
    rng, n = np.random.default_rng(2), 50
    fit = bigreg.lm(formula, {name: rng.normal(size=n) for name in "xzy"} | {"g": rng.choice([*"ab"], n)})
    reports = []
    fit.predict({"x": 1, "z": [0.0, np.nan, np.nan], "g": [*"aac"]}, report=reports.append)
    fit.predict({"x": 1, "z": [0.0, np.nan], "g": "a"}, report=reports.append)
    assert [(report.scored, report.missing_by_column) for report in reports] == [(1, {"z": 2}), (1, {"z": 1})]
    with pytest.raises(bigreg.DataError, match="infinite"):
        fit.predict({"x": 1, "z": [0.0, np.inf], "g": "a"})
