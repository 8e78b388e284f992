"""Runs the manual: each page's blocks in order, in a folder that holds only the example data."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r"^( *)(`{3,})(\w*)[^\n]*\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)
# The README's shell blocks install and test the project, so they are left to CI.
PAGES = {"README.md": {"python"}} | {
    str(page.relative_to(ROOT)): {"python", "sh"} for page in sorted((ROOT / "docs").rglob("*.md"))
}
# One process runs a page, so that its Python blocks share their names. Tracebacks give the page's lines.
# It also runs commands that need nothing of the shell, which spares each the loading of the libraries.
PLAIN_COMMANDS = r"""(bigreg( [\w./,=-]+| "[^"$`\\\n]*")+\n)+"""
RUNNER = """
import gc, re, shlex, subprocess

def status(code):
    if not re.fullmatch({plain!r}, code):
        return subprocess.run(["bash", "-eu", "-o", "pipefail", "-c", code]).returncode
    from bigreg.cli import bigreg
    return any(bigreg(shlex.split(line)[1:], standalone_mode=False) for line in code.splitlines())

gc.set_threshold(200_000)
names = {{"__name__": "__main__"}}
for language, line, code in {blocks!r}:
    if language == "python":
        exec(compile("\\n" * line + code, {page!r}, "exec"), names)
    elif status(code):
        raise SystemExit("The block at line %d of %s failed." % (line, {page!r}))
gc.freeze()
"""


def run_page(page, languages, folder):
    text = page.read_text("utf-8")
    blocks = [
        (found[3], text.count("\n", 0, found.start(4)), textwrap.dedent(found[4]))
        for found in FENCE.finditer(text)
        if found[3] in languages
    ]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, "-c", RUNNER.format(blocks=blocks, page=str(page), plain=PLAIN_COMMANDS)],
        cwd=folder,
        env=os.environ | {"PATH": path, "MPLBACKEND": "agg"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.fixture(scope="module")
def example_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    subprocess.run([sys.executable, ROOT / "scripts/example_data.py", folder, "6000"], check=True)
    return folder


@pytest.mark.parametrize("page", PAGES)
def test_page_runs(page, example_data, tmp_path):
    done = run_page(ROOT / page, PAGES[page], shutil.copytree(example_data, tmp_path / "page"))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("last_block", "clue"),
    [
        ("python\nx / 0", "line 14"),
        ("sh\nfalse | cat\ntrue", "line 13"),
        ("sh\nbigreg summary two\nbigreg --help", "line 13"),
    ],
)
def test_a_failing_block_is_named(last_block, clue, tmp_path):
    blocks = ["python\nx = 1", "text\nnot run", "sh\necho 2 > two", "python\nx += int(open('two').read())"]
    page = tmp_path / "page.md"
    page.write_text("".join(f"```{block}\n```\n" for block in [*blocks, last_block]))
    done = run_page(page, {"python", "sh"}, tmp_path)
    assert done.returncode == 1
    assert clue in done.stderr
