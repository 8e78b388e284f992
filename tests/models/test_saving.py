"""The model file."""

import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bigreg
from bigreg.storage.container import FORMAT_VERSION


def fitted(n):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"y": rng.normal(size=n), "x": rng.normal(size=n), "g": rng.choice(["a", "b"], n)})
    return bigreg.lm("y ~ poly(x, 2) * g", rows), rows


@pytest.fixture
def path(tmp_path):
    fitted(50)[0].save(tmp_path / "m.bigreg")
    return tmp_path / "m.bigreg"


def test_a_loaded_model_gives_the_same_bits(path):
    (fit, rows), loaded = fitted(50), bigreg.load(path)
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.predict(rows, "prediction").equals(fit.predict(rows, "prediction"))
    with pytest.raises(bigreg.DataError, match="pass them as data="):
        loaded.predict()


def test_the_file_holds_no_rows(path, tmp_path):
    fitted(50_000)[0].save(tmp_path / "large.bigreg")
    assert (tmp_path / "large.bigreg").stat().st_size < path.stat().st_size + 200


def test_damage_anywhere_is_refused_or_harmless(path):
    whole, expected = path.read_bytes(), bigreg.load(path).coef()
    flipped = [whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in range(0, len(whole), 23)]
    refused = 0
    for damaged in [b"", b"y,x\n1,2\n", whole[:-30], *flipped]:
        path.write_bytes(damaged)
        try:
            assert bigreg.load(path).coef() == expected
        except bigreg.ModelError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > len(flipped) * 0.8


@pytest.mark.parametrize(
    ("member", "old", "new"),
    [
        ("contents.json", b'"nobs": 50', b'"nobs": "50"'),
        ("contents.json", b'"covariance": null', b'"covariance": 1'),
        ("contents.json", b'"checksum"', b'"other"'),
        ("0.npy", b"<f8", b"<i8"),
    ],
)
def test_a_file_may_be_packed_again_but_not_edited(path, member, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in reversed(archive.namelist())}

    def packed(members):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path

    assert bigreg.load(packed(members)).coef() == fitted(50)[0].coef()
    with pytest.raises(bigreg.ModelError, match="damaged"):
        bigreg.load(packed(members | {member: members[member].replace(old, new)}))


def test_a_newer_format_is_refused(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("contents.json", json.dumps({"format": "bigreg model", "version": 99}))
    with pytest.raises(bigreg.ModelError, match="newer bigreg"):
        bigreg.load(path)


def test_saving_keeps_the_permissions_of_the_file_that_it_replaces(path):
    path.chmod(0o600)
    bigreg.load(path).save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_missing_files_and_folders_are_named(path):
    with pytest.raises(bigreg.ModelError, match="Cannot open nowhere"):
        bigreg.load("nowhere")
    with pytest.raises(bigreg.BigregError, match=r"Cannot write .*nowhere"):
        bigreg.load(path).save(path.parent / "nowhere" / "m.bigreg")


FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*/*.bigreg")), ids=lambda path: path.stem)
def test_a_file_of_every_format_and_kind_still_gives_its_answers(path):
    answers, model = json.loads(path.with_name("answers.json").read_text())[path.stem], bigreg.load(path)
    assert_frame_equal(model.tidy(), pl.DataFrame(answers["tidy"]), rel_tol=1e-9, abs_tol=1e-14)
    fitted = model.predict(FIXTURES / "linear.csv")["fitted"].head(5)
    np.testing.assert_allclose(fitted, np.array(answers["fitted"], float), rtol=1e-9)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION))
def test_every_format_has_such_files(version):
    assert (FIXTURES / f"format-{version}" / "linear.bigreg").exists()
    assert (FIXTURES / f"format-{version}" / "files" / "csv.bigreg").exists()


FROM_FILES = [
    (path.parent, json.loads(line))
    for path in sorted(FIXTURES.glob("format-*/files/answers.jsonl"))
    for line in path.read_text().splitlines()
]


@pytest.mark.parametrize(
    ("folder", "case"), FROM_FILES, ids=[f"{case['model']}-{case['method']}" for _, case in FROM_FILES]
)
def test_a_released_model_reads_its_files_again_and_gives_its_answers(folder, case, monkeypatch):
    monkeypatch.chdir(folder)  # The models name their files by relative paths.
    result = getattr(bigreg.load(f"{case['model']}.bigreg"), case["method"])(**case["arguments"])
    if case["method"] == "summary":
        result = result.coefficients.to_polars()
    elif isinstance(result, bigreg.Model):
        result = result.tidy()
    expected = pl.DataFrame(case["answer"])
    found = result.select(expected.columns).head(8)
    assert_frame_equal(found, expected, check_dtypes=False, rel_tol=1e-7, abs_tol=1e-12)
