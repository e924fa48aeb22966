"""A function of a library's adapter as source that stands alone, read without importing it."""

import ast
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from attncore.paths import PACKAGE

_PACKAGE = "attncore.backends.libraries."

Imports = dict[str, set[str]]  # the names that follow "import", or "from MODULE import"


@dataclass(frozen=True)
class Source:
    imports: tuple[str, ...]
    definitions: tuple[str, ...]  # what the function uses, and the function itself
    required: tuple[str, ...]  # its arguments without a default
    optional: tuple[str, ...]


@cache
def source_of(module: str, function: str) -> Source:
    imports: Imports = defaultdict(set)
    definitions: dict[str, None] = {}
    _collect(module, {function}, imports, definitions)
    [node] = [n for n in _parse(module)[1] if isinstance(n, ast.FunctionDef) and n.name == function]
    keywords = list(zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True))
    required = [a.arg for a in node.args.args] + [a.arg for a, default in keywords if not default]
    optional = [a.arg for a, default in keywords if default]
    lines = [f"import {name}" for name in sorted(imports.pop("import", ()))]
    lines += sorted(f"{start} {', '.join(sorted(names))}" for start, names in imports.items())
    return Source(tuple(lines), tuple(definitions), tuple(required), tuple(optional))


def _collect(module: str, names: set[str], imports: Imports, definitions: dict[str, None]) -> None:
    """Adds the statements of a module that define these names, and those that they use."""
    lines, statements = _parse(module)
    needed: list[ast.stmt] = []
    while more := [s for s in statements if s not in needed and _defined(s) & names]:
        needed += more
        names = names | {n.id for s in more for n in ast.walk(s) if isinstance(n, ast.Name)}
    for statement in sorted(needed, key=lambda s: s.lineno):
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            decorators = getattr(statement, "decorator_list", [])
            first = min(node.lineno for node in (statement, *decorators))
            definitions["\n".join(lines[first - 1 : statement.end_lineno])] = None
        elif isinstance(statement, ast.Import):
            imports["import"] |= {alias.name for alias in statement.names}
        elif (origin := str(statement.module)).startswith(_PACKAGE):
            _collect(origin, _defined(statement) & names, imports, definitions)
        else:
            imports[f"from {origin} import"] |= _defined(statement) & names


def _defined(statement: ast.stmt) -> set[str]:
    """The names that a top-level statement binds."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    imported = {
        node.asname or node.name.partition(".")[0] for node in nodes if isinstance(node, ast.alias)
    }
    assigned = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return imported | assigned


@cache
def _parse(module: str) -> tuple[list[str], list[ast.stmt]]:
    text = PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")
    return text.splitlines(), ast.parse(text).body
