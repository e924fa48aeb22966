"""A script that calls a backend on one of the advisor's cases, with the code that was measured."""

from attncore.advice.source import source_of
from attncore.backends.capabilities import CPU
from attncore.backends.choice import choose_backend
from attncore.backends.layout import Layout, pages_of
from attncore.backends.options import plain_options
from attncore.cases.case import Case
from attncore.cases.masks.band import Band
from attncore.cases.masks.full import Full
from attncore.errors import InputError

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
_MAKES_A_TENSOR = ("torch.", "sees(", "create_block_mask(")


def snippet(backend: str, case: Case, generation: int) -> str | None:
    """Returns None for a user's kernel, a plug-in, and a case that it cannot make inputs for."""
    try:
        choice = choose_backend(backend)
    except InputError:
        return None
    call = choice.backend.call_for(case, generation)
    plain_inputs = not (case.padded or case.sinks or case.kv_dtype or case.mla)
    if not call or call.new_tokens or not plain_inputs or not isinstance(case.mask, Band):
        return None
    source, layout = source_of(choice.backend.module, call.function), call.layout(case)
    values = {name: repr(value) for name, value in (plain_options(case) | choice.options).items()}
    values |= {name: _random_tensor(case, layout, name) for name in "qkv"}
    values |= _lengths_and_pages(case) | _masks(case, case.mask)
    names = dict.fromkeys([*source.required, *(n for n in choice.options if n in source.optional)])
    tensors = [name for name in names if values[name].startswith(_MAKES_A_TENSOR)]
    arguments = [f"    {name}={name if name in tensors else values[name]}," for name in names]

    imports = dict.fromkeys(["import torch", *source.imports])
    if "block_mask" in tensors:
        imports["from torch.nn.attention.flex_attention import create_block_mask"] = None
    device = "cpu" if generation == CPU else "cuda"
    script = [
        f'dtype, device = torch.{_DTYPES[case.dtype]}, "{device}"',
        *(f"{name} = {values[name]}" for name in tensors),
        f"attend = {call.function}(",
        *arguments,
        ")",
        "out = attend()",
    ]
    if case.backward:
        script.append("out.backward(torch.randn_like(out))")
    parts = ["\n".join(imports), *source.definitions]
    if "mask" in tensors or "block_mask" in tensors:
        parts.append(_mask_function(case, case.mask))
    return "\n\n\n".join([*parts, "\n".join(script)]) + "\n"


def _random_tensor(case: Case, layout: Layout, name: str) -> str:
    spec, is_cache = case.tensors[name], name != "q" and case.kind.paged
    slots = layout.query_slots(case) if name == "q" else layout.key_slots(case)
    shape = [*slots, spec.heads, spec.dim]
    if layout.order == "bhsd" and not is_cache:
        shape[1:3] = shape[2], shape[1]
    gradient = ", requires_grad=True" if case.backward else ""
    tensor = f"torch.randn({shape}, dtype=dtype, device=device{gradient})"
    return f"{tensor}.transpose(1, 2)" if layout.order == "bhsd" and is_cache else tensor


def _lengths_and_pages(case: Case) -> dict[str, str]:
    int32 = "dtype=torch.int32, device=device"
    pages = pages_of(case, case.kv_len)
    shuffled = f"torch.randperm({case.batch * pages}, {int32}).view({case.batch}, {pages})"
    return {
        **dict.fromkeys(("qkv", "sinks", "sinks_in_dtype", "k_new", "v_new"), "None"),
        "kv_lens": f"torch.full([{case.batch}], {case.kv_len}, {int32})",
        "cu_seqlens_q": f"torch.arange({case.batch + 1}, {int32}) * {case.seq_len}",
        "cu_seqlens_k": f"torch.arange({case.batch + 1}, {int32}) * {case.kv_len}",
        "page_table": shuffled if case.kind.paged else "None",
    }


def _masks(case: Case, mask: Band) -> dict[str, str]:
    if mask == Full():
        return {"mask": "None", "block_mask": "None"}
    rows, keys = (f"torch.arange({n}, device=device)" for n in (case.seq_len, case.kv_len))
    return {
        "mask": f"sees(0, 0, {rows}[:, None], {keys})",
        "block_mask": f"create_block_mask(sees, 1, 1, {case.seq_len}, {case.kv_len}, device)",
    }


def _mask_function(case: Case, mask: Band) -> str:
    shift = case.kv_len - case.seq_len
    position = f"row + {shift}" if shift else "row"
    return (
        f"def sees(request, head, row, key):\n    position = {position}\n    return {mask.formula}"
    )
