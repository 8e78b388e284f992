from functools import cache

import polars as pl
import pytest
from selection_cases import CASES, ROWS

import bigreg


@cache
def fitted(formula, weighted):
    return bigreg.lm(formula, ROWS, weights="w" if weighted else None)


def run(case, call):
    return eval(f"fit.{call}", {"fit": fitted(case["formula"], case["weighted"])})


@pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c['formula']} {c['weighted']} {c['call']}")
def test_answers_are_rs(case):
    table = pl.DataFrame(run(case, case["call"]))
    for name, wanted in case["expect"].items():
        close = (
            wanted if name == "term" else [each and pytest.approx(each, rel=1e-7, abs=0) for each in wanted]
        )
        assert table[name].to_list() == close, name


@pytest.mark.parametrize("case", [case for case in CASES if case["trace"]], ids=lambda c: c["call"])
def test_the_trace_is_rs(case, capsys):
    run(case, case["call"].replace(").steps", ", trace=True)"))
    assert capsys.readouterr().out.splitlines() == case["trace"]
