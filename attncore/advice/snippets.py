"""A script that calls a backend on one of the advisor's cases, the way it was measured.

Each `_backend` function returns its imports, its tensor layout and its call.
"""

from collections.abc import Callable

from attncore.advice.snippets_cudnn import cudnn_graph
from attncore.backends.choice import Choice, choose_backend
from attncore.cases.case import Case
from attncore.cases.describe import cross
from attncore.errors import InputError

Parts = tuple[str, str, str]

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
_PINS = {
    "math": "MATH",
    "flash": "FLASH_ATTENTION",
    "efficient": "EFFICIENT_ATTENTION",
    "cudnn": "CUDNN_ATTENTION",
}
_STARTS = "starts = torch.arange(batch + 1, dtype=torch.int32, device=device) * length\n"


def snippet(backend: str, case: Case, device_type: str = "cuda", note: str = "") -> str | None:
    """None for a name that is no backend's, such as a user's kernel. `note` is the row's."""
    try:
        choice = choose_backend(backend)
    except InputError:
        return None
    imports, layout, call = _WRITERS[choice.backend.module](case, choice, note)
    device = "cpu" if device_type == "cpu" else "cuda"
    if case.backward and choice.name != "cudnn-graph":
        call += "\nout.backward(torch.randn_like(out))"
    imports = f"import torch\n{imports}".strip()
    return f"{imports}\n\n{_inputs(case, layout, device)}\n\n{call}\n"


def _inputs(case: Case, layout: str, device: str) -> str:
    def tensor(name: str, outer: str, tokens: str, heads: str) -> str:
        orders = {"bshd": f"{outer}, {tokens}, {heads}", "bhsd": f"{outer}, {heads}, {tokens}"}
        shape = orders.get(layout, f"{outer} * {tokens}, {heads}")
        grad = ", requires_grad=True" * case.backward
        return f"{name} = torch.randn({shape}, dim, dtype=dtype, device=device{grad})"

    lines = [
        f"batch, length, heads, kv_heads, dim = {case.batch}, {case.kv_len}, {case.heads_q}, "
        f"{case.heads_kv}, {case.head_dim}",
        f'dtype, device = torch.{_DTYPES[case.dtype]}, "{device}"',
    ]
    if case.workload != "decode":
        names = (("q", "heads"), ("k", "kv_heads"), ("v", "kv_heads"))
        return "\n".join(lines + [tensor(name, "batch", "length", heads) for name, heads in names])
    lines += [
        f"page_size, pages = {case.page_size}, {-(-case.kv_len // case.page_size)}  # each request",
        tensor("q", "batch", "1", "heads"),
    ]
    for name in "kv":
        cache = f"{name} = torch.randn(batch * pages, page_size, kv_heads, dim, dtype=dtype, "
        lines.append(cache + "device=device)")
    lines += [
        "page_table = torch.randperm(batch * pages, device=device).int().view(batch, pages)",
        "kv_lens = torch.full((batch,), length, dtype=torch.int32, device=device)",
    ]
    return "\n".join(lines)


def _gathered(case: Case) -> str:
    """K and V as `keys` and `values`, [batch, kv_heads, length, dim]."""
    if case.workload != "decode":
        return "keys, values = k, v\n"
    gather = "x[page_table].flatten(1, 2)[:, :length].transpose(1, 2)"
    return f"keys, values = ({gather} for x in (k, v))\n"


def _seen(case: Case) -> str:
    rows = "at[-1:, None]" if case.workload == "decode" else "at[:, None]"
    near = f" & (at > {rows} - {case.window})" if case.window else ""
    return f"at = torch.arange(length, device=device)\nseen = (at <= {rows}){near}\n"


