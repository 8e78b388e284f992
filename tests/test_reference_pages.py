"""The pages that list the API and the commands agree with the code."""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path

import click
import numpy as np
import polars as pl
import pytest

import bigreg
from bigreg.cli import bigreg as command
from bigreg.models.by_group import GroupModels
from bigreg.models.shrunk import ShrunkModel
from bigreg.models.validation import CrossValidation

DOCS = Path(__file__).parents[1] / "docs"
API, COMMAND_LINE = ((DOCS / name).read_text("utf-8") for name in ("api.md", "command-line.md"))
KINDS = {
    "lm": bigreg.LinearModel,
    "glm": bigreg.GeneralisedModel,
    "rlm": bigreg.RobustModel,
    "absorbed": bigreg.AbsorbedModel,
    "ar1": bigreg.AutoregressiveModel,
    "by": GroupModels,
    "shrunk": ShrunkModel,
}


def section(title):
    return API.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def rows(text):
    return [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| `")]


def calls(cell):
    """Each name, with its arguments."""
    return [(name, re.findall(r"\w+", given)) for name, given in re.findall(r"`(\w+)([^`]*)`", cell)]


def members(kind):
    public = (name for name in dir(kind) if not name.startswith("_") and not hasattr(Mapping, name))
    return {name for name in public if getattr(kind, name) is not None}  # None is a field's default.


def kinds_in(cell):
    named = set(re.findall(r"\w+", cell)) - {"all", "but"}
    return set(KINDS) - named if cell.startswith("all") else named


def test_every_public_name_is_listed():
    assert set(bigreg.__all__) <= {name for name, _ in calls(re.sub(r"```.*?```", "", API, flags=re.S))}


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_has_just_the_methods_listed_for_it(kind):
    listed = [calls(row[0]) for row in rows(section("Methods")) if kind in kinds_in(row[2])]
    assert {name for found in listed for name, _ in found} == members(KINDS[kind])


def test_listed_arguments_exist():
    listed = [(bigreg, row[0]) for row in rows(section("Functions"))]
    for row in rows(section("Methods")):
        listed.append((next(KINDS[kind] for kind in KINDS if kind in kinds_in(row[2])), row[0]))
    for owner, cell in listed:
        for name, arguments in calls(cell):
            if arguments:
                assert set(arguments) <= set(inspect.signature(getattr(owner, name)).parameters), name


def allowed_passes(cell):
    """The range that a cell gives before any exception."""
    numbers = [int(number) for number in re.findall(r"\d", cell.partition(";")[0])]
    return range(numbers[0], numbers[-1] + 1)


@pytest.mark.parametrize("kind", KINDS)
def test_calls_take_the_passes_listed(kind, passes, tmp_path):
    x, z, e = np.random.default_rng(0).normal(size=(3, 200))
    frame, path = pl.DataFrame({"y": 9 + x + e, "x": x, "z": z, "g": [0, 1] * 100}), tmp_path / "rows.parquet"
    frame.write_parquet(path)
    fit = {
        "lm": lambda: bigreg.lm("y ~ x + z", path),
        "glm": lambda: bigreg.glm("g ~ x + z", path, family="binomial"),
        "rlm": lambda: bigreg.rlm("y ~ x + z", path),
        "absorbed": lambda: bigreg.lm("y ~ x + z | g", path),
        "ar1": lambda: bigreg.lm("y ~ x + z", path, ar1=True),
        "by": lambda: bigreg.lm_by("y ~ x + z", path, "g"),
        "shrunk": lambda: bigreg.lm("y ~ x + z", path).ridge(1),
    }[kind]()
    assert passes() == 1 or kind in ("glm", "rlm", "absorbed", "ar1")
    arguments = {
        **{"add1": [fit], "extend": [frame], "predict": [path], "wald": ["x = 0"], "submodel": [". ~ x"]},
        **{"save": [tmp_path / "m"], "report": [tmp_path / "m.html"]},
        "with_vcov": ["classical" if kind == "ar1" else "HC1"],
    }
    for cell, _, kinds, listed in rows(section("Methods")):
        if kind in kinds_in(kinds) and (kind == "lm" or "refit" not in listed):
            for name, _ in calls(cell):
                if callable(getattr(type(fit), name, None)):
                    getattr(fit, name)(*arguments.get(name, ()))
                    assert passes() in allowed_passes(listed) or (kind, name) == ("ar1", "with_vcov"), name


@pytest.mark.parametrize("result", [bigreg.Table, CrossValidation])
def test_methods_of_results_are_mentioned(result):
    assert members(result) <= set(re.findall(r"\w+", section("Results")))


def commands(group, prefix=""):
    for name, one in group.commands.items():
        yield from commands(one, f"{name} ") if isinstance(one, click.Group) else [(prefix + name, one)]


@pytest.mark.parametrize(("name", "one"), list(commands(command)))
def test_a_command_and_its_flags_are_listed(name, one):
    assert f"\n| `{name} " in COMMAND_LINE
    flags = {flag for param in one.params for flag in param.opts if flag.startswith("-")}
    assert flags <= set(re.findall(r"`(--?[\w-]+)", COMMAND_LINE))
