"""The data and R's answers that the tests of residuals, robust errors and plots share."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from cut_table import CutTable

import bigreg

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = pl.read_csv(FIXTURES / "rows.csv", null_values="NA")
ANSWERS = {case["name"]: case for case in map(json.loads, (FIXTURES / "rows.jsonl").read_text().splitlines())}


def cut(frame, rows):
    """A source with partitions of `rows` rows, each in two batches."""
    return CutTable(frame.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest()).to_batches()[0], rows)


def fitted(name, rows=1000):
    return bigreg.lm(data=cut(ROWS, rows), **ANSWERS[name]["model"])


def close(found, wanted, rtol=1e-9):
    np.testing.assert_allclose(np.array(found, dtype=float), np.array(wanted, dtype=float), rtol=rtol)


def simulated(rows, seed=0):
    """A linear model that is right, on `x`, `z` and the factor `g`."""
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=rows), rng.uniform(size=rows), rng.integers(3, size=rows)
    y = 30 + 2 * x - z + g + rng.normal(size=rows)
    return pl.DataFrame({"y": y, "x": x, "z": z, "g": pl.Series(["a", "b", "c"]).gather(g)})
