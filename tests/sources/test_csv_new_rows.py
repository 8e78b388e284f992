"""New rows are spelt as the fit's were, unless they show otherwise."""

import pytest
from sources.support import written

from bigreg import lm, load, scan
from bigreg.errors import DataError

GERMAN = "y\tx\n1,5\t1.250\n2,5\t2.250\n4\t1.234.567\n"


def saved_fit(folder, text, formula="y ~ x", **options):
    lm(formula, scan(written(folder, text, "fit.csv"), **options)).save(folder / "m.bigreg")
    return load(folder / "m.bigreg")


@pytest.mark.parametrize(
    "old, options, new, expected",
    [
        (GERMAN, {}, "y\tx\n3\t1.250\n", [1250]),
        (GERMAN, {}, "x\tclock\n1.250\t12.30\n", [1250]),
        (GERMAN, {}, "y\tx\n3\t1.250\n3\t0.5\n", [1.25, 0.5]),
        (GERMAN, {}, "y,x\n0.5,1.250\n", [1.25]),
        ("y,x\n1,1.250\n2,980\n4,2.000\n", {"thousands": "."}, "y,x\n3,1.250\n", [1250]),
        ("y;x\n1.5;1,250.5\n2;980\n4;7\n", {}, "y;x\n3;1,250\n", [1250]),
        ("y,x\n1,$1\n2,($2)\n4,$5\n", {"types": {"x": "number"}}, "y,x\n3,($4)\n", [-4]),
        ("y,x\n1,1\n2,-999\n4,3\n5,5\n", {"na": -999}, "y,x\n3,-999\n3,2\n", [None, 2]),
    ],
)
def test_numbers(old, options, new, expected, tmp_path):
    fit = saved_fit(tmp_path, old, **options)
    assert fit.predict(written(tmp_path, new), keep="x")["x"].to_list() == expected


@pytest.mark.parametrize("new", ["y,x\n3,1.250\n", "x\n1.250\n"])
def test_a_file_of_another_kind_is_ambiguous(new, tmp_path):
    with pytest.raises(DataError, match=r"'1\.250' is ambiguous"):
        saved_fit(tmp_path, GERMAN).predict(written(tmp_path, new))


def test_an_extended_model_reads_all_its_files_alike(tmp_path):
    saved_fit(tmp_path, GERMAN).extend(written(tmp_path, "y\tx\n3\t3.250\n")).save(tmp_path / "m.bigreg")
    fit = load(tmp_path / "m.bigreg")
    assert fit.model_matrix()["x"].to_list() == [1250, 2250, 1234567, 3250]
    assert fit.model_matrix(written(tmp_path, "y\tx\n3\t4.250\n", "e.csv"))["x"].to_list() == [4250]


def test_dates(tmp_path):
    fit = saved_fit(tmp_path, "y,t\n1,13/01/2024\n2,14/02/2024\n4,15/03/2024\n", "y ~ month(t)")
    assert fit.model_matrix(written(tmp_path, "y,t\n1,01/02/2024\n"))["month(t)"].to_list() == [2]
