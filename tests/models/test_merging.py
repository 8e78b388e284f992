"""`merge` and `extend` against `lm` on all the rows."""

import os
import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bigreg
from bigreg.sources import concat, open_source


def make_rows(seed, levels="pqr", n=150):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.normal(size=n) + seed,
            "z": rng.normal(size=n),
            "a": rng.choice(list(levels), n),
            "b": rng.choice(list("uvwx"), n),
            "k": rng.integers(3, size=n),
            "w": rng.integers(4, size=n) / 2,
        }
    )
    return frame.with_columns(pl.when(pl.Series(rng.random(n) > 0.05)).then("z"))


FIRST, SECOND, THIRD = make_rows(1, "qr"), make_rows(2, "pqstuv"), make_rows(3, "rs")
BOTH = pl.concat([FIRST, SECOND])


def same_fit(fit, expected):
    assert_frame_equal(fit.tidy(), expected.tidy(), rel_tol=1e-9, abs_tol=1e-12)
    assert_frame_equal(fit.glance(), expected.glance(), rel_tol=1e-9, abs_tol=1e-12)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{number}.parquet" for number in range(3)]
    for frame, path in zip((FIRST, SECOND, THIRD), paths, strict=True):
        frame.write_parquet(path)
    return paths


def reloaded(model, folder):
    model.save(folder / "model.bigreg")
    return bigreg.load(folder / "model.bigreg")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y ~ a * x + b", {"weights": "w", "subset": "z > -1"}),
        ("y ~ 0 + a:b + offset(z)", {}),
        ("y ~ a + factor(k)", {"contrasts": {"a": "sum"}}),
    ],
)
def test_merged_and_extended_fits_are_the_fit_of_all_rows(files, tmp_path, passes, formula, options):
    whole = bigreg.lm(formula, files, **options)
    parts = [reloaded(bigreg.lm(formula, file, **options), tmp_path) for file in files]
    passes()
    merged = bigreg.merge(*parts)
    assert passes() == 0
    extended = reloaded(parts[0].extend(files[1]), tmp_path).extend(THIRD)
    assert passes() == 2
    assert (merged.run, extended.run["rows_read"]) == (whole.run, len(THIRD))
    for fit in (merged, reloaded(merged, tmp_path), extended):
        same_fit(fit, whole)
        assert_frame_equal(fit.predict(), whole.predict())


def test_terms_may_come_in_another_order_and_a_default_may_be_named():
    other = bigreg.lm("y~x:a+x+a", SECOND, contrasts={"a": "treatment"})
    same_fit(bigreg.merge(bigreg.lm("y ~ a * x", FIRST), other), bigreg.lm("y ~ a * x", BOTH))


def declared(frame, levels):
    return frame.with_columns(pl.col("a").cast(pl.Enum(list(levels))))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (declared(FIRST, "rq"), declared(SECOND, "vutsqp")),
        (FIRST, declared(SECOND, "vutsrqp")),
        (FIRST, SECOND.with_columns(pl.col("k") / 2, pl.col("x").cast(pl.Float32))),
    ],
)
def test_declared_orders_and_number_types_may_differ(first, second):
    formula = "y ~ x + a + factor(k) + I(a == 'q'):z"
    fit = bigreg.lm(formula, first)
    whole = bigreg.lm(formula, concat([open_source(first), open_source(second)]))
    for joint in (bigreg.merge(fit, bigreg.lm(formula, second)), fit.extend(second)):
        same_fit(joint, whole)
        assert_frame_equal(joint.predict(), whole.predict())


