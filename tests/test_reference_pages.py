"""The pages that list the API and the commands agree with the code."""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path

import click
import pytest

import bigreg
from bigreg.cli import bigreg as command
from bigreg.model.fitted import Fitted
from bigreg.storage.schema import RECORDS, attributes
from bigreg.validation.results import CrossValidation

DOCS = Path(__file__).parents[1] / "docs"
API, COMMAND_LINE = ((DOCS / name).read_text("utf-8") for name in ("api.md", "command-line.md"))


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


def test_every_public_name_is_listed():
    assert set(bigreg.__all__) <= {name for name, _ in calls(re.sub(r"```.*?```", "", API, flags=re.S))}


def test_every_method_is_listed():
    listed = {name for row in rows(section("Methods")) for name, _ in calls(row[0])}
    assert members(bigreg.Model) - members(Fitted) - {"of"} <= listed


def test_listed_arguments_exist():
    for owner, title in ((bigreg, "Functions"), (bigreg.Model, "Methods")):
        for name, arguments in calls(" ".join(row[0] for row in rows(section(title)))):
            if arguments:
                assert set(arguments) <= set(inspect.signature(getattr(owner, name)).parameters), name


@pytest.mark.parametrize("result", [bigreg.Table, CrossValidation])
def test_methods_of_results_are_mentioned(result):
    assert members(result) - {"of_row"} <= set(re.findall(r"\w+", section("Results")))


def commands(group, prefix=""):
    for name, one in group.commands.items():
        yield from commands(one, f"{name} ") if isinstance(one, click.Group) else [(prefix + name, one)]


@pytest.mark.parametrize(("name", "one"), list(commands(command)))
def test_a_command_and_its_flags_are_listed(name, one):
    assert f"\n| `{name} " in COMMAND_LINE
    flags = {flag for param in one.params for flag in param.opts if flag.startswith("-")}
    assert flags <= set(re.findall(r"`(--?[\w-]+)", COMMAND_LINE))


@pytest.mark.parametrize("name", RECORDS)
def test_the_model_file_s_page_describes_a_record(name):
    page = (DOCS / "model-file.md").read_text("utf-8")
    described = set(
        re.findall(r"`([^`]+)`", " ".join(line for line in page.splitlines() if f"`{name}`" in line))
    )
    assert {name, *attributes(name)} - {"spec"} <= described