def _sdpa(case: Case, choice: Choice, note: str) -> Parts:
    imports = "from torch.nn.functional import scaled_dot_product_attention"
    expand = "expands the KV heads" in note
    copied = expand or case.workload == "decode"
    before = _gathered(case) if copied else ""
    arguments = ["q, keys, values" if copied else "q, k, v"]
    if expand:
        before += f"keys, values = (x.repeat_interleave({case.group}, 1) for x in (keys, values))\n"
    if case.window:
        before += _seen(case) + "mask = torch.where(seen, 0, -torch.inf).to(dtype)\n"
        arguments.append("attn_mask=mask")
    elif case.causal:
        arguments.append("is_causal=True")
    arguments += ["enable_gqa=True"] * (case.group > 1 and not expand)
    call = f"out = scaled_dot_product_attention({', '.join(arguments)})"
    if pin := choice.options.get("pin"):
        imports = f"from torch.nn.attention import SDPBackend, sdpa_kernel\n{imports}"
        call = f"with sdpa_kernel(SDPBackend.{_PINS[str(pin)]}):\n    {call}"
    return imports, "bhsd", before + call


def _naive(case: Case, choice: Choice, note: str) -> Parts:
    call = _gathered(case) + (
        "grouped = q.unflatten(1, (kv_heads, -1))\n"
        'scores = torch.einsum("bhgsd,bhtd->bhgst", grouped, keys) * dim**-0.5\n'
    )
    if case.causal or case.window:
        call += _seen(case) + "scores = scores.masked_fill(~seen, -torch.inf)\n"
    call += 'out = torch.einsum("bhgst,bhtd->bhgsd", scores.softmax(-1), values).flatten(1, 2)'
    return "", "bhsd", call


def _flex(case: Case, choice: Choice, note: str) -> Parts:
    imports = "from torch.nn.attention.flex_attention import create_block_mask, flex_attention"
    near = f" & (j > i - {case.window})" if case.window else ""
    mask = f"create_block_mask(lambda b, h, i, j: (j <= i){near}, 1, 1, length, length, device)"
    call = (
        f"block_mask = {mask if case.causal else None}\n"
        "attend = torch.compile(flex_attention, fullgraph=True, dynamic=False)\n"
        f"out = attend(q, k, v, block_mask=block_mask, enable_gqa={case.group > 1})"
    )
    return imports, "bhsd", call


def _torch_varlen(case: Case, choice: Choice, note: str) -> Parts:
    window = (case.window - 1 if case.window else -1, 0 if case.causal else -1)
    call = f"{_STARTS}options = dict(window_size={window})\n"
    imports = "from torch.nn.attention.varlen import varlen_attn"
    if case.group > 1:
        imports = f"import inspect\n{imports}"
        call += (
            'if "enable_gqa" in inspect.signature(varlen_attn).parameters:  # after torch 2.11\n'
            '    options["enable_gqa"] = True\n'
        )
    call += "out = varlen_attn(q, k, v, starts, starts, length, length, **options)"
    return imports, "packed", call


def _flash(case: Case, choice: Choice, note: str) -> Parts:
    module, paged, paging = {
        "flash2": ("flash_attn", "flash_attn_with_kvcache", "cache_seqlens=kv_lens, block_table"),
        "flash3": (
            "flash_attn_3.flash_attn_interface",
            "flash_attn_with_kvcache",
            "cache_seqlens=kv_lens, page_table",
        ),
        "flash4": (
            "flash_attn.cute",
            "flash_attn_varlen_func",
            "seqused_k=kv_lens, max_seqlen_k=length, num_splits=0, page_table",
        ),
    }[choice.name]
    decode = case.workload == "decode"
    function = paged if decode else "flash_attn_func"
    arguments = ["q, k, v", *[f"{paging}=page_table"] * decode, *["causal=True"] * case.causal]
    arguments += [f"window_size=({case.window - 1}, 0)"] if case.window else []
    results = "out, _" if choice.name == "flash4" else "out"
    call = f"{results} = {function}({', '.join(arguments)})"
    return f"from {module} import {function}", "bshd", call


