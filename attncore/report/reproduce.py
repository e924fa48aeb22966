"""The shell command that measures one result again."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from attncore.backends.series import Series
from attncore.backends.user.spec import HIDDEN_FOLDER, text_of_series
from attncore.cases.build import given_fields
from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from attncore.report.units import known
from attncore.store.schema import case_of

_NO_FOLDER = "# Results hold no paths: run this beside the file of the kernel, or add its folder."
_NO_FUNCTIONS = "# Results hold no code: this needs the file of the mask or score function."
_NO_OPTION_FOLDER = "# Results hold no paths: in --kernel, put your folder for each ...HASH/."


def reproduce_command(
    row: Mapping[Any, Any], baseline: str = "", kernels: Mapping[str, str] = {}
) -> str | None:
    """None for a row that is not attncore's own. Whatever comes from the row is quoted.

    `baseline` replaces the run's. `kernels` has the argument of `--kernel` for each series whose
    file is known.
    """
    wanted = (baseline or row["baseline"], row["backend"])
    names = list(dict.fromkeys(name for name in wanted if known(name)))
    own = [name for name in names if not Series.parse(name).backend]
    texts = {name: kernels.get(name) or text_of_series(name, _modules(row)) for name in own}
    try:
        case = case_of(row)
    except (ValueError, TypeError):
        return None
    if row["status"] == "unchecked" or not all(texts.values()):
        return None
    suite = Suite("case", (Sweep(given_fields(case)),), tuple(names), baseline=names[0])
    words = ["attncore", "run", "case.toml", "--force"]
    words += [f"--kernel={text}" for text in texts.values()]
    words += ["--device=cpu"] if row["device_type"] == "cpu" else []
    words += ["--tensors=YOUR_TENSORS"] if case.tensors_sha256 else []
    named = {"--mask": case.mask_mod, "--score-mod": case.score_mod}
    functions = {
        flag: text_of_series(name, []) or "FILE.py:" + name for flag, name in named.items() if name
    }
    words += [f"{flag}={text}" for flag, text in functions.items()]
    lines = [f"printf %s {shlex.quote(suite.to_toml())} > case.toml", shlex.join(words)]
    if any(".py:" in str(text) for name, text in texts.items() if name not in kernels):
        lines.insert(0, _NO_FOLDER)
    if functions:
        lines.insert(0, _NO_FUNCTIONS)
    if any(HIDDEN_FOLDER.search(str(text)) for text in texts.values()):
        lines.insert(0, _NO_OPTION_FOLDER)
    return "\n".join(lines)


def _modules(row: Mapping[Any, Any]) -> list[str]:
    """The installed module that the row's kernel is in, if it is in one."""
    try:
        return [json.loads(row["settings"])["module"]]
    except (KeyError, TypeError, ValueError):
        return []
