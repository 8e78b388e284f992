"""Plots show what was planted, at any size, and keep users' text as text."""

import subprocess
import sys
from datetime import date
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from row_data import ROWS, close, cut, simulated
from scipy.special import ndtr

import bigreg
from bigreg.diagnostics.plots.plot import KINDS
from bigreg.output.figures import MODEL, TREND

pytestmark = pytest.mark.filterwarnings("error")


def planted(rows):
    """A curve in x, and an outlier in row 78."""
    return simulated(rows).with_columns(pl.col("y") + pl.col("x") ** 2 + 100 * (pl.int_range(pl.len()) == 77))


def line(axes, colour, style="-"):
    drawn = (each for each in axes.lines if (each.get_color(), each.get_linestyle()) == (colour, style))
    return next(drawn).get_xydata()


@pytest.mark.parametrize(("rows", "n_passes"), [(200, 1), (60_000, 2)])
def test_the_outlier_is_labelled_and_does_not_squash_the_curve(rows, n_passes, passes):
    model = bigreg.lm("y ~ x + z + g", cut(planted(rows), 25_000))
    passes()
    figure = model.plot()
    assert passes() == n_passes
    for axes in figure.axes:
        assert any(text.get_text().startswith("row 78") for text in axes.texts)
    axes = model.plot("partial_residuals", "x").axes[0]
    x, y = line(axes, TREND).T
    assert np.polyfit(x, y, 2)[0] == pytest.approx(1, abs=0.35 if rows == 200 else 0.05)
    assert axes.get_ylim()[1] < 60


def test_the_density_counts_every_row():
    figure = bigreg.lm("y ~ x + g", planted(20_000)).plot("observed")
    assert figure.axes[0].images[0].get_array().sum() == 20_000 - 1
    assert "all 20,000 rows" in figure.get_supxlabel() and "off the scale" in figure.get_supxlabel()


def test_the_normal_plot_of_many_rows_is_that_of_all_of_them():
    model = bigreg.lm("y ~ x + g", planted(20_000))
    normal, shown = model.plot().axes[1].collections[0].get_offsets().data[:-1].T
    ranks = np.round(ndtr(normal) * 20_000 - 0.5).astype(int)
    np.testing.assert_allclose(shown, model.augment()["std_resid"].sort().gather(ranks), atol=2e-3)


@pytest.mark.parametrize("rows", [200, 20_000])
def test_the_fitted_curve_and_its_band_are_the_predictions(rows):
    model = bigreg.lm("y ~ x + I(x^2)", planted(rows))
    (axes,) = model.plot("fit").axes
    x, fitted = line(axes, MODEL).T
    wanted = model.predict(pl.DataFrame({"x": x}), "prediction")
    close(fitted, wanted["fitted"])
    close(line(axes, MODEL, "--")[:, 1], wanted["lower"])


@pytest.mark.parametrize("kind", ["diagnostics", "fit", "correlations"])
def test_every_text_is_on_the_figure_and_clear_of_the_other_panels(kind):
    data = simulated(200).with_columns(
        pl.col("y") * 1e7, pl.col("g") + " is a long name", h=pl.col("z") > 0.5, k=pl.col("x") > 1
    )
    figure = bigreg.lm("y ~ g + x + z + h + k", data).plot(kind)
    for _ in range(2):
        figure.draw_without_rendering()
        boxes = [each.get_tightbbox() for each in [*figure.axes, *figure.texts]]
        assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
        figure.suptitle("A title")


def test_added_variables_are_residuals_on_the_others():
    data = simulated(200)
    points = bigreg.lm("y ~ x + z + g", data).plot("added_variable", "x").axes[0].collections[0].get_offsets()
    for found, name in zip(points.data.T, "xy", strict=True):
        close(found, bigreg.lm(f"{name} ~ z + g", data).augment()["resid"], 1e-7)


def test_coefficient_intervals_follow_the_stored_covariance():
    model = bigreg.lm("y ~ x + z", ROWS).with_vcov("HC3")
    segments = np.array(model.plot("coefficients", level=0.9).axes[0].collections[0].get_segments())
    close(segments[:, :, 0], model.tidy(0.9).select("conf_low", "conf_high")[1:])


