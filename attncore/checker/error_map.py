"""Saying where in a result the error is: in words, and as a small map for the charts."""

import json
from dataclasses import dataclass

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.checker.tokens import places
from attncore.result import TENSOR_NAMES

_BINS = 32
_CAP = 1e4
# As a sentence begins with them: "the output", but "dQ".
SUBJECTS = {key: name if key[0] == "d" else f"the {name}" for key, name in TENSOR_NAMES.items()}


@dataclass(frozen=True)
class _Axis:
    index: Tensor  # of each vector
    size: int

    @property
    def step(self) -> int:
        return -(-self.size // _BINS)

    @property
    def bins(self) -> int:
        return -(-self.size // self.step)


@dataclass(frozen=True)
class ErrorMap:
    """Vectors of one result, each with its error as a multiple of what is allowed."""

    case: Case
    tensor: str
    token: Tensor
    head: Tensor
    ratio: Tensor

    @classmethod
    def everywhere(cls, case: Case, tensor: str, ratio: Tensor) -> "ErrorMap":
        """Makes one from a ratio for each of [tokens, heads]."""
        axes = (torch.arange(n, device=ratio.device) for n in ratio.shape)
        token, head = torch.meshgrid(*axes, indexing="ij")
        return cls(case, tensor, token.flatten(), head.flatten(), ratio.flatten())

    @property
    def of_keys(self) -> bool:
        return self.tensor in ("dk", "dv")

    def words(self) -> str:
        """Says where it is wrong, such as `rows 128 to 130, every head (12 of 524 checked)`."""
        bad, (request, slot) = ~(self.ratio <= 1), self._places()
        said = [_listed("KV head" if self.of_keys else "head", self.head, bad)]
        if self.tensor != "dsinks":
            said.insert(0, _listed("key" if self.of_keys else "row", slot, bad))
            said += [_listed("request", request, bad)] if self.case.batch > 1 else []
        return f"{', '.join(said)} ({int(bad.sum()):,} of {len(bad):,} checked)"

    def to_json(self) -> str | None:
        """The worst ratio in each bin of heads by slots, with null where none was checked.

        With several requests, it also has those by slots and by heads. The sinks have no slots.
        """
        if self.tensor == "dsinks":
            return None
        case, (request, slot) = self.case, self._places()
        slots = _Axis(slot, case.kv_len if self.of_keys else case.seq_len)
        heads = _Axis(self.head, case.heads_kv if self.of_keys else case.heads_q)
        found: dict[str, object] = {
            "tensor": self.tensor,
            "slot_step": slots.step,
            "head_step": heads.step,
        }
        found["ratio"] = self._worst(heads, slots)
        if case.batch > 1:
            requests = _Axis(request, case.batch)
            found["request_step"] = requests.step
            found["request_by_slot"] = self._worst(requests, slots)
            found["request_by_head"] = self._worst(requests, heads)
        return json.dumps(found)

    def _worst(self, down: _Axis, across: _Axis) -> list[list[float | None]]:
        cell = down.index // down.step * across.bins + across.index // across.step
        ratio = self.ratio.float().nan_to_num(_CAP, _CAP).clamp(max=_CAP)
        empty = ratio.new_full((down.bins * across.bins,), -1)
        grid = empty.scatter_reduce(0, cell, ratio, "amax").view(down.bins, -1).tolist()
        return [[None if x < 0 else float(f"{x:.3g}") for x in line] for line in grid]

    def _places(self) -> tuple[Tensor, Tensor]:
        lengths = self.case.key_lengths if self.of_keys else self.case.query_lengths
        request, slot = places(lengths, self.token.device)
        return request[self.token], slot[self.token]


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
