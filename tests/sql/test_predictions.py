"""`to_sql` on real engines gives what `predict` does."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import bigreg
from bigreg.cli import bigreg as command

ODD = ["it's", 'a "b"', "back\\slash\\", "'); DROP TABLE given; --", "é{0}", "two\nlines", "%s :x ?"]
ODD += ["\u202eb", "\x1b[0m", "NULL", "null ", "😀"]


@cache
def sample(new=False):
    """New rows reach further, and have missing values and new levels."""
    rng, n = np.random.default_rng(int(new)), 150 if new else 600
    times = [datetime(2023, 1, 1) + timedelta(seconds=int(s)) for s in rng.integers(0, 6e7, n)]
    x = rng.normal(size=n) * (1 + new)
    rows = pl.DataFrame(
        {
            "x": x,
            "z": rng.uniform(0.1 - new, 4 + new, n).round(2),
            "k": rng.integers(1, 6 + new, n),
            "long": 2**60 + rng.integers(0, 3 + new, n),
            "single": pl.Series(rng.choice([0.1, 0.2, 0.7], n), dtype=pl.Float32),
            "g": rng.choice(["a", "b", "cat", "Dog", "new"][: 4 + new], n),
            "size": pl.Series(rng.choice(["s", "m", "l"], n), dtype=pl.Enum(["s", "m", "l"])),
            'odd "name" {0}': rng.choice(ODD, n),
            "flag": rng.random(n) < 0.4,
            "time": times,
            "day": [time.date() for time in times],
            "y": np.sin(x) + rng.normal(size=n),
            "count": rng.poisson(np.exp(0.2 * x + 1)),
            "event": rng.random(n) < 1 / (1 + np.exp(-x)),
            "cost": rng.gamma(9, 1, n),
        }
    ).with_columns(zoned=pl.col("time").dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Madrid"))
    if not new:
        return rows
    gaps = (pl.when(pl.Series(rng.random(n) > 0.04)).then(name).alias(name) for name in rows.columns)
    return rows.with_columns(gaps).with_columns(pl.when(pl.int_range(n) != 3).then("x").otherwise(np.nan))


def check(engine, model, rows=None, scale="response"):
    (dialect, query), rows = engine, sample(True) if rows is None else rows
    expected = model.predict(rows, unseen="null", scale=scale)["fitted"].to_numpy()
    found = np.array(query(rows, model.to_sql(dialect, scale=scale)), float)
    assert np.isfinite(expected).mean() > 0.2
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


TERMS = [
    "1",
    "x * z + flag + offset(z / 2)",
    "0 + g * x + size:flag",
    'C(g, sum) * C(size, helmert) + ordered(k) + `odd "name" {0}`',
    'relevel(factor(g), "b") + factor(long) + factor(single) + interaction(size, flag):x',
    'factor(k, levels = 1:3, labels = c("u", "v", "u")) + as.numeric(size) + I(size > "s")',
    "cut(x, 4) + cut(z, c(-Inf, 1, 2, Inf), right = FALSE)"
    " + cut(k, c(1, 3, 5), include.lowest = TRUE, labels = FALSE)",
    "poly(x, 8) + poly(z, 2, raw = TRUE):g + scale(k) + center(cost)",
    "poly(x, z, degree = 2) + cbind(k, cost) + poly(count, 1)",
    "bs(x, df = 6) + ns(z, 4):flag + bs(cost, degree = 1, knots = 9) + ns(k, 1)",
    "ns(x, 3) * poly(z, 2) + ns(day, 4)",
    "log(z) + sqrt(z) + log(z, 3):x + log1p(z):k + exp(x) + I(z^-1.5) + I(x^2) + I(k / 2):flag + log2(cost)",
    "abs(x) + sign(x) + floor(x) + round(z, 1) + round(k / 2) + I(k %% 2)"
    " + I(x %/% 0.7) + cbrt(x) + expm1(x)",
    "sin(x) + atan2(x, z) + tanh(x) + asinh(x) + plogis(x) + pnorm(z)"
    " + cospi(x) + as.integer(x) + I(-x * -k)",
    "pmin(x, z) + pmax(x, z, 1, na.rm = TRUE) + clip(z, 1, 2) + I(x > median(x) | !flag & k != 2)",
    'ifelse(is.na(x), 0, x) + ifelse(k > 2, g, "low") + I(size %in% c("s", "l"))'
    " + I(single == 0.1) + xor(flag, z > 1)",
    'I(g == "a") + I(k %in% 2:3) + paste(size, flag, k > 2) + grepl("at", g)'
    ' + startsWith(g, "b") + I(nchar(g) * x)',
    "substr(trimws(g), 1, 1) + paste0(k)",
    "factor(month(day)) + weekdays(time) + hour(time) + year(day) + yday(time) + day(day)"
    " + week(day) + minute(time)",
    'wday(day, week_start = 1) + factor(quarter(time)) + I(day > "2023-06-01")'
    ' + difftime(time, "2023-01-01", units = "days")',
    "lump(g, n = 2) + lump(k, n = 3):x",
    "x + I(2 * x) + g:I(g == 'a' | z > 9 | z < 0)",
    "x + size | g + k",
    "poly(x, 2) | g:flag + long + month(day)",
    "x | g[z] + k",
    "x + nchar(g) + I(k + (z < 0)) | g + k",
    "1 | x ~ z + k",
    'i(k, x, ref = 2) + i(g, ref = "b") + i(size, z)',
    'x + x^2 + i(size, i.k, ref = "l", ref2 = 2) | g',
    'i(k, flag, ref = c(1, 4)) + i(size, ref = c("l", "m")) | g',
    "log10(z) + offset(log(cost))",
]
MODELS = {
    **{terms: lambda rows, terms=terms: bigreg.lm(f"y ~ {terms}", rows) for terms in TERMS},
    **{
        link: lambda rows, link=link: bigreg.glm("event ~ x + g", rows, "binomial", link)
        for link in ("logit", "probit", "cloglog", "cauchit")
    },
    **{
        link: lambda rows, link=link: bigreg.glm("cost ~ x + g", rows, "gamma", link)
        for link in ("inverse", "1/mu^2", "sqrt", "identity")
    },
    "poisson": lambda rows: bigreg.glm("count ~ x + offset(log(cost)) | g + k", rows, "poisson"),
    "separated": lambda rows: bigreg.glm(
        'I(event & k != 1 | g == "b" & flag) ~ x + factor(k) + g * flag', rows, "binomial"
    ),
    "no claims": lambda rows: bigreg.glm('I(count * (g != "a")) ~ x + g + offset(log(z))', rows, "poisson"),
    "absorbed, separated": lambda rows: bigreg.glm("I(event & k != 1) ~ x | k + g", rows, "binomial"),
    "negative binomial": lambda rows: bigreg.glm("count ~ x + g", rows, "negative_binomial", theta=2),
    "glm lasso": lambda rows: bigreg.glm("event ~ x + g", rows, "binomial").lasso(0.01),
    "lm by": lambda rows: bigreg.lm_by("y ~ poly(x, 2) + g", rows, ["k", "flag"]),
    "glm by": lambda rows: bigreg.glm_by("I(count * (k != 1)) ~ x + g", rows, "k", family="poisson"),
    "response": lambda rows: bigreg.lm("cbind(y, cost) ~ x + g", rows)["cost"],
    "rlm": lambda rows: bigreg.rlm("y ~ x + g", rows),
    "ar1": lambda rows: bigreg.lm("y ~ x + g", rows, ar1=True),
    "ridge": lambda rows: bigreg.lm("y ~ x + g + z", rows).ridge([1.0]).model(1.0),
    "random slopes": lambda rows: bigreg.gam('y ~ s(x) + s(g, z, bs = "re")', rows),
    "gam": lambda rows: bigreg.gam('y ~ s(x) + s(z, bs = "cc") + s(g, bs = "re")', rows),
    "gam by": lambda rows: bigreg.gam(
        "count ~ size + s(x, by = size, k = 5) + s(z, by = k)", rows, "poisson"
    ),
}


@cache
def fitted(name):
    return MODELS[name](sample())


@pytest.mark.parametrize("name", MODELS)
def test_it_agrees_with_predict(engine, name):
    rows = sample(True)
    check(engine, fitted(name), rows.filter(pl.col("z") != 0))


@pytest.mark.parametrize("name", ["logit", "separated"])
def test_the_scale_of_the_link(engine, name):
    check(engine, fitted(name), scale="link")


def test_no_exposure_and_levels_set_aside_give_exactly_zero(engine):
    rows = pl.DataFrame({"x": [1, 1, None, 1, 1], "g": ["b", "a", "b", "new", "b"], "z": [0, 1, 0, 0, -1]})
    assert engine[1](rows, fitted("no claims").to_sql(engine[0])) == [0, 0, None, None, None]
    check(engine, fitted("no claims"), rows)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_far_rows_fail_no_query(engine, link):
    check(engine, fitted(link), pl.DataFrame({"x": [-1e4, -20, -9, 9, 1e4], "g": "a"}))


@cache
def huge_models():
    wide = pl.DataFrame(np.random.default_rng(0).normal(size=(1200, 1005))).rename({"column_0": "y"})
    wide = wide.with_columns(id=pl.int_range(1200) % 1100)
    return [
        (bigreg.lm("y ~ column_1 | id", wide), wide.select("column_1", "id")[::100]),
        (bigreg.lm("y ~ . - id", wide), wide[:3]),
    ]


def test_thousands_of_terms_and_levels(engine):
    for model, rows in huge_models():
        check(engine, model, rows)


@pytest.mark.parametrize("term", ["hour(zoned)", "toupper(g)"])
def test_sqlite_alone_lacks_zones_and_cases(engine, term):
    model = bigreg.lm(f"y ~ {term}", sample())
    if engine[0] != "sqlite":
        check(engine, model)
        return
    with pytest.raises(bigreg.ModelError, match=r"(Europe/Madrid|toupper\(g\)) for SQLite"):
        model.to_sql("sqlite")


@pytest.mark.parametrize(
    ("term", "named"),
    [
        ("lgamma(z)", "lgamma"),
        ('grepl("^a|b", g)', "grepl"),
        ("I(long %% 2)", "too long"),
        ('I(g < "b")', "order"),
    ],
)
def test_what_sql_lacks_is_refused_by_name(term, named):
    with pytest.raises(bigreg.ModelError, match=named):
        bigreg.lm(f"y ~ {term}", sample()).to_sql("postgresql")


def test_sqlite_s_empty_text_is_a_missing_number():
    with closing(sqlite3.connect(":memory:")) as database:
        query = f"SELECT {fitted('rlm').to_sql('sqlite')} FROM (SELECT '' AS x, 'a' AS g)"
        assert database.execute(query).fetchall() == [(None,)]


def test_the_command_prints_odd_labels_exactly(tmp_path):
    (model := fitted(TERMS[3])).save(path := str(tmp_path / "m.bigreg"))
    assert CliRunner().invoke(command, ["to-sql", path]).stdout == model.to_sql() + "\n"


def test_the_command_prints_a_saved_model(tmp_path):
    fitted("gam").save(path := str(tmp_path / "m.bigreg"))
    printed = CliRunner().invoke(command, ["to-sql", path, "--dialect", "sqlite", "--format", "json"])
    assert json.loads(printed.stdout)["sql"] == fitted("gam").to_sql("sqlite")


def test_times_are_levels_down_to_the_microsecond():
    import duckdb

    ticks = 17 * 10**17 + np.arange(30) % 3 * 1000 + 1000
    rows = pl.DataFrame({"y": np.arange(30.0) % 7, "time": pl.Series(ticks).cast(pl.Datetime("ns"))})
    model = bigreg.lm("y ~ factor(time)", rows)
    found = duckdb.from_arrow(rows.to_arrow()).project(model.to_sql()).fetchall()
    np.testing.assert_allclose(np.ravel(found), model.predict()["fitted"])
    finer = rows.with_columns(time=pl.Series(ticks + 1).cast(pl.Datetime("ns")))
    with pytest.raises(bigreg.ModelError, match="nanoseconds of time"):
        bigreg.lm("y ~ factor(time)", finer).to_sql()
