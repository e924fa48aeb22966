"""A verification as a background job: `python -m attncore.trials.job FOLDER`."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from attncore.advice.question import Question, ask
from attncore.caveat import detail
from attncore.jobs.background import Job, Update, main, submit
from attncore.models.config import parse_config
from attncore.models.presets import PRESETS
from attncore.store.runs import Store
from attncore.traffic.mixes import Traffic
from attncore.traffic.usage import Usage
from attncore.trials.verify import Progress, verify


def start_verification(question: Question, store: Store) -> Job:
    label = f"verification in {question.engine.title}"
    return submit(request_of(question), store, "verification", question.model.name, label)


def request_of(question: Question) -> dict[str, Any]:
    """It holds the config and the lengths themselves, since they may have been uploaded."""
    usage = asdict(question.deployment.usage)
    if traffic := usage["traffic"]:
        traffic["source"] = traffic["source"]["kind"]
    return {
        "model": question.model.name,
        "config": question.model.config,
        "engine": question.engine.name,
        "usage": usage,
        "allowed": question.allowed,
    }


def question_of(request: dict[str, Any]) -> Question:
    name, config = request["model"], request["config"]
    model = PRESETS.get(name)
    if not model or model.config != config:
        model = parse_config(config.encode(), "config.json", name)
    usage = _with_tuples(request["usage"])
    if traffic := usage["traffic"]:
        usage["traffic"] = Traffic(**traffic | {"source": detail(traffic["source"])})
    return ask(model, request["engine"], Usage(**usage), request["allowed"])


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _verify(request: dict[str, Any], store: Store, update: Update) -> None:
    total = 0

    def report(progress: Progress) -> None:
        nonlocal total
        total = progress.total
        update(**asdict(progress))

    # Whoever started the server chose the program that is run. A request never names one.
    verify(question_of(request), store, os.environ.get("ATTNCORE_ENGINE_PYTHON"), report)
    update(done=total)


if __name__ == "__main__":
    main(Path(sys.argv[1]), _verify)
