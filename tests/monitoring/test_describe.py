"""`describe` against numpy and polars."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import bigreg
from bigreg.cli import bigreg as command
from bigreg.engine import planning

N = 80_000


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=N)
    return pl.DataFrame(
        {
            "x": pl.Series(np.where(rng.random(N) < 0.1, np.nan, x)).fill_nan(None),
            "far $x$": 1e9 + x + rng.normal(size=N),
            "k": rng.integers(0, 9, N),
            "g": rng.choice(["a", "b", "c", "d"], N, p=[0.1, 0.5, 0.15, 0.25]),
            "flag": x > 1,
            "id": [f"row {k}" for k in range(N)],
            "day": date(2024, 2, 29),
            "empty": pl.Series([None] * N, dtype=pl.Float64),
        }
    )


def test_numbers_and_levels_are_exact(rows):
    found = bigreg.describe(rows)
    by_name = {row["column"]: row for row in found.to_dicts()}
    assert found["n_missing"] == list(rows.null_count().row(0))
    for name in ("x", "far $x$", "k"):
        x, row = rows[name].drop_nulls().to_numpy(), by_name[name]
        quartiles = [row[key] for key in ("min", "q1", "median", "q3", "max")]
        assert quartiles == pytest.approx(np.quantile(x, [0, 0.25, 0.5, 0.75, 1]), rel=1e-15)
        assert [row["mean"], row["sd"]] == pytest.approx([x.mean(), x.std(ddof=1)], rel=1e-9)
    assert list(found.levels["g"].items()) == rows["g"].value_counts(sort=True).rows()
    assert [by_name[name]["n_levels"] for name in ("g", "flag", "id")] == [4, 2, None]
    assert by_name["empty"]["mean"] is by_name["empty"]["median"] is None
    assert "id has more than 20,000 levels" in found.notes[0]
    assert "2024-02-29" in found.notes[1]


@pytest.mark.parametrize("compiled", [False, True])
def test_quartiles_are_exact_on_awkward_numbers(monkeypatch, compiled):
    monkeypatch.setattr(planning, "is_large", lambda *_: compiled)
    rng, n = np.random.default_rng(0), 4001
    x = rng.normal(size=n)
    columns = {
        "widening": x * np.geomspace(1e-200, 1e200, n),
        "sorted": np.sort(x),
        "negative": -np.exp(9 * x),
        "beside zero": rng.choice([-1e6, -5e-324, -0.0, 5e-324, 1e6], n),
        "last bits": 1 + rng.integers(0, 9, n) * 2.0**-52,
        "constant": np.full(n, -7.0),
        "zero": np.zeros(n),
        "greatest": rng.choice([1.7976931348623157e308, 1e308], n),
        "too wide": rng.uniform(-1, 1, n) * 1.7e308,
        "late infinity": np.append(x[1:], np.inf),
        "single": x.astype(np.float32),
    }
    found = bigreg.describe(pl.DataFrame(columns).iter_slices(500))
    for key, rank in {"q1": 1000, "median": 2000, "q3": 3000}.items():
        assert found[key] == [np.sort(own)[rank] for own in columns.values()]


def test_a_stream_of_many_columns_is_read_once():
    x = np.random.default_rng(0).normal(size=(1001, 70))
    found = bigreg.describe(iter([pl.DataFrame(x[:500]), pl.DataFrame(x[500:])]))
    assert found["median"] == np.median(x, axis=0).tolist()


def test_infinities_lists_and_no_rows():
    rows = pl.DataFrame({"x": [1.0, np.inf, 2, 3, np.nan], "list": [[1]] * 5})
    (row,) = bigreg.describe(rows).to_dicts()
    assert (row["n_missing"], row["mean"], row["median"], row["max"]) == (1, np.inf, 2.5, np.inf)
    assert bigreg.describe(rows[:0], "x")["mean"] == [None]


def test_the_plot_has_every_row_and_the_correlations(rows):
    figure = bigreg.describe(rows, ["x", "far $x$", "g"]).plot()
    (counts,) = bigreg.describe(rows, "k").plot().axes[0].patches
    assert counts.get_data().values.tolist() == np.bincount(rows["k"]).tolist()
    assert figure.axes[0].patches[0].get_data().values.sum() == rows["x"].count()
    expected = np.corrcoef(rows.select("x", "far $x$").drop_nulls().to_numpy().T)
    np.testing.assert_allclose(figure.axes[3].images[0].get_array(), expected, rtol=1e-6)


def test_the_command_prints_json_and_draws(rows, tmp_path):
    rows.write_parquet(path := str(tmp_path / "rows.parquet"))
    arguments = ["describe", path, "--format", "json", "--plot", str(tmp_path / "a.png")]
    printed = json.loads(CliRunner().invoke(command, arguments, catch_exceptions=False).stdout)
    assert (printed["n_rows"], [row["column"] for row in printed["rows"]]) == (N, rows.columns)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_times_print_as_days():
    days = pl.date_range(pl.date(2013, 1, 1), pl.date(2013, 1, 5), eager=True)
    printed = str(bigreg.describe({"day": days, "time": days.cast(pl.Datetime), "none": days.clear(5)}))
    assert printed.count("2013-01-03") == 4  # The means and the medians.
