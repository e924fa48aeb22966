"""What a user asks for, from the command line, the Run page or Python."""

import re
from dataclasses import asdict, dataclass, field, fields, replace
from numbers import Real
from typing import Any

from attncore.backends.choice import choose_backend, choose_kernels, kernels_in_folder
from attncore.backends.user.functions import FunctionFiles
from attncore.cases.suite import Suite, suite_from_data
from attncore.errors import InputError
from attncore.tables.text import require_unicode

DEFAULT_TIMEOUT_S = 300.0


@dataclass(frozen=True)
class Request:
    suite: Suite
    backends: tuple[str, ...] = ()  # replaces the suite's list
    kernels: tuple[str, ...] = ()  # as `--kernel` takes them; adds to the list
    tensors: str | None = None
    tensors_layout: str | None = None  # None: "bshd", if the shapes make that likely
    functions: FunctionFiles = field(default_factory=FunctionFiles)  # for every case
    only: tuple[str, ...] = ()
    label: str = ""
    check_only: bool = False
    device: str = "auto"  # with `ray`, also `all`, or a part of the name of a model of card
    timeout_s: float = DEFAULT_TIMEOUT_S
    force: bool = False
    # Whether to go on from an unfinished run of this request. None: if it was started alike.
    resume: bool | None = None
    ray: str | None = None  # `local`, or the address of a cluster to spread the cases over

    def __post_init__(self) -> None:
        if self.ray is None:
            check_device(self.device)
        else:
            _check_ray(str(self.ray), self.device)
        if self.tensors_layout not in (None, "bshd", "bhsd"):
            raise InputError(f"--tensors-layout: must be bshd or bhsd, not {self.tensors_layout!r}")
        if self.tensors_layout and not self.tensors:
            raise InputError("--tensors-layout says how --tensors are laid out, so give those too")
        if not (isinstance(self.timeout_s, Real) and self.timeout_s > 0):
            raise InputError(f"timeout: must be above 0 seconds, not {self.timeout_s!r}")
        require_unicode("label", self.label)
        require_unicode("suite", self.suite.name)
        for name in (*self.backends, *self.kernels):
            require_unicode("backend", name)
        for flag, spec in self.functions.specs.items():
            require_unicode(flag, spec.text)

    @property
    def kernel_names(self) -> set[str]:
        return {kernel.name for text in self.kernels for kernel in choose_kernels(text)}

    @property
    def named_backends(self) -> set[str]:
        """The series that were asked for by name, rather than through the suite."""
        return {choose_backend(name).name for name in self.backends} | self.kernel_names

    def with_folder_kernels(self) -> "Request":
        """Adds the kernels in $ATTNCORE_KERNELS that the suite names, unless they are given."""
        given = self.kernel_names
        names = [self.suite.baseline or "", *(() if self.backends else self.suite.backends)]
        found = kernels_in_folder(name for name in dict.fromkeys(names) if name not in given)
        return replace(self, kernels=(*self.kernels, *(str(kernel.kernel) for kernel in found)))

    def to_json(self) -> dict[str, Any]:
        data = {each.name: getattr(self, each.name) for each in fields(self)}
        return data | {"suite": self.suite.to_data(), "functions": asdict(self.functions)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Request":
        given: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in data.items()}
        given["suite"] = suite_from_data(data["suite"])
        given["functions"] = FunctionFiles(**data["functions"])
        return cls(**given)


def _check_ray(address: str, device: str) -> None:
    found = re.fullmatch(r"local|auto|(?:ray://)?(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address)
    if not found or int(found[1] or 0) > 65535:
        raise InputError(f"ray: must be local, auto, HOST:PORT or ray://HOST:PORT, not {address!r}")
    if ":" in device:
        raise InputError(f"device: Ray hands out the cards, so {device} cannot be chosen")
    if not re.fullmatch(r"\w[\w .@()-]*", device):
        raise InputError(f"device: must be cpu, all or a model such as H100, not {device!r}")


def check_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", device):
        raise InputError(f"device: must be cpu or cuda:N, not {device!r}")
