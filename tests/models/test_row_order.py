"""What depends on the order of the rows refuses another order, and nothing else does."""

import polars as pl
import pytest
from row_data import close, cut, simulated

import bigreg

ROWS = simulated(300).with_columns(
    w=1.0 * (pl.int_range(pl.len()) % 7 > 0),
    answer=pl.when(pl.col("y") > 31).then(pl.lit("yes")).otherwise(pl.lit("no")),
)
SWAPPED = pl.concat([ROWS[:100], ROWS[200:290], ROWS[100:200], ROWS[290:]])  # As files that were renamed.
SHUFFLED = ROWS.sample(fraction=1, shuffle=True, seed=0)
MODELS = {
    "lm": lambda rows: bigreg.lm("y ~ x + g", rows, weights="w", subset="z > 0.1"),
    "submodel": lambda rows: bigreg.lm("y ~ x + g", rows).submodel("y ~ x"),
    "extended": lambda _: bigreg.lm("y ~ x", ROWS[:120]).extend(ROWS[120:]),
    "validated": lambda rows: bigreg.cv("y ~ x + g", rows, folds=3).best,
    "absorbed": lambda rows: bigreg.lm("y ~ x | g", rows, weights="w"),
    "glm": lambda rows: bigreg.glm("answer ~ x", rows, family="binomial", weights="w"),
    "rlm": lambda rows: bigreg.rlm("y ~ x", rows),
}


def errors(model, **options):
    return model.tidy(**options)["std_error"]


@pytest.mark.parametrize("kind", MODELS)
def test_newey_west_takes_the_order_of_the_fit_alone(kind, tmp_path):
    MODELS[kind](cut(ROWS, 70)).save(tmp_path / "model.bigreg")
    ROWS.write_csv(tmp_path / "rows.csv", float_precision=13)
    model = bigreg.load(tmp_path / "model.bigreg")
    close(errors(model, lags=3, data=tmp_path / "rows.csv"), errors(model, lags=3, data=ROWS))
    close(errors(model, vcov="HC1", data=SHUFFLED), errors(model, vcov="HC1", data=ROWS))
    with pytest.raises(bigreg.DataError, match="another order"):
        model.tidy(lags=3, data=SHUFFLED)


@pytest.mark.parametrize("origin", [0, 1e9])
def test_durbin_watson_refuses_a_file_that_was_reordered(origin, tmp_path):
    ROWS.with_columns(pl.col("y") + origin).write_parquet(tmp_path / "rows.parquet")
    model = bigreg.lm("y ~ x", tmp_path / "rows.parquet")
    SWAPPED.with_columns(pl.col("y") + origin).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(bigreg.DataError, match="another order"):
        model.durbin_watson()


def test_values_that_are_all_rounded_down_are_not_another_order(tmp_path):
    rows = simulated(5000).with_columns(y=(1 + 3 * (pl.int_range(pl.len()) % 2)) / 3)
    rows.write_csv(tmp_path / "rows.csv", float_precision=11)
    model = bigreg.lm("y ~ x", rows)
    close(errors(model, lags=3, data=tmp_path / "rows.csv"), errors(model, lags=3))


def test_an_update_needs_the_order_only_to_exclude_rows_or_for_ar1():
    plain = bigreg.lm("y ~ x", ROWS)
    assert plain.update(". ~ . + z", data=SWAPPED).coef() == pytest.approx(plain.update(". ~ . + z").coef())
    with pytest.raises(bigreg.DataError, match="another order"):
        plain.update(exclude=[150], data=SWAPPED)
    with pytest.raises(bigreg.DataError, match="another order"):
        bigreg.lm("y ~ x", ROWS, ar1=True).update(". ~ . + z", data=SWAPPED)
