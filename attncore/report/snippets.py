"""A script that calls a backend on one of the advisor's cases, with the code that was measured."""

import re
import textwrap

from attncore.advice.rankings import CaseRanking
from attncore.backends.capabilities import CPU, arch_from
from attncore.backends.choice import choose_backend
from attncore.backends.layout import Layout, pages_of
from attncore.backends.options import plain_options
from attncore.cases.case import Case
from attncore.cases.masks.band import Band
from attncore.cases.masks.full import Full
from attncore.errors import InputError
from attncore.report.snippet_source import source_of

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
_INT32 = "dtype=torch.int32, device=device"


NO_SNIPPET = (
    "There is no script for your own kernels, for plug-ins, or for this backend on this case."
)


def snippet_for(choice: CaseRanking) -> str | None:
    if not choice.backend:
        return None
    return snippet(choice.backend, choice.case, arch_from(choice.row["capability"]))


def snippet(backend: str, case: Case, arch: int) -> str | None:
    """Returns None for a user's kernel, a plug-in, and a case that it cannot make inputs for."""
    try:
        choice = choose_backend(backend)
    except InputError:
        return None
    call = choice.backend.call_for(case, arch)
    plain_inputs = not (case.packed_qkv or (case.kind.tiled and case.padded))
    if not call or not plain_inputs or case.score_mod or not isinstance(case.mask, Band):
        return None
    source, layout = source_of(choice.backend.module, call.function), call.layout(case)
    values = {name: repr(value) for name, value in (plain_options(case) | choice.options).items()}
    inputs, masks = _inputs(case, layout), _masks(case, case.mask, layout)
    tensors = inputs | masks
    names = dict.fromkeys([*source.required, *(n for n in choice.options if n in source.optional)])
    values |= {name: name if code else "None" for name, code in tensors.items()}
    needed = set(names)
    sees = _mask_function(case, case.mask, layout)
    for name, code in reversed((inputs | {"sees": sees} | masks).items()):  # each uses earlier ones
        if name in needed and code:
            needed |= set(re.findall(r"\w+", code))

    imports = dict.fromkeys(["import torch", *source.imports])
    if "create_block_mask" in needed:
        imports["from torch.nn.attention.flex_attention import create_block_mask"] = None
    device = "cpu" if arch == CPU else "cuda"
    script = [
        f'dtype, device = torch.{_DTYPES[case.dtype]}, "{device}"',
        *(f"{name} = {code}" for name, code in tensors.items() if code and name in needed),
        f"attend = {call.function}(",
        *(f"    {name}={values[name]}," for name in names),
        ")",
        "out, lse = attend()" if choice.options.get("lse") else "out = attend()",
    ]
    if case.backward:
        script.append("out.backward(torch.randn_like(out))")
    parts = ["\n".join(imports), *source.definitions]
    if "sees" in needed:
        parts.append(sees)
    return "\n\n\n".join([*parts, "\n".join(script)]) + "\n"


def _inputs(case: Case, layout: Layout) -> dict[str, str | None]:
    """An expression for each tensor that a backend may ask for, if the case has that tensor."""
    offsets = "torch.nn.functional.pad({}.cumsum(0), (1, 0)).int()"
    has_sinks, new_tokens = case.sinks, layout.new_tokens and case.kind.paged
    qkv = {name: _random_tensor(case, layout, name) for name in "qkv"}
    if layout.joined_cache:
        cache, dim = f"torch.cat([\n    {qkv['k']},\n    {qkv['v']},\n], dim=-1)", case.head_dim
        qkv = {"cache": cache, **qkv, "k": f"cache[..., :{dim}]", "v": f"cache[..., {dim}:]"}
    return {
        **qkv,
        **dict.fromkeys(("qkv", "indices", "bias", "modify_scores")),
        "q_fp8": "q.to(torch.float8_e4m3fn)" if layout.fp8_query else None,
        "q_lens": _lengths(case.query_lengths),
        "kv_lens": _lengths(case.key_lengths),
        "document": f"torch.repeat_interleave(kv_lens).view(-1, {case.pack_len})",
        "cu_seqlens_q": offsets.format("q_lens"),
        "cu_seqlens_k": offsets.format("kv_lens"),
        **(_page_table(case) if case.kind.paged else {"page_table": None}),
        "sinks": f"torch.randn({case.heads_q}, device=device)" if has_sinks else None,
        "sinks_in_dtype": "sinks.to(dtype)" if has_sinks else None,
        **(_new_tokens(case) if new_tokens else {"k_new": None, "v_new": None}),
    }


