"""R's answers for `glm` and `rlm`, as scripts/fixtures/glm.R wrote them."""

import json
from pathlib import Path

import numpy as np
import polars as pl

FIXTURES = Path(__file__).parent / "fixtures"
R = json.loads((FIXTURES / "glm.json").read_text())
PATH = str(FIXTURES / "glm.csv")
DATA = pl.read_csv(PATH, null_values="NA")
COMPLETE = DATA.drop_nulls()


def name_of(case):
    given = case.get("arguments", case)
    return " ".join(value for value in given.values() if isinstance(value, str))


def numbers(values):
    spelled = {"NA": np.nan, "NaN": np.nan, None: np.nan, "Inf": np.inf}
    return np.array([spelled.get(value, value) for value in values], dtype=float)


def assert_like_r(table, expected, rtol=1e-6):
    table = pl.DataFrame(table)
    for name, values in expected.items():
        if name == "term":
            assert table[name].to_list() == values
        else:
            wanted = numbers(values if isinstance(values, list) else [values])
            # A tail probability magnifies the error of its statistic.
            tolerance = {"rtol": 100 * rtol, "atol": 0} if name == "p_value" else {"rtol": rtol, "atol": 1e-9}
            np.testing.assert_allclose(numbers(table[name].to_list()), wanted, err_msg=name, **tolerance)
