"""The worker process: `python -m attncore.jobs.worker DEVICE LIFELINE_FD`.

It reads one JSON request to a line, and writes one event to a line: which backend runs, the files
that it has loaded, then an answer. Everything else that is printed, by Python or by native code,
goes to standard error.
"""

import faulthandler
import json
import os
import sys
import traceback
from dataclasses import asdict
from typing import NoReturn

from attncore.errors import InputError
from attncore.jobs.reaper import fork_reaper
from attncore.measure.messages import summary_with_type, without_colour
from attncore.result import Result, Status


def main(device: str, lifeline: int) -> None:
    fork_reaper(lifeline)
    requests, events = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    # These load numpy, whose threads must not be there at the fork.
    from attncore.backends.choice import Choice
    from attncore.jobs.load_tracker import LoadTracker

    tracker = LoadTracker()
    choices: dict[str, Choice] = {}  # those of the present request
    loading: list[Choice] = []  # the one that is being imported or prepared, if any

    def emit(**event: object) -> None:
        print(json.dumps(event), file=events, flush=True)

    def report_loaded(running: list[Choice]) -> None:
        tracker.look(running)
        for choice in running:
            if stamps := tracker.unreported(choice):
                emit(loaded=stamps, choice=asdict(choice))

    def announce(name: str | None, stage: str) -> None:
        """Adds the log's length now: by the time this is read, the backend may have printed."""
        if stage == "import":
            tracker.look()  # what the harness has loaded is no backend's
        if loading:  # reported at once, since the backend may yet end the process
            report_loaded([loading.pop()])
        if name and stage in ("import", "prepare"):
            loading.append(choices[name])
        emit(running=name, stage=stage, logged=os.fstat(2).st_size)

    def give_up(**event: object) -> NoReturn:
        emit(**event)
        os._exit(1)  # a broken CUDA context can hang an orderly exit

    try:
        from attncore.measure.guard import BrokenDevice
        from attncore.measure.service import Service
    except (ImportError, OSError) as error:
        give_up(bad_input=f"measuring needs PyTorch (pip install torch): {error}")

    service = None
    for line in requests:
        request = json.loads(line)
        arguments = request["arguments"]
        given = [arguments["choice"]] if "choice" in arguments else arguments.get("choices", ())
        choices = {choice["name"]: Choice(**choice) for choice in given}
        loading.clear()
        try:
            service = service or Service(device, announce)
            tracker.look()
            answer = getattr(service, request["task"])(**arguments)
            report_loaded(list(choices.values()))
            emit(answer=answer)
        except InputError as error:
            emit(bad_input=str(error))
        except BrokenDevice as broken:
            give_up(fault=broken.result.to_json())
        except Exception as error:
            detail = without_colour(traceback.format_exc())
            give_up(fault=Result(Status.CRASHED, summary_with_type(error), detail).to_json())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