def test_the_coarser_number_type_decides_what_is_aliased():
    single = SECOND.with_columns(pl.col("x").cast(pl.Float32), c=(pl.col("x") / 3 + 100).cast(pl.Float32))
    fit = bigreg.lm("y ~ x + c", FIRST.with_columns(c=pl.col("x") / 3 + 100))
    assert fit.extend(single).coef()["c"] is None
    assert bigreg.merge(fit, bigreg.lm("y ~ x + c", single)).coef()["c"] is None


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x", "y ~ a + x", "y ~ a * x + b", "y ~ 0 + b"])
def test_sub_models_stay_on_their_parents_rows(formula):
    first = bigreg.lm("y ~ a * b * x + z", FIRST).submodel(formula)
    second = bigreg.lm("y ~ a * x + b + z", SECOND).submodel(formula)
    whole = bigreg.lm(formula, BOTH.drop_nulls())
    for fit in (bigreg.merge(first, second), first.extend(SECOND)):
        assert_frame_equal(fit.tidy(), whole.tidy(), rel_tol=1e-9, abs_tol=1e-12)
        assert fit.predict()["fitted"].null_count() == BOTH["z"].null_count()
    with pytest.raises(bigreg.ModelError, match="merge the parents"):
        bigreg.merge(first, bigreg.lm(formula, SECOND))


def test_the_basis_stays_frozen():
    formula = "y ~ poly(x, 2) + scale(z)"
    first = bigreg.lm(formula, FIRST)
    whole = bigreg.lm(formula, BOTH, basis=first)
    same_fit(first.extend(iter([SECOND])), whole)
    same_fit(bigreg.merge(first, bigreg.lm(formula, SECOND, basis=first)), whole)
    with pytest.raises(bigreg.ModelError, match="learned different bases"):
        bigreg.merge(first, bigreg.lm(formula, SECOND))


def test_extending_by_few_rows_or_none():
    fit = bigreg.lm("y ~ x + a", FIRST)
    same_fit(fit.extend(SECOND.head(1)), bigreg.lm("y ~ x + a", BOTH.head(len(FIRST) + 1)))
    for unusable in (SECOND.head(0), SECOND.with_columns(a=None)):
        with pytest.raises(bigreg.DataError, match="no usable rows"):
            fit.extend(unusable)


def test_the_kind_of_errors_is_carried_over():
    fit = bigreg.lm("y ~ x", FIRST).with_vcov("HC1")
    for joint in (fit.extend(SECOND), bigreg.merge(fit, bigreg.lm("y ~ x", SECOND).with_vcov("HC1"))):
        same_fit(joint, bigreg.lm("y ~ x", BOTH, vcov="HC1"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"formula": "y ~ x + a + z"}, "different formulas"),
        ({"formula": "y ~ 0 + x + a"}, "different formulas"),
        ({"weights": "w"}, "different weights, none and w"),
        ({"subset": "x > 0"}, "different subsets"),
        ({"contrasts": {"a": "sum"}}, "different contrasts"),
        ({"data": SECOND.with_columns(a=pl.col("k"))}, "Column 'a' holds"),
    ],
)
def test_other_models_are_refused(change, message):
    with pytest.raises(bigreg.ModelError, match=message):
        bigreg.merge(
            bigreg.lm("y ~ x + a", FIRST), bigreg.lm(**{"formula": "y ~ x + a", "data": SECOND} | change)
        )


def test_numbers_made_from_different_orders_of_levels_are_refused():
    first, second = (bigreg.lm("y ~ as.integer(a)", declared(FIRST, order)) for order in ("qr", "rq"))
    with pytest.raises(bigreg.ModelError, match="depends on the order"):
        bigreg.merge(first, second)


def test_other_kinds_of_thing_are_refused():
    fit = bigreg.lm("y ~ x", FIRST)
    for others, message in [
        ([bigreg.lm_by("y ~ x", SECOND, "a")], "different estimators"),
        (["m.bigreg"], "load"),
    ]:
        with pytest.raises(bigreg.BigregError, match=message):
            bigreg.merge(fit, *others)
    with pytest.raises(bigreg.ModelError, match="different estimators"):
        bigreg.merge(bigreg.glm("y ~ x", SECOND, family="gaussian"), fit)
    with pytest.raises(bigreg.OptionError, match="Give the models"):
        bigreg.merge()


def test_rows_are_never_counted_twice(files, tmp_path):
    link = tmp_path / "link.parquet"
    link.symlink_to(files[0])
    fit = reloaded(bigreg.lm("y ~ x", files[0]).extend(SECOND), tmp_path)
    for data in (files[0], link, files, [THIRD, files[0]], bigreg.split(files[0])[0]):
        with pytest.raises(bigreg.DataError, match="counted twice"):
            fit.extend(data)
        with pytest.raises(bigreg.DataError, match="counted twice"):
            bigreg.merge(fit, bigreg.lm("y ~ x", data))
    in_memory = bigreg.lm("y ~ x", FIRST)
    with pytest.raises(bigreg.ModelError, match="counted twice"):
        bigreg.merge(in_memory, reloaded(in_memory, tmp_path))
    with pytest.raises(bigreg.DataError, match="pass them as data="):
        fit.predict()