def _random_tensor(case: Case, layout: Layout, name: str) -> str:
    spec, is_cache = case.tensors[name], name != "q" and case.kind.paged
    if spec.is_view:
        return f"k[..., :{spec.dim}]"
    slots = layout.query_slots(case) if name == "q" else layout.key_slots(case)
    shape = [*slots, spec.heads, spec.dim]
    if layout.order == "bhsd" and not is_cache:
        shape[1:3] = shape[2], shape[1]
    gradient = ", requires_grad=True" if case.backward else ""
    tensor = f"torch.randn({shape}, dtype=dtype, device=device{gradient})"
    if is_cache and case.kv_dtype:
        tensor = f"({tensor} / {spec.scale}).to(torch.float8_e4m3fn)"
    return f"{tensor}.transpose(1, 2)" if layout.order == "bhsd" and is_cache else tensor


def _lengths(lengths: tuple[int, ...]) -> str:
    if len(set(lengths)) == 1:
        return f"torch.full([{len(lengths)}], {lengths[0]}, {_INT32})"
    listed = textwrap.fill(str(list(lengths)), 96, initial_indent="    ", subsequent_indent="     ")
    return f"torch.tensor(\n{listed},\n    {_INT32},\n)"


def _page_table(case: Case) -> dict[str, str]:
    """Each request gets its own pages, in a random order."""
    width, used = pages_of(case, case.kv_len), sum(pages_of(case, n) for n in case.key_lengths)
    shuffled = f"torch.randperm({used}, {_INT32})"
    if used == case.batch * width:
        return {"page_table": f"{shuffled}.view({case.batch}, {width})"}
    spare = f"torch.full([{case.batch}, {width}], {used}, {_INT32})"
    return {
        "in_use": f"torch.arange({width}, device=device) * {case.page_size} < kv_lens[:, None]",
        "page_table": f"{spare}.masked_scatter(\n    in_use, {shuffled}\n)",
    }


def _new_tokens(case: Case) -> dict[str, str]:
    """A step's own K and V, read back from the cache."""
    page = case.page_size
    return {
        "owners": "torch.repeat_interleave(q_lens.long())",
        "places": "torch.arange(len(q), device=device) + (kv_lens - cu_seqlens_q[1:])[owners]",
        "new_slots": f"page_table[owners, places // {page}].long(), places % {page}",
        **{
            f"{name}_new": f"{name}.to(dtype)[new_slots] * {case.tensors[name].scale}"
            for name in "kv"
        },
    }


def _masks(case: Case, mask: Band, layout: Layout) -> dict[str, str | None]:
    if mask == Full() and not (case.padded or layout.documents):
        return {"mask": None, "block_mask": None}
    batch, query_slots, key_slots = case.batch if case.padded else 1, case.seq_len, case.kv_len
    if layout.documents:
        batch, query_slots = layout.query_slots(case)
        key_slots = query_slots
    rows, keys = (f"torch.arange({n}, device=device)" for n in (query_slots, key_slots))
    requests = f"torch.arange({batch}, device=device).view(-1, 1, 1, 1)" if batch > 1 else "0"
    sizes = f"{batch}, 1, {query_slots}, {key_slots}"
    return {
        "mask": f"sees({requests}, 0, {rows}[:, None], {keys})",
        "block_mask": f"create_block_mask(sees, {sizes}, device)",
    }


def _mask_function(case: Case, mask: Band, layout: Layout) -> str:
    if layout.documents:
        position = "row"
        seen = f"({mask.formula}) & (document[request, row] == document[request, key])"
    elif not case.padded:
        shift = case.kv_len - case.seq_len
        position, seen = f"row + {shift}" if shift else "row", mask.formula
    else:
        position, seen = "row + kv_lens[request] - q_lens[request]", "key < kv_lens[request]"
        if mask == Full():
            return f"def sees(request, head, row, key):\n    return {seen}"
        seen = f"({mask.formula}) & ({seen})"
    return f"def sees(request, head, row, key):\n    position = {position}\n    return {seen}"
