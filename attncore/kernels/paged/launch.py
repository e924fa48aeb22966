"""The launches for one shape of call, which cost the host little after the first."""

from typing import Any

import torch
import triton
from torch import Tensor

from attncore.kernels.arguments import Gpu
from attncore.kernels.paged.attend import attend
from attncore.kernels.paged.join import SLOT_OUTPUTS, join_fixed, join_shared
from attncore.kernels.paged.kernel import Kernel
from attncore.kernels.paged.operands import (
    VARYING,
    Options,
    Scales,
    Tensors,
    as_read,
    fixed_arguments,
    step_of,
)
from attncore.kernels.paged.plan import plan, plan_floats
from attncore.kernels.paged.settings import Settings, choose_settings
from attncore.kernels.paged.sharing import choose_sharing
from attncore.kernels.paged.workspace import section_floats

_FIXED_JOIN_FLOATS = 256  # that a program of `join_fixed` reads, if the parts allow so few
# With fewer registers, the compiler spreads the loads of `join_shared` over several trips.
_JOIN_REGISTERS = 128
_JOINS_AT_ONCE = 16  # programs with so many registers on a multiprocessor
_LEFT_TO_DECODES = 1 / 3  # of the multiprocessors

Launch = tuple[Kernel, int]  # with the float at which its own part of the workspace begins


class Launches:
    def __init__(self, tensors: Tensors, gpu: Gpu, options: Options, allow_gluon: bool) -> None:
        self._gpu, self._step = gpu, step_of(tensors, options, allow_gluon)
        self._arguments = fixed_arguments(tensors, self._step, options, gpu)
        self._floats = 0  # of the workspace
        self._first: list[Launch] = []
        self._after_decodes: list[Launch] = []
        self._joins: list[Launch] = []
        for settings in choose_settings(self._step, gpu):
            self._add(settings)
        self._launches = self._first + self._after_decodes + self._joins
        self.device_index, self.compiled = tensors.q.get_device(), False

    def _add(self, settings: Settings) -> None:
        step, parts = self._step, settings.fixed_parts
        part_rows = settings.rows if step.most_queries else min(step.group, settings.rows)
        sharing = choose_sharing(step, settings, part_rows, self._gpu)
        is_one_block = 0 < self._arguments["capacity"] <= parts * settings.keys and not step.rope
        blocks = 0 if is_one_block else settings.blocks
        arguments: dict[str, Any] = self._arguments | {
            "fewest_rows": settings.fewest_rows,
            "most_rows": settings.most_rows,
            "part_rows": part_rows,
            "at_once": sharing.at_once,
            "shares": sharing.shares,
            "least_share": sharing.least_share,
            "taper": sharing.taper,
            "most_parts": sharing.most_parts,
            "pieces": sharing.programs,
            "slots": sharing.slots,
            "waits": int(not self._first),
            "REQUESTS": sharing.requests,
            "ROWS": settings.rows,
            "KEYS": settings.keys,
            "BLOCKS": blocks,
        }
        grid = (sharing.programs * step.heads_kv, sharing.sections, 1)
        if not settings.gluon:
            stages = (1, 2, 5)[blocks]  # two blocks take two more for their pages
            options = {"num_warps": settings.warps, "maxnreg": settings.registers}
            self._first.append(self._bind(attend, grid, arguments, num_stages=stages, **options))
        elif step.rope:
            from attncore.kernels.paged.latent_hopper import latent_gluon

            self._first.append(self._bind(latent_gluon, grid, arguments))
        else:
            self._add_planned(arguments, sharing.sections)
        if sharing.most_parts > 1:
            self._joins.append(self._join(arguments, sharing.sections))
        if parts != 1:
            floats = section_floats(sharing.slots, step.heads_kv, part_rows, step.dim)
            self._floats += sharing.sections * floats

    def _add_planned(self, arguments: dict[str, Any], sections: int) -> None:
        """Prefills wait for arithmetic and decodes for memory, so they run side by side.

        Some programs of `attend_gluon` are launched behind the decodes, and start as those end.
        """
        from attncore.kernels.paged.attend_hopper import attend_gluon

        self._floats += sections * plan_floats(arguments["pieces"])  # at the workspace's start
        self._first.append(self._bind(plan, (arguments["pieces"] + 1, sections, 1), arguments))
        programs = self._gpu.multiprocessors
        late = round(_LEFT_TO_DECODES * programs) if self._step.may_have_decodes else 0
        self._first.append(self._bind(attend_gluon, (programs - late, sections, 1), arguments))
        if late:
            behind = self._bind(attend_gluon, (late, sections, 1), arguments | {"waits": 0})
            self._after_decodes.append(behind)

    def _join(self, arguments: dict[str, Any], sections: int) -> Launch:
        step, floats = self._step, arguments["part_rows"] * self._step.dim
        if not arguments["REQUESTS"]:
            room = triton.next_power_of_2(arguments["most_parts"])
            outputs = min(max(_FIXED_JOIN_FLOATS // room, 8), step.dim)
            return self._bind(
                join_fixed,
                (step.requests * step.heads_kv, sections, floats // outputs),
                arguments | {"PARTS": room, "OUTPUTS": outputs},
                num_warps=max(room * outputs // 512, 1),
            )
        pieces = triton.cdiv(floats, SLOT_OUTPUTS.value)
        fitting = _JOINS_AT_ONCE * self._gpu.multiprocessors // (step.heads_kv * pieces)
        at_once = min(max(fitting, 1), arguments["slots"])
        return self._bind(
            join_shared,
            (at_once * step.heads_kv, sections, pieces),
            arguments | {"slots_at_once": at_once},
            num_warps=1,
            maxnreg=_JOIN_REGISTERS,
        )

    def _bind(
        self, source: Any, grid: tuple[int, int, int], arguments: dict[str, Any], **options: object
    ) -> Launch:
        options["launch_pdl"] = arguments["CHAINED"]
        return Kernel(source, grid, VARYING, arguments, **options), self._floats

    def launch(self, tensors: Tensors, scales: Scales) -> None:
        workspace = tensors.out.new_empty(max(self._floats, 4), dtype=torch.float32)
        for kernel, first in self._launches:
            kernel.launch(*as_read(tensors), workspace, workspace[first:], *scales)
        self.compiled = self._launches[0][0].binary is not None

    def repeat(self, out: Tensor, addresses: list[int], scales: Scales) -> None:
        # Where there is no workspace, nothing reads its address.
        workspace = out.new_empty(self._floats, dtype=torch.float32) if self._floats else out
        at, stream = workspace.data_ptr(), torch._C._cuda_getCurrentRawStream(self.device_index)
        for kernel, first in self._launches:
            kernel.repeat(stream, *addresses, at, at + 4 * first, *scales)
