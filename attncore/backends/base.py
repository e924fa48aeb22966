"""What passes between the harness and a backend."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from attncore.cases.case import Case


class Unsupported(Exception):
    """This backend cannot run this case. The message is one sentence that says why."""


@dataclass(frozen=True)
class Layout:
    """How a backend wants its inputs. The harness supplies them so, outside the clock."""

    order: Literal["bshd", "bhsd", "packed"]  # packed: [valid tokens, heads, dim]
    trim: bool = False  # leave out a video's padded text, so that no mask is needed
    fused: bool = False  # differentiate with respect to `Tensors.qkv`, not to q, k and v
    scratch_bytes: int = 0  # memory that a call is known to need


@dataclass(frozen=True)
class Tensors:
    """A backend's inputs. Their contents change between calls; their addresses do not.

    For decode, k and v are the caches: [pages, page_size, heads, dim], or that transposed (bhsd).
    """

    q: Tensor
    k: Tensor
    v: Tensor
    qkv: Tensor | None  # [..., 3, heads, dim], with `Layout.fused`
    kv_lens: Tensor  # int32 [batch]
    cu_seqlens_q: Tensor  # int32 [batch + 1]
    cu_seqlens_k: Tensor
    page_table: Tensor  # int32 [batch, pages per request]; empty except for decode


@dataclass(frozen=True)
class Prepared:
    call: Callable[[], Any]  # returns the output, in the layout of q
    note: str = ""  # what a reader of the time should know: copies, masks, settings chosen
    context: Callable[[], AbstractContextManager[Any]] = nullcontext  # entered outside the clock
    replan: Callable[[], object] | None = None  # planning that a server repeats on every step


class Adapter(Protocol):
    """A backend's module. Importing it imports the library; any exception means unavailable."""

    def version(self, device: torch.device) -> str:
        """The library's version. Raises if it cannot work on this device."""

    def accept(self, case: Case, device: torch.device, **options: Any) -> Layout:
        """Raises `Unsupported`, before anything is allocated."""

    def prepare(self, case: Case, t: Tensors, **options: Any) -> Prepared:
        """May compile, plan, and build views and masks, but not copy q, k or v."""


def refuse_if(condition: object, why: str) -> None:
    if condition:
        raise Unsupported(why)


def need_capability(device: torch.device, *majors: int) -> None:
    major, minor = torch.cuda.get_device_capability(device)
    if major not in majors:
        wanted = ", ".join(f"{m}.x" for m in majors)
        raise Unsupported(f"it needs compute capability {wanted}; this GPU has {major}.{minor}")


def need_program(purpose: str, *names: str) -> None:
    refuse_if(not any(map(shutil.which, names)), f"it needs {purpose} ({names[0]}) on the PATH")


AMPERE_ON = (8, 9, 10, 11, 12)
