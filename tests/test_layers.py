"""Imports point toward the algebra, also those inside functions."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = sorted(path.relative_to(ROOT) for path in (ROOT / "bigreg").rglob("*.py"))

PUBLIC_API = "__init__"
# A package may import from the layers before its own.
LAYERS = [
    {"sanitize", "lazy", "arrays", "__version__"},
    {"errors"},
    {"storage", "kernels", "formula"},
    {"linalg", "sources", "output", "expressions"},
    {"engine"},
    {"design"},
    {"moments"},
    {"inference"},
    {"scoring"},
    {"covariance"},
    {"model"},
    {"estimators", "monitoring", "sql", "tables", "prediction"},
    {"selection", "interpretation"},
    {"diagnostics", "validation"},
    {"api"},
    {PUBLIC_API},
]
MAY_IMPORT = {name: set().union(*LAYERS[:place]) for place, layer in enumerate(LAYERS) for name in layer}
MAY_IMPORT |= {
    "cli": {PUBLIC_API, "output", "storage", "formula", *LAYERS[0], *LAYERS[1]},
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
    allowed = MAY_IMPORT[own] | {own}
    found = []
    for line, name in imported_names(source, ".".join(module.parts[:-1])):
        top, second, *_ = [*name.split("."), PUBLIC_API]
        layer = second if second in MAY_IMPORT else PUBLIC_API
        if top == "bigreg" and layer not in allowed:
            found.append(f"{module}:{line} imports {name}")
    return found


def test_every_package_has_a_layer():
    assert {Path(module.parts[1]).stem for module in MODULES} <= MAY_IMPORT.keys()


def test_imports_follow_the_layers():
    assert [v for module in MODULES for v in violations((ROOT / module).read_text("utf-8"), module)] == []


def test_no_modules_import_each_other_in_a_circle():
    paths = {".".join(module.with_suffix("").parts).removesuffix(".__init__"): module for module in MODULES}
    imports = {own: set() for own in paths}
    for own, module in paths.items():
        for _, name in imported_names((ROOT / module).read_text("utf-8"), ".".join(module.parts[:-1])):
            holders = [name.rsplit(".", cut)[0] for cut in range(name.count(".") + 1)]
            if name != "bigreg.__version__":
                imports[own] |= set([holder for holder in holders if holder in paths][:1]) - {own}
    assert len(list(TopologicalSorter(imports).static_order())) == len(MODULES)


@pytest.mark.parametrize(
    "source",
    [
        "import bigreg\nbigreg.lm()",
        "from bigreg import lm",
        "from bigreg import model",
        "from ..sources.base import Batch",
        "def late():\n    import bigreg.engine",
        "importlib.import_module('bigreg.model')",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert len(violations(source, Path("bigreg/linalg/factor.py"))) == 1
