"""A case's inputs in the layout that a backend declares, and its results back out of it.

Backends with the same layout share their memory, and all read the same physical cache. New values
go to the same addresses, so the callable that was prepared once is the one that every check and
both clocks use.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from attncore.backends.layout import Layout, pages_of
from attncore.backends.masks.documents import as_packed
from attncore.backends.masks.seen import key_lists
from attncore.backends.tensors import Tensors
from attncore.cases.case import Case, TensorSpec
from attncore.checker.inputs import DTYPES, FP8, Inputs
from attncore.checker.tokens import first_tokens, places

_CHECKSUM_WORDS = 512
_CHECKSUM_BYTES = 8 * _CHECKSUM_WORDS
_NEW = {"k_new": "k", "v_new": "v"}  # the K and V of a step's own tokens
_JOINED = ("k", "v")  # the buffer of `Layout.joined_cache`
_SOURCES = _NEW | {"q_fp8": "q"}  # the field of `Inputs` that each is made from


class Slots:
    """Where the tokens go along the leading axes of a tensor, which may have room for more."""

    def __init__(
        self, shape: tuple[int, ...], index: tuple[Tensor, Tensor] | None, heads_first: bool
    ) -> None:
        self.shape, self.heads_first = shape, heads_first
        self.index = index  # None if the tokens fill every slot, in order

    def put(self, target: Tensor, tokens: Tensor) -> None:
        if self.index is None:
            target.copy_(tokens.view(target.shape))
        else:
            bits = torch.uint8 if tokens.dtype == FP8 else tokens.dtype  # FP8 cannot be indexed
            target.view(bits)[self.index] = tokens.view(bits)

    def take(self, source: Tensor) -> Tensor:
        """Returns a copy of the tokens, end to end."""
        if self.index is not None:
            return source[self.index]
        return source.clone(memory_format=torch.contiguous_format).flatten(0, -3)


class Buffer:
    """One allocation, which holds one tensor or several side by side.

    Its views are [*slots, heads, dim], whatever the order in memory. Padding holds finite random
    values that must not matter; in the output's gradient it holds zeros.
    """

    def __init__(
        self,
        specs: Sequence[TensorSpec],
        slots: Slots,
        device: torch.device,
        row_pad: int = 0,
        random_padding: bool = True,
        by_head: bool = False,  # the tensors take turns at each head, and not at each token
    ) -> None:
        dtype = FP8 if specs[0].dtype == "fp8" else DTYPES[specs[0].dtype]
        widths = [spec.heads * spec.dim for spec in specs]
        size, step = math.prod(slots.shape) * (sum(widths) + row_pad), _CHECKSUM_BYTES
        self.slots, self._scales = slots, [spec.scale for spec in specs]
        self.memory = torch.zeros(-(-size // step) * step, dtype=dtype, device=device)
        if random_padding and size > specs[0].tokens * sum(widths):
            noise = self.memory.half() if dtype == FP8 else self.memory
            self.memory = noise.normal_(generator=torch.Generator(device).manual_seed(size)).to(
                dtype
            )
        if slots.heads_first and len(specs) == 1 and not row_pad:
            (batch, length), spec = slots.shape, specs[0]
            self.rows = None
            self.views = [self.memory[:size].view(batch, spec.heads, length, -1).transpose(1, 2)]
        elif by_head:
            self.rows = None
            heads = self.memory[:size].view(*slots.shape, specs[0].heads, -1)
            self.views = list(heads.split_with_sizes([spec.dim for spec in specs], dim=-1))
        else:
            self.rows = self.memory[:size].view(*slots.shape, -1)[..., : sum(widths)]
            parts = zip(self.rows.split_with_sizes(widths, dim=-1), specs, strict=True)
            self.views = [torch.unflatten(x, -1, (spec.heads, spec.dim)) for x, spec in parts]
        self._checksum: Tensor | None = None

    def write(self, *values: Tensor) -> None:
        for view, tokens, scale in zip(self.views, values, self._scales, strict=True):
            self.slots.put(view, (tokens / scale).to(FP8) if view.dtype == FP8 else tokens)
        self._checksum = self._sum_up()

    def unchanged(self) -> bool:
        return self._checksum is not None and torch.equal(self._checksum, self._sum_up())

    def _sum_up(self) -> Tensor:
        """Row and column sums of the raw bits, which also notice values that trade places."""
        words = self.memory.view(torch.int64).view(-1, _CHECKSUM_WORDS)
        return torch.cat([words.sum(0), words.sum(1)])


class Workspace:
    """All the memory that holds one case's inputs."""

    def __init__(self, case: Case, inputs: Inputs) -> None:
        self.case, self.inputs, self.device = case, inputs, inputs.q.device
        self.page_table = self._page_table() if case.kind.paged else None
        # Each sink is held in fp32 and in the case's dtype, since libraries differ.
        self.sinks = (
            () if inputs.sinks is None else (inputs.sinks.float().clone(), inputs.sinks.clone())
        )
        self._lists = key_lists(case.without_mask_mod, self.device) if case.top_k else None
        self.indices = None if self._lists is None else self._lists.clone()
        self._buffers: dict[tuple[tuple[str, ...], tuple[int, ...], bool], Buffer] = {}

    def load(self, inputs: Inputs) -> None:
        """Writes the tensors that are not already there."""
        before, self.inputs = self.inputs, inputs
        for (names, _, _), buffer in self._buffers.items():
            fields = [_SOURCES.get(name, name) for name in names]
            if any(getattr(before, name) is not getattr(inputs, name) for name in fields):
                self._write(names, buffer)
        self._write_sinks()

    def restore(self) -> None:
        """Writes the loaded inputs again, after a kernel that may have changed them."""
        for (names, _, _), buffer in self._buffers.items():
            self._write(names, buffer)
        self._write_sinks()
        if self.indices is not None and self._lists is not None:
            self.indices.copy_(self._lists)

    def extras_unchanged(self) -> bool:
        """Whether the sinks and the lists of keys, which are in no buffer, are as they were."""
        if (
            self.indices is not None
            and self._lists is not None
            and not self.indices.equal(self._lists)
        ):
            return False
        loaded = self.inputs.sinks
        return loaded is None or all(torch.equal(x, loaded.to(x.dtype)) for x in self.sinks)

    def buffer(self, names: tuple[str, ...], layout: Layout) -> Buffer:
        """The buffer that holds these fields of `Inputs` for this layout."""
        case, of_keys = self.case, names[0] in ("k", "v")
        shape = layout.key_slots(case) if of_keys else layout.query_slots(case)
        heads_first = layout.order == "bhsd" and not (of_keys and case.kind.paged)
        key = (names, shape, heads_first)
        if key not in self._buffers:
            slots = Slots(shape, self._index(shape, of_keys), heads_first)
            if names == ("do",):
                buffer = Buffer([case.tensors["out"]], slots, self.device, random_padding=False)
            elif names == ("q_fp8",):
                buffer = Buffer([replace(case.tensors["q"], dtype="fp8")], slots, self.device)
            elif names[0] in _NEW:  # one for each query, and never in FP8
                spec = replace(case.tensors[_NEW[names[0]]], dtype=case.dtype, tokens=shape[0])
                buffer = Buffer([spec], slots, self.device)
            else:
                specs = [case.tensors[name] for name in names]
                buffer = Buffer(specs, slots, self.device, case.row_pad, by_head=names == _JOINED)
            self._buffers[key] = buffer
            self._write(names, buffer)
        return self._buffers[key]

    def _write_sinks(self) -> None:
        for copy in self.sinks:
            assert self.inputs.sinks is not None
            copy.copy_(self.inputs.sinks)

    def _write(self, names: tuple[str, ...], buffer: Buffer) -> None:
        values = [getattr(self.inputs, _SOURCES.get(name, name)) for name in names]
        if names[0] in _NEW:
            values = [values[0][self._new_keys()]]
        if values[0] is not None:
            buffer.write(*values)

    def _new_keys(self) -> Tensor:
        """The key at the position of each query."""
        request, row = places(self.case.query_lengths, self.device)
        firsts = first_tokens(self.case.key_lengths)[1:] - self.case.query_lengths
        return torch.from_numpy(firsts).to(self.device)[request] + row

    def _index(self, shape: tuple[int, ...], of_keys: bool) -> tuple[Tensor, Tensor] | None:
        lengths = self.case.key_lengths if of_keys else self.case.query_lengths
        if of_keys and self.page_table is not None:
            (request, key), size = places(lengths, self.device), self.case.page_size
            return self.page_table[request, key // size], key % size
        return None if math.prod(shape) == sum(lengths) else places(lengths, self.device)

    def _page_table(self) -> Tensor:
        case = self.case
        counts = tuple(pages_of(case, length) for length in case.key_lengths)
        order = torch.arange(sum(counts))
        if case.page_order == "shuffled":
            order = torch.randperm(len(order), generator=torch.Generator().manual_seed(case.seed))
        spare_page = len(order)
        table = torch.full((case.batch, pages_of(case, case.kv_len)), spare_page)
        table[places(counts, table.device)] = order
        return table.to(self.device)


class Placement:
    """One backend's view of a workspace."""

    def __init__(self, workspace: Workspace, layout: Layout) -> None:
        self.case, self.layout, self.device = workspace.case, layout, workspace.device
        self.workspace, self._page_table = workspace, workspace.page_table
        together: list[tuple[str, ...]]
        together = [("q", "k", "v")] if self.case.packed_qkv else [("q",), ("k",), ("v",)]
        if layout.joined_cache:
            together = [("q",), _JOINED]
        if self.case.mla:
            together.remove(("v",))
        together += [("do",)] if self.case.backward else []
        together += [("k_new",), ("v_new",)] if layout.new_tokens else []
        together += [("q_fp8",)] if layout.fp8_query else []
        self._buffers = [workspace.buffer(names, layout) for names in together]
        self._views = {
            name: view
            for names, buffer in zip(together, self._buffers, strict=True)
            for name, view in zip(names, buffer.views, strict=True)
        }
        self._query_slots = self._buffers[0].slots
        self._key_slots = self._buffers[0 if self.case.packed_qkv else 1].slots

    @property
    def input_bytes(self) -> int:
        return sum(view.nbytes for view in self._views.values())

    def unchanged(self) -> bool:
        return all(x.unchanged() for x in self._buffers) and self.workspace.extras_unchanged()

    def holds(self, x: Tensor) -> bool:
        address = x.untyped_storage().data_ptr()
        return any(address == buffer.memory.data_ptr() for buffer in self._buffers)

    def tensors(self, case: Case) -> Tensors:
        """New handles on the shared memory, for this case or the same one without dropout."""

        def leaf(x: Tensor) -> Tensor:
            return x.data.requires_grad_(case.backward)

        def int32(numbers: object) -> Tensor:
            return torch.tensor(numbers, dtype=torch.int32, device=self.device)

        if self.layout.documents:
            case = as_packed(case, self.device)
        views = self._views | ({"v": self._views["k"][..., : case.dim_v]} if case.mla else {})
        q, k, v = (leaf(self._in_order(views[name])) for name in "qkv")
        if self.layout.cache_heads_first:
            k, v = k.transpose(1, 2), v.transpose(1, 2)
        sinks, sinks_in_dtype = tuple(map(leaf, self.workspace.sinks)) or (None, None)
        fused = self._buffers[0].rows if self.layout.fused else None
        return Tensors(
            case,
            q,
            k,
            v,
            qkv=None if fused is None else leaf(torch.unflatten(fused, -1, (3, case.heads_q, -1))),
            kv_lens=int32(case.key_lengths),
            cu_seqlens_q=int32(first_tokens(case.query_lengths)),
            cu_seqlens_k=int32(first_tokens(case.key_lengths)),
            page_table=None if self._page_table is None else self._page_table.int(),
            indices=self.workspace.indices,
            sinks=sinks,
            sinks_in_dtype=sinks_in_dtype,
            k_new=views.get("k_new"),
            v_new=views.get("v_new"),
            q_fp8=views.get("q_fp8"),
        )

    def output_gradient(self) -> Tensor:
        return self._in_order(self._views["do"]).data

    def take(self, name: str, result: Tensor) -> Tensor:
        """A copy of a backend's output or gradient as [tokens, heads, dim], without padding."""
        if name == "dsinks":
            return result.detach().clone()
        slots = self._key_slots if name in ("dk", "dv") else self._query_slots
        return slots.take(self._in_order(result.detach()))

    def _in_order(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2) if self.layout.order == "bhsd" else x
