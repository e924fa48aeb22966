"""Saying where in a result the error is: in words, and as a small map for the charts."""

import json
from dataclasses import dataclass

import torch
from torch import Tensor

from attncore.cases.case import Case

_BINS = 32
_CAP = 1e4
NAMES = {"out": "the output", "dq": "dQ", "dk": "dK", "dv": "dV"}


@dataclass(frozen=True)
class Spots:
    """Vectors of one result, each with its error as a multiple of what is allowed."""

    tensor: str
    request: Tensor
    slot: Tensor
    head: Tensor
    ratio: Tensor

    @classmethod
    def everywhere(cls, tensor: str, ratio: Tensor) -> "Spots":
        """From a ratio for each of [batch, slots, heads]."""
        axes = torch.meshgrid(
            *(torch.arange(n, device=ratio.device) for n in ratio.shape), indexing="ij"
        )
        request, slot, head = (axis.flatten() for axis in axes)
        return cls(tensor, request, slot, head, ratio.flatten())

    @property
    def of_keys(self) -> bool:
        return self.tensor in ("dk", "dv")

    def words(self, case: Case) -> str:
        """Such as `rows 128-130, every head, request 2 (12 of 524 checked)`."""
        bad = ~(self.ratio <= 1)
        places = [_listed("key" if self.of_keys else "row", self.slot, bad)]
        places.append(_listed("KV head" if self.of_keys else "head", self.head, bad))
        if case.batch > 1:
            places.append(_listed("request", self.request, bad))
        return f"{', '.join(places)} ({int(bad.sum()):,} of {len(bad):,} checked)"

    def map(self, case: Case) -> str:
        """JSON: the worst ratio in each bin of heads by slots; null where none was checked."""
        slots = case.kv_len if self.of_keys else case.seq_len
        heads = case.heads_kv if self.of_keys else case.heads_q
        slot_step, head_step = -(-slots // _BINS), -(-heads // _BINS)
        shape = (-(-heads // head_step), -(-slots // slot_step))
        cell = self.head // head_step * shape[1] + self.slot // slot_step
        ratio = self.ratio.float().nan_to_num(_CAP, _CAP).clamp(max=_CAP)
        worst = ratio.new_full((shape[0] * shape[1],), -1).scatter_reduce(0, cell, ratio, "amax")
        grid = worst.view(shape).tolist()
        cells = [[None if x < 0 else float(f"{x:.3g}") for x in line] for line in grid]
        steps = {"slot_step": slot_step, "head_step": head_step}
        return json.dumps({"tensor": self.tensor, **steps, "ratio": cells})


def _listed(noun: str, index: Tensor, bad: Tensor) -> str:
    wrong, checked = index[bad].unique().tolist(), index.unique().tolist()
    if len(wrong) == 1:
        return f"{noun} {wrong[0]}"
    if wrong == checked:
        return f"every {noun}"
    if len(wrong) <= 4:
        return f"{noun}s {', '.join(map(str, wrong))}"
    between = sum(wrong[0] <= number <= wrong[-1] for number in checked)
    return f"{noun}s {wrong[0]} to {wrong[-1]}" + ("" if between == len(wrong) else " in part")
