"""Asking a worker what a user's `mask_mod` and `score_mod` compute."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from attncore.backends.user.functions import FunctionFiles
from attncore.cases.case import Case
from attncore.errors import InputError
from attncore.jobs.supervisor import Fault, Supervisor


def identify(
    supervisor: Supervisor, files: FunctionFiles, cases: Sequence[Case]
) -> list[Case | None]:
    answers = _ask(supervisor, "identify", files, cases=[case.to_json() for case in cases])
    return [answer and Case.from_json(answer) for answer in answers]


def with_picture(case: Case, files: FunctionFiles) -> Case:
    """It is fit only to be drawn. That takes few rows, so the GPU is left to other jobs."""
    with Supervisor("cpu") as supervisor:
        return replace(case, mask_summary=_ask(supervisor, "picture", files, case=case.to_json()))


def _ask(supervisor: Supervisor, task: str, files: FunctionFiles, **arguments: Any) -> Any:
    try:
        return supervisor.ask(task, functions=asdict(files), **arguments)
    except Fault as fault:
        raise InputError(f"{' '.join(files.flags)}: {fault.result.reason}") from None
