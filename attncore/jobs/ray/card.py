"""The Ray actor that has one card to itself. Kernels still run in its supervised worker."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from attncore.anonymous import anonymous_row
from attncore.backends.choice import Choice
from attncore.backends.user.functions import FunctionFiles
from attncore.cases.case import Case
from attncore.cases.real import TensorShapes
from attncore.jobs.execute import device_to_ourselves, measure_task
from attncore.jobs.functions import identify
from attncore.jobs.plan import Plan, Task
from attncore.jobs.probe import Machine, probe, tensor_shapes
from attncore.jobs.ray.files import FileBundle, unpack
from attncore.jobs.supervisor import Supervisor
from attncore.store.loaded import LoadedFile, changed_here
from attncore.store.schema import Row


class Measured(NamedTuple):
    rows: list[Row]  # with this node's environment
    loaded: set[LoadedFile]
    printed: str  # by its backends, since the run began


class CardActor:
    def __init__(self, device: str, timeout_s: float, files: FileBundle) -> None:
        self._stack = ExitStack()
        self._moved: dict[str, str] = {}
        if files:
            folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="attncore-"))
            self._moved = unpack(files, Path(folder).resolve())
        self._supervisor = self._stack.enter_context(Supervisor(device, timeout_s))

    def probe(self, names: list[str]) -> Machine:
        self._machine = probe(self._supervisor, names)
        return self._machine

    def tensor_shapes(self, folder: str, layout: str | None) -> TensorShapes:
        return tensor_shapes(self._supervisor, self._path(folder), layout)

    def identify(self, functions: FunctionFiles, cases: Sequence[Case]) -> list[Case | None]:
        with device_to_ourselves(self._machine.device_key, lambda: None):
            return identify(self._supervisor, functions.moved(self._path), cases)

    def claim(self) -> None:
        """Ray keeps its own jobs apart; this also waits for those that did not come through it."""
        self._stack.enter_context(device_to_ourselves(self._machine.device_key, lambda: None))

    def measure(self, plan: Plan, task: Task) -> Measured:
        tensors, functions = plan.request.tensors, plan.request.functions.moved(self._path)
        request = replace(
            plan.request, tensors=tensors and self._path(tensors), functions=functions
        )
        here = replace(plan, machine=self._machine, request=request)
        task = Task(task.case, tuple(map(self._local, task.choices)))
        rows = measure_task(here, task, self._supervisor)
        sent = tuple(self._moved.values())  # the driver follows the originals of these
        loaded = {
            file._replace(remote=plan.request.ray != "local")
            for file in self._supervisor.loaded(task.choices)
            if not file.path.startswith(sent)
        }
        return Measured(list(map(anonymous_row, rows)), loaded, self._supervisor.output())

    def changed_files(self, files: set[LoadedFile]) -> set[LoadedFile]:
        return changed_here(files)

    def close(self) -> None:
        self._stack.close()

    def _path(self, on_the_driver: str) -> str:
        return self._moved.get(on_the_driver, on_the_driver)

    def _local(self, choice: Choice) -> Choice:
        if choice.kernel and (moved := self._moved.get(choice.spec.source)):
            return replace(choice, kernel=replace(choice.spec, source=moved).text)
        return choice
