"""The launches for one shape of call, which cost the host little after the first."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor

from attncore.kernels.arguments import Gpu
from attncore.kernels.paged.attend import attend
from attncore.kernels.paged.join import SLOT_OUTPUTS, join_fixed, join_shared
from attncore.kernels.paged.kernel import Kernel
from attncore.kernels.paged.settings import Settings, Step, choose_settings
from attncore.kernels.paged.sharing import Sharing, choose_sharing
from attncore.kernels.paged.workspace import section_floats

_FIXED_JOIN_FLOATS = 256  # that a program of `join_fixed` reads, if the parts allow so few
# With fewer registers, the compiler spreads the loads of `join_shared` over several trips.
_JOIN_REGISTERS = 128
_JOINS_AT_ONCE = 16  # programs with so many registers on a multiprocessor

# Q, K, V, the page table, the lengths, the queries' offsets, the sinks and the output. Where a call
# has no offsets or no sinks, the lengths stand in for them.
Tensors = tuple[Tensor, ...]
Scales = tuple[float, float, float]  # of the scores, to base 2; the softcap; and of V
# What the kernels call these, with the workspace between them.
_ATTEND_LEADING = (
    *("q_ptr", "k_ptr", "v_ptr", "table_ptr", "lens_ptr", "starts_ptr", "sinks_ptr", "out_ptr"),
    *("workspace_ptr", "scale", "softcap", "v_scale"),
)
_JOIN_LEADING = ("out_ptr", "workspace_ptr")


@dataclass(frozen=True)
class Options:
    """What a call's other arguments decide about its kernels."""

    most_queries: int | None  # None in a decode
    window: int | None
    capped: bool
    sinks: bool


