"""The linear predictor is the same to the bit on either route."""

import numpy as np
import pyarrow as pa

import bigreg
from bigreg.kernels.route import route
from bigreg.linalg.one_hot import OneHot, predictor


def test_the_predictor_is_the_product_with_the_spelled_out_matrix():
    rng, n = np.random.default_rng(0), 2_500
    numbers = [rng.normal(size=n), rng.normal(size=n).astype("f4"), rng.integers(0, 9, n, np.int8)]
    one_hots = [OneHot(rng.integers(0, 3, n), 3, numbers[1]), OneHot(rng.integers(0, 40, n), 40)]
    slopes, effects = rng.normal(size=3), [rng.normal(size=one_hot.size) for one_hot in one_hots]
    found = []
    for compiled in (False, True):
        with route(compiled):
            found.append(predictor(n, 2.0, numbers, slopes, list(zip(one_hots, effects, strict=True))))
    x = np.column_stack(
        [*numbers, np.eye(3)[one_hots[0].codes] * numbers[1][:, None], np.eye(40)[one_hots[1].codes]]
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
