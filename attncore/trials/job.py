"""A verification as a background job: `python -m attncore.trials.job FOLDER`."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from attncore.advice.question import Question
from attncore.jobs.background import Job, Update, main, submit
from attncore.store.runs import Store
from attncore.trials.verify import Wanted, run_trials, wanted_trials


def start_verification(question: Question, store: Store) -> Job:
    request = {"trials": list(map(asdict, wanted_trials(question, store)))}
    label = f"verification in {question.engine.title}"
    return submit(request, store, "verification", question.model.name, label)


def _verify(request: dict[str, Any], store: Store, update: Update) -> None:
    wanted = [Wanted(**each) for each in request["trials"]]
    # Whoever started the server chose the program that is run. A request never names one.
    trials = run_trials(wanted, store, os.environ.get("ATTNCORE_ENGINE_PYTHON"), update)
    update(done=len(trials))


if __name__ == "__main__":
    main(Path(sys.argv[1]), _verify)