@pytest.mark.parametrize("kind", list(KINDS)[1:])
def test_names_stay_text(kind, tmp_path):
    data = simulated(60).select(
        pl.col("y").alias(r"$\bad$"), pl.col("x").alias("_$x^$"), g=pl.col("g") + "$_$\x1b"
    )
    terms = "i(g, `_$x^$`, ref = TRUE)" if kind == "events" else "."
    bigreg.lm(rf"`$\\bad$` ~ {terms}", data).plot(kind, out=tmp_path / "plot.svg")
    drawn = (tmp_path / "plot.svg").read_text()  # It names each text as it was drawn.
    assert "_$x^$" in drawn or "bad$" in drawn


@pytest.mark.parametrize("rows", [40, 6000])
def test_awkward_models_are_drawn(rows):
    number = pl.int_range(pl.len())
    data = simulated(rows).with_columns(
        day=date(2024, 1, 1) + pl.duration(days=number % 300),
        w=number % 3,
        lone=number == 1,
        twice=2 * pl.col("x"),
    )
    model = bigreg.lm("y ~ 0 + x * g + twice + day + lone + I(x * z) + offset(z)", data, weights="w")
    titles = [axes.get_title("left") for axes in model.plot("fit").axes]
    assert titles == [
        "x, less its interactions",
        "g, less its interactions",
        "twice",
        "day",
        "lone",
        "I(x * z)",
    ]
    assert bigreg.lm("y ~ 1", data).plot().png().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "pie"}, "must be one of"),
        ({"kind": "terms", "terms": "xx"}, "did you mean 'x'"),
        ({"terms": "x"}, "for a plot of terms"),
        ({"out": "plot.bmp"}, "end its name"),
        ({"level": 95}, "level"),
    ],
)
def test_refusals_come_before_any_pass(arguments, message, passes):
    model = bigreg.lm("y ~ x", ROWS)
    passes()
    with pytest.raises(bigreg.OptionError, match=message):
        model.plot(**arguments)
    assert passes() == 0


def test_only_plots_need_matplotlib(tmp_path):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    bigreg.lm("y ~ x", tmp_path / "rows.parquet").save(tmp_path / "m.bigreg")
    script = """
import sys, bigreg
sys.modules["matplotlib"] = None
model = bigreg.load("m.bigreg")
model.diagnose(), model.tidy(cluster_by="firm"), model.augment()
assert "pandas" not in sys.modules and "scipy.stats" not in sys.modules
model.report("report.html")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "BigregError: Plotting needs matplotlib" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.bigreg", "rows.parquet"]


def test_searches_draw_their_own_tables(tmp_path):
    data = simulated(300).with_columns(noise=np.random.default_rng(1).normal(size=300))
    model, folds = bigreg.lm("y ~ .", data), bigreg.cv("y ~ .", data)
    steps = model.step(direction="forward").steps
    close(steps.plot(tmp_path / "steps.png").axes[0].lines[0].get_ydata(), steps["criterion"])
    assert (tmp_path / "steps.png").read_bytes().startswith(b"\x89PNG")

    subsets = model.subsets()
    grid = subsets.plot("cp").axes[0].collections[0].get_array()
    assert (~grid.mask[0]).tolist() == subsets.which[np.argmin(subsets["cp"])].tolist()

    for validated in (
        folds.score("y ~ x", "y ~ x + g"),
        folds.subsets(),
        folds.lasso([1, 0.1, 0]),
        folds.pls(),
    ):
        close(validated.plot().axes[0].lines[0].get_ydata(), validated["rmse"])

    strongest = model.lasso([1, 0]).plot().axes[0].lines[0]
    assert strongest.get_label().strip() == "x"
    close(strongest.get_ydata()[-1], model.coef()["x"] * data["x"].std(ddof=0), 1e-6)

    curve = model.boxcox()
    x, y = curve.plot().axes[0].lines[0].get_data()
    assert x[y.argmax()] == curve.best
