"""From a choice to the code that runs it."""

import importlib
from functools import cache
from typing import cast

import torch

from attncore.backends.base import Adapter, refuse_if
from attncore.backends.choice import Choice
from attncore.backends.user import UserKernel


@cache
def load_adapter(choice: Choice, device: torch.device) -> Adapter:
    if choice.kernel:
        return cast(Adapter, UserKernel(choice.kernel))
    refuse_if(device.type == "cpu" and not choice.backend.cpu, "it needs an NVIDIA GPU")
    return cast(Adapter, importlib.import_module(f"attncore.backends.{choice.backend.module}"))
