"""Codes that differ in a CSV file never become one level, group or cluster."""

import gzip

import pytest
from sources.support import read, written

from bigreg import lm, lm_by, scan, split
from bigreg.errors import DataError

USES = {
    "factor": lambda data: len(lm("y ~ 0 + factor(id)", data).coef()),
    "effect": lambda data: len(lm("y ~ x | id", data).effects()),
    "group": lambda data: len(lm_by("y ~ x", data, by="id")),
    "cluster": lambda data: lm("y ~ x", data).tidy(cluster_by="id"),
}


def table(ids, times=10):
    return "y,x,id\n" + "".join(f"{n % 7},{n % 11},{id}\n" for n, id in enumerate(list(ids) * times))


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "ids",
    [
        ["073", "0073", "074"],
        ["73", "073", "74"],
        ["1.1", "1.10", "1.2"],
        [f"8944500102198304000{n}" for n in range(3)],
    ],
)
def test_codes_that_would_merge_are_refused_with_the_mend(ids, use, tmp_path):
    path = written(tmp_path, table(ids))
    with pytest.raises(DataError, match=r"Column 'id'.*d\.csv.*types=\{'id': 'text'\}"):
        USES[use](path)
    assert USES["factor"](scan(path, types={"id": "text"})) == 3


@pytest.mark.parametrize(
    "ids",
    [
        ["01", "09", "10", "100"],
        ["1", "1.0", "2", "3", "4"],
        ["0.50", "1.00", "1.25", "2.5"],
        range(2**60, 2**60 + 4),
    ],
)
def test_codes_that_numbers_tell_apart_are_numbers(ids, tmp_path):
    assert USES["factor"](written(tmp_path, table(ids))) == 4


def test_amounts_may_be_padded_in_any_way(tmp_path):
    fit = lm("y ~ id", written(tmp_path, table(["073", "0073", "1.1", "1.10"])))
    assert fit.model_matrix()["id"].to_list()[:4] == [73, 73, 1.1, 1.1]


def test_codes_are_compared_between_files_and_in_a_split(tmp_path):
    written(tmp_path, table(["073", "074"]), "1.csv")
    written(tmp_path, table(["0073", "0074"]), "2.csv")
    with pytest.raises(DataError, match="'0073' and '073'"):
        USES["effect"](split(tmp_path)[0])


def test_codes_that_begin_after_the_sample(tmp_path):
    def after(ids):
        text = table([72, 73], 30_000) + table(ids).removeprefix("y,x,id\n")
        return written(tmp_path, gzip.compress(text.encode(), 1))

    assert read(after([2**60 + 1]))["id"][-1] == 2**60 + 1
    assert USES["effect"](after([2**60, 2**60 + 1])) == 4
    for ids in (["073"], [2**70, 2**70 + 1]):
        with pytest.raises(DataError, match="Column 'id'"):
            USES["effect"](after(ids))


def test_a_subset_does_not_match_neighbouring_long_codes(tmp_path):
    with pytest.raises(DataError, match="too long"):
        lm("y ~ x", written(tmp_path, table([10**20, 10**20 + 1])), subset=f"id == {10**20}")
