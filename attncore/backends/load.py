"""From a choice to the code that runs it."""

import hashlib
import importlib
import inspect
import pkgutil
import shutil
from dataclasses import replace
from functools import cache
from importlib import metadata
from typing import Protocol

import torch

from attncore.backends.capabilities import CPU, Call
from attncore.backends.choice import Choice
from attncore.backends.layout import Layout
from attncore.backends.libraries.prepared import Prepared
from attncore.backends.tensors import Tensors
from attncore.backends.user.importing import import_kernel
from attncore.backends.user.kernel import UserKernel
from attncore.cases.case import Case


class Adapter(Protocol):
    """A built-in backend, a plug-in or a user's kernel, as the harness sees it."""

    version: str

    def accept(self, case: Case) -> Layout:
        """Raises NotImplementedError for a case that it cannot run. It allocates nothing."""

    def prepare(self, tensors: Tensors) -> Prepared:
        """Returns the call to check and to time."""


@cache
def load_adapter(choice: Choice, device: torch.device) -> Adapter:
    """Imports the library. NotImplementedError says why it cannot work on this device."""
    if choice.kernel:
        return import_kernel(choice.spec)
    if package := choice.backend.distribution:
        function = pkgutil.resolve_name(f"{choice.backend.module}:{choice.backend.function}")
        return UserKernel(function, choice.name, metadata.version(package))
    return Library(choice, device)


class Library:
    """A built-in backend: its declaration and its adapter."""

    def __init__(self, choice: Choice, device: torch.device) -> None:
        self._choice, backend = choice, choice.backend
        on_cpu = device.type == "cpu"
        self._arch = CPU if on_cpu else torch.cuda.get_device_capability(device)[0]
        if reason := backend.device_refusal(self._arch):
            raise NotImplementedError(reason)
        self._module = importlib.import_module(backend.module)
        if backend.compiles:
            _need_compiler(on_cpu)
        self.version: str = self._module.version()

    def origin(self) -> str:
        """A hash of where its library lies, which tells two builds of one version apart."""
        modules = filter(None, map(inspect.getmodule, vars(self._module).values()))
        theirs = (module for module in modules if not module.__name__.startswith("attncore"))
        paths = sorted({str(getattr(module, "__file__", None)) for module in theirs})
        return hashlib.sha256(repr(paths).encode()).hexdigest()[:16]

    def accept(self, case: Case) -> Layout:
        return self._call(case).layout(case)

    def prepare(self, tensors: Tensors) -> Prepared:
        if not hasattr(self._module, "refusals"):
            return self._prepare(tensors)
        with self._module.refusals():
            prepared = self._prepare(tensors)
            prepared()  # such a library declines only when it is called
        return prepared

    def _call(self, case: Case) -> Call:
        backend = self._choice.backend
        if call := backend.call_for(case, self._arch):
            return call
        raise NotImplementedError(backend.refusal(case, self._arch))

    def _prepare(self, tensors: Tensors) -> Prepared:
        call, chosen = self._call(tensors.case), self._choice.options
        function = getattr(self._module, call.function)
        options = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if name in chosen:
                options[name] = chosen[name]
            elif parameter.default is parameter.empty:
                options[name] = tensors.option(name)
        ready = function(**options)
        prepared = ready if isinstance(ready, Prepared) else Prepared(ready)
        return replace(prepared, note="; ".join(filter(None, (call.note, prepared.note))))


def _need_compiler(on_cpu: bool) -> None:
    """On a GPU, Triton builds its launchers in C. On a CPU, torch.compile writes C++."""
    language, names = ("C++", ("g++", "clang++")) if on_cpu else ("C", ("gcc", "clang"))
    if not on_cpu:
        importlib.import_module("triton")
    if not any(map(shutil.which, names)):
        raise NotImplementedError(f"it needs a {language} compiler ({names[0]}) on the PATH")