def _flashinfer(case: Case, choice: Choice, note: str) -> Parts:
    options = "q_data_type=dtype" + (f", window_left={case.window - 1}" if case.window else "")
    call = "workspace = torch.zeros(128 * 2**20, dtype=torch.uint8, device=device)\n"
    once = "# Plan once for each step, and run once for each layer.\n"
    starts = _STARTS.replace("device=device", 'device="cpu"')
    if case.workload != "decode":
        call += (
            "wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(\n"
            '    workspace, kv_layout="NHD"\n)\n'
            f"{starts}{once}"
            f"wrapper.plan(starts, starts, heads, kv_heads, dim, causal={case.causal}, {options})\n"
            "out = wrapper.run(q, k, v)"
        )
        return "import flashinfer", "packed", call
    call += (
        "wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(\n"
        f'    workspace, kv_layout="NHD", use_tensor_cores={"on CUDA cores" not in note}\n)\n'
        f"{starts.replace('length', 'pages')}"
        f"last_page_lens = kv_lens.cpu() - (pages - 1) * page_size\n{once}"
        "wrapper.plan(\n"
        "    starts, page_table.flatten(), last_page_lens, heads, kv_heads, dim, page_size,\n"
        f"    {options},\n)\n"
        "out = wrapper.run(q[:, 0], (k, v))"
    )
    return "import flashinfer", "bshd", call


def _sglang(case: Case, choice: Choice, note: str) -> Parts:
    imports = "from sglang.kernels.ops.attention.decode_attention import decode_attention_fwd"
    first = f"length - {case.window}" if case.window else "0"
    call = (
        f"at = torch.arange({first}, length, device=device)\n"
        "slots = page_table[:, at // page_size] * page_size + at % page_size\n"
        f"{_STARTS.replace('length', 'len(at)')}"
        f"gpu, most = torch.cuda.get_device_properties(device), {choice.options.get('splits', 8)}\n"
        "splits = torch.full_like(kv_lens, most)\n"
    )
    if "splits" not in choice.options:
        imports += "\nfrom sglang.kernels.ops.attention.metadata import get_num_kv_splits_triton"
        call += (
            "get_num_kv_splits_triton[(1,)](\n"
            "    splits, starts.diff(), batch, 1, heads, kv_heads, most,\n"
            "    gpu.multi_processor_count, "
            f"MAX_NUM_SEQ={max(256, 1 << (case.batch - 1).bit_length())},\n)\n"
        )
    call += (
        "out = torch.empty_like(q[:, 0])\n"
        "decode_attention_fwd(\n"
        "    q[:, 0], k.flatten(0, 1), v.flatten(0, 1), out, kv_indptr=starts,\n"
        "    kv_indices=slots.flatten(), num_kv_splits=splits, max_kv_splits=most,\n"
        "    attn_logits=torch.empty(batch, heads, most, dim, device=device),\n"
        "    attn_lse=torch.empty(batch, heads, most, device=device),\n"
        "    sm_scale=dim**-0.5, k_scale=1.0, v_scale=1.0, use_pdl=gpu.major >= 9,\n)"
    )
    return imports, "bshd", call


def _fastvideo(case: Case, choice: Choice, note: str) -> Parts:
    call = (
        "out = ops.sliding_tile_attention(\n"
        f"    q, k, v, window_size=[{case.tiling.extent}] * heads, text_length={case.text_len},\n"
        f'    has_text={case.text_slots > 0}, seq_shape="{cross(case.tiling.canvas)}",\n)'
    )
    return "from fastvideo_kernel import ops", "bhsd", call


def _own(case: Case, choice: Choice, note: str) -> Parts:
    if case.workload == "decode":
        call = f"out = paged_decode(q[:, 0], k, v, page_table, kv_lens, window={case.window})"
        return "from attncore.kernels import paged_decode", "bshd", call
    call = (
        "out = sliding_tile_attention(\n"
        f"    q, k, v, canvas={case.canvas}, tile={case.tile}, window={case.tile_window},\n"
        f"    text_len={case.text_len},\n)"
    )
    return "from attncore.kernels import sliding_tile_attention", "bshd", call


_WRITERS: dict[str, Callable[[Case, Choice, str], Parts]] = {
    "naive": _naive,
    "sdpa": _sdpa,
    "flex": _flex,
    "torch_varlen": _torch_varlen,
    "flash2": _flash,
    "flash3": _flash,
    "flash4": _flash,
    "flashinfer": _flashinfer,
    "sglang": _sglang,
    "fastvideo": _fastvideo,
    "own": _own,
    "cudnn_graph": lambda case, choice, note: ("import cudnn", "bhsd", cudnn_graph(case)),
}
