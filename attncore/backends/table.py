"""Every backend by its name: those in `libraries/`, and those that other packages add."""

import importlib
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from importlib.metadata import entry_points

from attncore.backends.capabilities import Backend

# The folders of `libraries/`, in the order in which their backends are listed and run.
_LIBRARIES = (
    *("naive", "sdpa", "torch_varlen", "flex", "flash2", "flash4", "flashinfer", "sglang"),
    *("vllm_flash", "vllm_triton", "flashmla", "sage", "cudnn_graph", "fastvideo", "own"),
)


def _built_in() -> Iterator[Backend]:
    for folder in _LIBRARIES:
        library = importlib.import_module(f"attncore.backends.libraries.{folder}")
        for backend in library.BACKENDS:
            yield replace(backend, module=f"{library.__name__}.adapter")


def installed_plugins(taken: Collection[str]) -> Iterator[Backend]:
    """An entry point names a function like a user's kernel, which only the worker imports."""
    for point in entry_points(group="attncore.backends"):
        package = point.dist.name if point.dist else point.module
        if point.name in taken:
            problem = "a built-in backend has that name"
        elif not re.fullmatch(r"[a-z][a-z0-9_-]*", point.name):
            problem = "a name has only lower-case letters, digits, '-' and '_'"
        elif not point.attr:
            problem = "it must name MODULE:FUNCTION"
        else:
            plugin = Backend(point.name, f"added by the package {package}", None, calls=())
            yield replace(plugin, module=point.module, function=point.attr, distribution=package)
            continue
        warnings.warn(f"{package}'s backend {point.name!r} is left out: {problem}", stacklevel=1)


BACKENDS = {backend.name: backend for backend in _built_in()}
BACKENDS |= {plugin.name: plugin for plugin in installed_plugins(taken=BACKENDS)}