@pytest.mark.parametrize("move", [os.rename, shutil.copytree])
@pytest.mark.parametrize("extended", [False, True])
def test_a_moved_file_is_known(move, extended, tmp_path):
    inbox, archive = tmp_path / "inbox", tmp_path / "archive"
    inbox.mkdir()
    FIRST.write_parquet(inbox / "a.parquet")
    fit = bigreg.lm("y ~ x", SECOND).extend(inbox) if extended else bigreg.lm("y ~ x", inbox)
    saved = reloaded(fit, tmp_path)
    move(inbox, archive)
    (archive / "a.parquet").rename(archive / "b.parquet")
    for model in (fit, saved):
        with pytest.raises(bigreg.DataError, match=r"b\.parquet would be counted twice.*inbox"):
            model.extend(archive)
        with pytest.raises(bigreg.DataError, match="counted twice"):
            bigreg.merge(bigreg.lm("y ~ x", bigreg.split(archive)[0]), model)


def test_a_copy_is_known_unless_it_may_be_equal_by_chance(tmp_path):
    for rows in (1, 30_000):
        old, new = tmp_path / f"old{rows}.csv", tmp_path / f"new{rows}.csv"
        old.write_text("y,x\n" + "1,2\n" * rows)
        os.utime(old, (0, 0))
        shutil.copy(old, new)
    fit = bigreg.lm("y ~ x", FIRST.select("y", "x")).extend(f"{tmp_path}/old*")
    assert fit.extend(tmp_path / "new1.csv").glance()["nobs"][0] == len(FIRST) + 30_002
    with pytest.raises(bigreg.DataError, match="counted twice"):
        fit.extend(new)


def test_excluded_rows_stay_out_and_a_refined_fit_merges(files, tmp_path):
    first = bigreg.lm("y ~ x", files[0]).update(exclude=[0, 1])
    merged = reloaded(bigreg.merge(bigreg.lm("y ~ x", files[1], refine=True), first), tmp_path)
    whole = bigreg.lm("y ~ x", pl.concat([SECOND, FIRST[2:]]))
    same_fit(merged, whole)
    assert_frame_equal(merged.predict().drop_nulls(), whole.predict())
    with pytest.raises(bigreg.DataError, match="counted twice"):
        first.extend(files[0])


def test_rows_are_located_after_a_later_part_has_excluded_some(files):
    first, second = (bigreg.lm("y ~ x", file) for file in files[:2])
    merged = bigreg.merge(first, second.update(exclude=[0, 1]))
    kept = pl.concat([FIRST, SECOND[2:]])
    top, numbers = merged.influential(20), bigreg.lm("y ~ x", kept).influential(20)["row_number"].to_list()
    assert top["row_number"].to_list() == numbers
    places = [
        (str(files[0]), n + 1) if n < len(FIRST) else (str(files[1]), n - len(FIRST) + 3) for n in numbers
    ]
    assert top.select("file", "row").rows() == places
    same_fit(merged.update(exclude=top), bigreg.lm("y ~ x", kept).update(exclude=numbers))


def test_the_sides_of_a_split_merge(files, tmp_path):
    train, test = bigreg.split(files, 0.7, seed=1)
    fits = [reloaded(bigreg.lm("y ~ x + a", side), tmp_path) for side in (*bigreg.split(train, 0.5), test)]
    merged = reloaded(bigreg.merge(*fits), tmp_path)
    same_fit(merged, bigreg.lm("y ~ x + a", files))
    assert len(merged.predict()) == 450
    for overlapping in (bigreg.split(files, 0.7, seed=2)[0], bigreg.split(files, 0.8, seed=1)[0]):
        with pytest.raises(bigreg.DataError, match="counted twice"):
            fits[2].extend(overlapping)
