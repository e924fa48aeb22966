"""The shell command that measures one result again."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from attncore.backends.kernel_spec import text_of_series
from attncore.backends.table import BACKENDS
from attncore.cases.build import given_fields
from attncore.cases.suite import Suite
from attncore.report.units import known
from attncore.store.schema import case_of


def reproduce_command(row: Mapping[Any, Any]) -> str | None:
    """None for a row that is not attncore's own. Whatever comes from the row is quoted."""
    names = dict.fromkeys(name for name in (row["baseline"], row["backend"]) if known(name))
    backends = [name for name in names if name.partition(":")[0] in BACKENDS]
    kernels = [text_of_series(name, _modules(row)) for name in names if name not in backends]
    try:
        case = case_of(row)
    except (ValueError, TypeError):
        return None
    if row["status"] == "unchecked" or not all(kernels):
        return None
    suite = Suite("case", (given_fields(case),), tuple(backends))
    words = ["attncore", "run", "case.toml", "--force"]
    words += [f"--kernel={kernel}" for kernel in kernels]
    words += ["--device=cpu"] if row["device_type"] == "cpu" else []
    words += ["--tensors=YOUR_TENSORS"] if case.tensors_sha256 else []
    return f"printf %s {shlex.quote(suite.to_toml())} > case.toml\n{shlex.join(words)}"


def _modules(row: Mapping[Any, Any]) -> list[str]:
    """The installed module that the row's kernel is in, if it is in one."""
    try:
        return [json.loads(row["settings"])["module"]]
    except (KeyError, TypeError, ValueError):
        return []
