"""Compiles the kernels that a call would launch on a given card, with no GPU.

    def launch_mine():  # at the top level of a test module
        my_attention(...)  # on CPU tensors, which are never read

    kernels = compile_for((80, 90), launch_mine)

The call goes through its own choice of kernel and settings, as it would on that card.
"""

import importlib
import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace

# The shared memory that one program may use, by compute capability.
SHARED_BYTES = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024, 100: 227 * 1024}
MULTIPROCESSORS = {80: 108, 89: 128, 90: 132, 100: 148}


@dataclass(frozen=True)
class Compiled:
    name: str
    capability: int
    shared_bytes: int
    copies_ahead: bool  # it loads whole vectors, asynchronously

    @property
    def fits(self):
        return self.shared_bytes <= SHARED_BYTES[self.capability]


def compile_for(capabilities, launch):
    """Runs `launch` once for each card, in a new process, since this one may be interpreting."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, Path(__file__), launch.__module__, launch.__name__]
    done = subprocess.run(
        [*command, *map(str, capabilities)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return [Compiled(**fields) for fields in json.loads(done.stdout.splitlines()[-1])]


def pretend_card(capability):
    """From now on in this process, a launch only compiles, and adds its kernel to this list."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import JITFunction

    from attncore.kernels.arguments import Gpu

    kernels = []

    def compile_only(function, grid):
        return lambda *args, **options: kernels.append(
            function.run(*args, grid=grid, warmup=True, **options)
        )

    JITFunction.__getitem__ = compile_only
    driver = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton keeps a target for each device
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    card = Gpu(capability // 10, MULTIPROCESSORS[capability], SHARED_BYTES[capability])
    stand_ins = {"gpu_of": lambda device: card, "check_qkv": lambda *arguments, **options: None}
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("attncore.kernels."):
            for name in stand_ins.keys() & vars(module).keys():
                setattr(module, name, stand_ins[name])
    return kernels


def main(module, function, *capabilities):
    launch, compiled = getattr(importlib.import_module(module), function), []
    for capability in map(int, capabilities):
        kernels = pretend_card(capability)
        launch()
        compiled += [
            Compiled(x.name, capability, x.metadata.shared, "cp.async.cg" in x.asm["ptx"])
            for x in kernels
        ]
    print(json.dumps([asdict(kernel) for kernel in compiled]))


if __name__ == "__main__":
    main(*sys.argv[1:])
