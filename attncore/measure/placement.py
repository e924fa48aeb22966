"""A case's inputs in the layout that a backend declares, and its results back out of it.

Backends with the same layout share one placement. New values go to the same addresses, so the
callable that was prepared once is the one that every check and both clocks use.
"""

import itertools
import math

import torch
from torch import Tensor

from attncore.backends.base import Layout, Tensors
from attncore.cases.case import Case
from attncore.measure.values import DTYPES, Values, valid_slots, zero_padding

_CHECKSUM_WORDS = 512


def placement_key(case: Case, layout: Layout) -> tuple[str, bool]:
    if case.workload == "decode":
        return "bshd", False  # every backend reads the same physical cache
    return layout.order, layout.trim and case.workload == "video" and case.padded


class Placement:
    """Holds views that are token-major, [..., heads, dim], whatever the order in memory."""

    def __init__(self, case: Case, layout: Layout, device: torch.device) -> None:
        self.case, self.device = case, device
        self._order, trim = placement_key(case, layout)
        self._buffers: list[Tensor] = []
        self._index: Tensor | None = None  # where each token goes, if not in order
        self._page_table = torch.empty(case.batch, 0, dtype=torch.int32, device=device)
        if self._order == "packed":
            rows, keys = [sum(case.q_lengths)], [sum(case.kv_lengths)]
            if case.padded:
                self._index = valid_slots(case.q_lengths, case.seq_len, device).flatten().nonzero()
        else:
            rows = [case.batch, case.q_lengths[0] if trim else case.seq_len]
            keys = [case.batch, case.kv_lengths[0] if trim else case.kv_len]
        if case.workload == "decode":
            keys = self._lay_out_pages()
        heads = (case.heads_q, case.heads_kv, case.heads_kv)
        self._qkv = self._allocate(rows, sum(heads)) if case.packed_qkv else None
        if self._qkv is not None:
            self._q, self._k, self._v = self._qkv.split_with_sizes(heads, dim=-2)
        else:
            self._q, self._k, self._v = map(self._allocate, (rows, keys, keys), heads)
        self._do = self._allocate(rows, case.heads_q, strided=False) if case.backward else None
        self._checksum: Tensor | None = None

    @property
    def input_bytes(self) -> int:
        return sum(x.nbytes for x in (self._q, self._k, self._v, self._do) if x is not None)

    def write(self, values: Values) -> None:
        pairs = [(self._q, values.q), (self._k, values.k), (self._v, values.v)]
        if self._do is not None and values.do is not None:
            pairs.append((self._do, values.do))
        for target, x in pairs:
            if self.case.workload == "decode" and target is not self._q:
                target.flatten(0, 1)[self._index] = x.flatten(0, 1)
            elif self._order != "packed":
                target.copy_(x[:, : target.shape[1]])
            else:
                tokens = x.flatten(0, 1)
                target.copy_(tokens if self._index is None else tokens[self._index[:, 0]])
        self._checksum = self._sum_up()

    def unchanged(self) -> bool:
        return self._checksum is not None and torch.equal(self._checksum, self._sum_up())

    def holds(self, x: Tensor) -> bool:
        address = x.untyped_storage().data_ptr()
        return any(address == buffer.data_ptr() for buffer in self._buffers)

    def tensors(self, layout: Layout) -> Tensors:
        """One backend's own handles on the shared memory."""

        def leaf(x: Tensor) -> Tensor:
            return x.data.requires_grad_(self.case.backward)

        def int32(numbers: object) -> Tensor:
            return torch.tensor(numbers, dtype=torch.int32, device=self.device)

        case, fused = self.case, self._qkv if layout.fused else None
        q, k, v = (leaf(_in_order(x, layout)) for x in (self._q, self._k, self._v))
        return Tensors(
            q,
            k,
            v,
            qkv=None if fused is None else leaf(fused.unflatten(-2, (3, case.heads_q))),
            kv_lens=int32(case.kv_lengths),
            cu_seqlens_q=int32([0, *itertools.accumulate(case.q_lengths)]),
            cu_seqlens_k=int32([0, *itertools.accumulate(case.kv_lengths)]),
            page_table=self._page_table.clone(),
        )

    def output_gradient(self, layout: Layout) -> Tensor:
        assert self._do is not None
        return _in_order(self._do, layout).data

    def take(self, x: Tensor, layout: Layout, of_keys: bool) -> Tensor:
        """A copy of a backend's result as [batch, slots, heads, dim], with zeros for padding."""
        case = self.case
        slots = case.kv_len if of_keys else case.seq_len
        x = _in_order(x.detach(), layout)
        copy = x.new_empty(case.batch, slots, *x.shape[-2:])
        if self._order != "packed":
            copy[:, : x.shape[1]] = x
        elif self._index is None:
            copy.flatten(0, 1).copy_(x)
        else:
            copy.flatten(0, 1)[self._index[:, 0]] = x
        return zero_padding(copy, case.kv_lengths if of_keys else case.q_lengths)

    def _allocate(self, tokens: list[int], heads: int, strided: bool = True) -> Tensor:
        case, dim = self.case, self.case.head_dim
        width = heads * dim + (case.row_pad if strided else 0)
        size, step = math.prod(tokens) * width, _CHECKSUM_WORDS * 4
        buffer = torch.zeros(-(-size // step) * step, dtype=DTYPES[case.dtype], device=self.device)
        self._buffers.append(buffer)
        if self._order == "bhsd" and not (strided and (case.row_pad or case.packed_qkv)):
            return buffer[:size].view(tokens[0], heads, tokens[1], dim).transpose(1, 2)
        return torch.unflatten(
            buffer[:size].view(*tokens, -1)[..., : heads * dim], -1, (heads, dim)
        )

    def _lay_out_pages(self) -> list[int]:
        case, size = self.case, self.case.page_size
        pages = case.batch * -(-case.kv_len // size)
        order = torch.arange(pages)
        if case.page_order == "shuffled":
            order = torch.randperm(pages, generator=torch.Generator().manual_seed(case.seed))
        table = order.view(case.batch, -1).to(self.device)
        position = torch.arange(case.kv_len, device=self.device)
        self._page_table = table.int()
        self._index = (table[:, position // size] * size + position % size).flatten()
        return [pages, size]

    def _sum_up(self) -> Tensor:
        """Row and column sums of the raw bits, which also notice values that trade places."""
        words = [buffer.view(torch.int64).view(-1, _CHECKSUM_WORDS) for buffer in self._buffers]
        return torch.cat([block.sum(axis) for block in words for axis in (0, 1)])


def _in_order(x: Tensor, layout: Layout) -> Tensor:
    return x.transpose(1, 2) if layout.order == "bhsd" else x
