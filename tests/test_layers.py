"""Imports point toward the algebra, also those inside functions."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = sorted(path.relative_to(ROOT) for path in (ROOT / "bigreg").rglob("*.py"))

PUBLIC_API = "__init__"
OPEN_TO_ALL = {"errors", "lazy", "sanitize", "storage", "__version__"}
BELOW_MOMENTS = {"kernels", "linalg", "formula", "sources", "engine", "expressions", "design"}
BELOW_PASSES = BELOW_MOMENTS | {"moments", "inference", "selection"}
MAY_IMPORT = {
    "errors": set(),
    "lazy": set(),
    "sanitize": set(),
    "storage": set(),
    "kernels": set(),
    "linalg": {"kernels"},
    "formula": set(),
    "sources": set(),
    "output": set(),
    "engine": {"sources", "kernels"},
    "expressions": {"formula", "linalg", "kernels"},
    "design": BELOW_MOMENTS,
    "moments": BELOW_MOMENTS,
    "inference": BELOW_MOMENTS | {"moments"},
    "selection": BELOW_PASSES,
    "passes": BELOW_PASSES,
    "models": BELOW_PASSES | {"passes", "output"},
    PUBLIC_API: BELOW_PASSES | {"passes", "output", "models"},
    "cli": {PUBLIC_API, "output"},
    "__main__": {"cli"},
}


def imported_names(source, package):
    """The line and the full dotted name of everything that `source` imports.

    A bare `import bigreg` counts for the attributes that are then used.
    """
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                yield from ((node.lineno, alias.name) for alias in names if alias.name != "bigreg")
            case ast.Attribute(value=ast.Name(id="bigreg"), attr=name):
                yield node.lineno, f"bigreg.{name}"
            case ast.ImportFrom(module=module, names=names, level=level):
                base = resolve_name("." * level + (module or ""), package)
                yield from ((node.lineno, f"{base}.{alias.name}") for alias in names)
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield node.lineno, resolve_name(name, package)


def violations(source, module):
    own = Path(module.parts[1]).stem
    allowed = MAY_IMPORT[own] | OPEN_TO_ALL | {own}
    found = []
    for line, name in imported_names(source, ".".join(module.parts[:-1])):
        top, second, *_ = [*name.split("."), PUBLIC_API]
        layer = second if second in MAY_IMPORT.keys() | OPEN_TO_ALL else PUBLIC_API
        if top == "bigreg" and layer not in allowed:
            found.append(f"{module}:{line} imports {name}")
    return found


def test_every_package_has_a_layer():
    assert {Path(module.parts[1]).stem for module in MODULES} <= MAY_IMPORT.keys()


def test_imports_follow_the_layers():
    assert [v for module in MODULES for v in violations((ROOT / module).read_text("utf-8"), module)] == []


@pytest.mark.parametrize(
    "source",
    [
        "import bigreg\nbigreg.lm()",
        "from bigreg import lm",
        "from bigreg import models",
        "from ..sources.base import Batch",
        "def late():\n    import bigreg.engine",
        "importlib.import_module('bigreg.models')",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert len(violations(source, Path("bigreg/linalg/factor.py"))) == 1
