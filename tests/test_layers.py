"""Each part of the package imports only from the parts before it."""

import ast

import pytest

from attncore.paths import PACKAGE

ORDER = [
    *("anonymous", "collector", "errors", "files", "paths", "intervals", "result", "caveat"),
    *("tables", "kernels", "integrations", "cases", "backends", "selection", "checker", "measure"),
    *("store", "models", "traffic", "analysis", "advice", "jobs", "trials", "fuzz", "report"),
    *("exchange", "recording", "api", "cli"),
]
NEVER = {
    "kernels": ORDER[: ORDER.index("kernels")],
    "integrations": ORDER[: ORDER.index("kernels")],
    "store": ("backends", "checker", "measure"),
    "fuzz": ("checker", "measure"),
    "report": ("checker", "measure", "jobs"),
    **dict.fromkeys(("models", "traffic", "analysis", "advice"), ("checker", "measure")),
    "recording": ORDER[ORDER.index("backends") : ORDER.index("recording")],
}


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_of(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    assert files
    return {module for file in files for module in imported_modules(file)}


def test_every_part_has_its_place():
    assert {path.stem for path in PACKAGE.glob("[a-z]*")} == set(ORDER)


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_from_those_before_it(part):
    modules = imports_of(part)
    used = {module.split(".")[1] for module in modules if module.startswith("attncore.")}
    allowed = set(ORDER[: ORDER.index(part) + 1]) - set(NEVER.get(part, ()))
    assert used - {"__version__"} <= allowed
    assert not any(module.startswith("streamlit") for module in modules)


def test_a_library_call_needs_nothing_private():
    public = ("attncore.backends.libraries.", "attncore.kernels.", "attncore.__version__")
    files = PACKAGE.glob("backends/libraries/**/[!_]*.py")
    ours = [
        name for file in files for name in imported_modules(file) if name.startswith("attncore")
    ]
    assert ours and all(module.startswith(public) for module in ours)