class Launches:
    def __init__(self, tensors: Tensors, gpu: Gpu, options: Options, allow_gluon: bool) -> None:
        q, k, v, table = self._as_read(tensors)[:4]
        (_, heads_q, dim), (pages, page, heads_kv, _) = q.shape, k.shape
        self._gpu, self._options, self._page = gpu, options, page
        self._capacity = table.shape[1] * page
        self._flat = pages * page < 2**31 and all(
            x.stride(0) == page * x.stride(1) and x.stride(1) < 2**31 for x in (k, v)
        )
        self._strides = {
            **dict(zip(("q_token", "q_head"), q.stride()[:2], strict=True)),
            **dict(zip(("k_page", "k_slot", "k_head"), k.stride()[:3], strict=True)),
            **dict(zip(("v_page", "v_slot", "v_head"), v.stride()[:3], strict=True)),
            "table_stride": table.stride(0),
        }
        self._step = Step(
            requests=len(table),
            queries=len(q),
            heads_kv=heads_kv,
            group=heads_q // heads_kv,
            dim=dim,
            most_queries=options.most_queries,
            most_keys=min(self._capacity, options.window or self._capacity),
            key_bytes=k.shape[3] * k.element_size(),
            suits_gluon=allow_gluon and _suits_gluon(q, k, v, tensors[-1], gpu),
        )
        # Each kernel comes with where its workspace begins, in floats.
        self.attends: list[tuple[Kernel, int]] = []
        self.joins: list[tuple[Kernel, int]] = []
        self._part_floats = 0
        for settings in choose_settings(self._step, gpu):
            self._add(settings)
        self.device_index, self.compiled = q.get_device(), False

    def _add(self, settings: Settings) -> None:
        step, options, parts = self._step, self._options, settings.fixed_parts
        # From Hopper on, a kernel is launched while the one before it runs.
        chained = self._gpu.major >= 9 and parts != 1
        part_rows = settings.rows if step.most_queries else min(step.group, settings.rows)
        if parts:
            sections = triton.cdiv(step.group, settings.rows)
            programs = slots = step.requests * parts
            sharing = Sharing(0, 0.0, 0.0, 0.0, 0.0, programs, slots)  # nothing is shared out
        else:
            sharing = choose_sharing(step, settings, part_rows, self._gpu)
            sections = triton.cdiv(step.requests, sharing.requests)
        blocks = 0 if 0 < self._capacity <= parts * settings.keys else settings.blocks
        # Where the parts of split tiles lie, which the joining kernel must agree on.
        layout = {
            "group": step.group,
            "heads_kv": step.heads_kv,
            "slots": sharing.slots,
            "part_rows": part_rows,
            "DIM": step.dim,
            "CHAINED": chained,
        }
        fixed = {
            "requests": step.requests,
            "capacity": self._capacity,
            "window": options.window or 0,
            "fewest_rows": settings.fewest_rows,
            "most_rows": settings.most_rows,
            "at_once": sharing.at_once,
            "shares": sharing.shares,
            "least_share": float(sharing.least_share),
            "taper": sharing.taper,
            "fixed_parts": parts,
            "REQUESTS": sharing.requests,
            "ROWS": settings.rows,
            "KEYS": settings.keys,
            "PAGE": self._page,
            "FLAT": self._flat,
            "PACKED": bool(step.most_queries),
            "WINDOWED": bool(options.window),
            "CAPPED": options.capped,
            "SINKS": options.sinks,
            "BLOCKS": blocks,
        }
        kernel = Kernel(
            _attend_hopper() if settings.gluon else attend,
            (sharing.programs * step.heads_kv, sections, 1),
            _ATTEND_LEADING,
            self._strides | layout | fixed,
            num_warps=settings.warps,
            num_stages=(1, 2, 5)[blocks],  # two blocks take two stages more for their pages
            maxnreg=settings.registers,
            launch_pdl=chained and bool(self.attends),
        )
        self.attends.append((kernel, self._part_floats))
        if parts != 1:
            self.joins.append((self._join(parts, sections, layout), self._part_floats))
            self._part_floats += sections * section_floats(
                sharing.slots, step.heads_kv, part_rows, step.dim
            )

    def _join(self, parts: int, sections: int, layout: dict[str, int]) -> Kernel:
        step = self._step
        floats, chained = layout["part_rows"] * step.dim, layout["CHAINED"]
        if parts:
            room = triton.next_power_of_2(parts)
            outputs = min(max(_FIXED_JOIN_FLOATS // room, 8), step.dim)
            return Kernel(
                join_fixed,
                (step.requests * step.heads_kv, sections, floats // outputs),
                _JOIN_LEADING,
                layout | {"parts": parts, "PARTS": room, "OUTPUTS": outputs},
                num_warps=max(room * outputs // 512, 1),
                launch_pdl=chained,
            )
        pieces = triton.cdiv(floats, SLOT_OUTPUTS.value)
        fitting = _JOINS_AT_ONCE * self._gpu.multiprocessors // (step.heads_kv * pieces)
        at_once = min(max(fitting, 1), layout["slots"])
        return Kernel(
            join_shared,
            (at_once * step.heads_kv, sections, pieces),
            _JOIN_LEADING,
            layout | {"slots_at_once": at_once},
            num_warps=1,
            maxnreg=_JOIN_REGISTERS,
            launch_pdl=chained,
        )

    def launch(self, tensors: Tensors, scales: Scales) -> None:
        out = tensors[-1]
        parts = out.new_empty(max(self._part_floats, 4), dtype=torch.float32)
        for kernel, first in self.attends:
            kernel.launch(*self._as_read(tensors), parts[first:], *scales)
        for kernel, first in self.joins:
            kernel.launch(out, parts[first:])
        self.compiled = self.attends[0][0].binary is not None

    def repeat(self, out: Tensor, addresses: list[int], scales: Scales) -> None:
        # Where there are no partial results, nothing reads their address.
        parts = out.new_empty(self._part_floats, dtype=torch.float32) if self._part_floats else out
        out_at, parts_at = addresses[-1], parts.data_ptr()
        stream = torch._C._cuda_getCurrentRawStream(self.device_index)
        for kernel, first in self.attends:
            kernel.repeat(stream, *addresses, parts_at + 4 * first, *scales)
        for kernel, first in self.joins:
            kernel.repeat(stream, out_at, parts_at + 4 * first)

    @staticmethod
    def _as_read(tensors: Tensors) -> Tensors:
        q, k, v, *others = tensors
        return (
            (q, k.view(torch.int16), v.view(torch.int16), *others)
            if k.element_size() == 1
            else tensors
        )


def _suits_gluon(q: Tensor, k: Tensor, v: Tensor, out: Tensor, gpu: Gpu) -> bool:
    steps = [step for x in (q, k, v) for step in x.stride()[:-1]]
    aligned = all(n % 16 == 0 for n in (*steps, *(x.data_ptr() for x in (q, k, v, out))))
    return (
        gpu.major == 9
        and aligned
        and max(steps) < 2**31
        and k.dtype == q.dtype
        and q.shape[2] <= 128
    )


def _attend_hopper() -> Any:
    from attncore.kernels.paged.attend_hopper import attend_gluon

    return attend_gluon
