"""What a worker can be asked to do. Arguments and answers are plain JSON."""

import importlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config

from attncore.backends.choice import Choice
from attncore.backends.load import Library, load_adapter
from attncore.backends.user.functions import FunctionFiles
from attncore.cases.case import Case
from attncore.cases.masks.function import write_summary
from attncore.checker.inputs import DTYPES
from attncore.checker.tensor_files import shapes_in
from attncore.measure.ceilings import ceilings
from attncore.measure.environment import describe_machine, open_device, other_processes
from attncore.measure.flow import Settings, measure_case
from attncore.measure.functions import identified, load_functions, mask_picture
from attncore.measure.guard import Guard, Journal
from attncore.measure.messages import summary, summary_with_type

Json = dict[str, Any]


class Service:
    def __init__(self, device: str, journal: Journal) -> None:
        self._device = open_device(device)
        self._guard = Guard(self._device, journal)
        self._warm = False
        # A compiled backward pass that reuses its saved tensors cannot be run twice.
        torch._functorch.config.donated_buffer = False

    def machine(self) -> dict[str, Any]:
        return describe_machine(self._device)

    def availability(self, choice: dict[str, Any]) -> dict[str, str]:
        try:
            adapter = load_adapter(Choice(**choice), self._device)
            origin = adapter.origin() if isinstance(adapter, Library) else ""
            return {"version": adapter.version, "origin": origin}
        except NotImplementedError as error:
            return {"reason": summary(error) or "it is not implemented"}
        except ModuleNotFoundError as error:
            return {"reason": f"{error.name} is not installed"}
        except Exception as error:  # an optional library can fail on import in any way
            return {"reason": f"it does not import: {summary_with_type(error)}"}

    def tensor_shapes(self, folder: str, layout: str | None) -> dict[str, Any]:
        return asdict(shapes_in(Path(folder), layout))

    def identify(self, cases: list[Json], functions: Json) -> list[Json | None]:
        found = (identified(_case(case, functions), self._device) for case in cases)
        return [case.to_json() if case else None for case in found]

    def picture(self, case: Json, functions: Json) -> str:
        return write_summary(0, 0, mask_picture(_case(case, functions), self._device))

    def measure(
        self, case: Json, choices: list[Json], functions: Json | None = None, **options: Any
    ) -> Json:
        spec, settings = _case(case, functions or {}), Settings(**options)
        on_gpu = self._device.type == "cuda"
        if on_gpu and not self._warm:
            self._warm_up()
        if spec.backward:  # autograd imports it on first use, for seconds, in some backend's setup
            importlib.import_module("torch.fx.experimental.symbolic_shapes")
        shared: dict[str, Any] = {} if settings.check_only else ceilings(spec.dtype, self._device)
        others = other_processes() if on_gpu else None
        results = measure_case(spec, [Choice(**c) for c in choices], self._guard, settings)
        if others is not None:  # one that left during the case slowed it too
            shared = shared | {"other_processes": max(others, other_processes() or 0)}
        for result in results.values():
            result.device = replace(result.device, **shared)
        return {name: result.to_json() for name, result in results.items()}

    def _warm_up(self) -> None:
        """cuBLAS takes a workspace for each thread, which would count against the first backend."""
        x = torch.ones(8, 8, dtype=DTYPES["fp16"], device=self._device, requires_grad=True)
        torch.autograd.grad((x @ x).sum(), x)
        self._warm = True


def _case(case: Json, functions: Json) -> Case:
    return replace(Case.from_json(case), functions=load_functions(FunctionFiles(**functions)))
