"""The call in a snippet for cuDNN's graph API, which takes more lines than the others."""

from attncore.cases.case import Case

_BUILD = """\
handle, types = cudnn.create_handle(), cudnn.data_type
TYPES = {dtype: types.%s, torch.float32: types.FLOAT, torch.int32: types.INT32}


def build(operation, inputs, outputs, **settings):
    \"\"\"Build once for each shape. The result fills `outputs` from `inputs` on every call.\"\"\"
    graph = cudnn.pygraph(
        io_data_type=TYPES[dtype], intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT, handle=handle,
    )
    ports = {
        name: graph.tensor(dim=x.shape, stride=x.stride(), data_type=TYPES[x.dtype], name=name)
        for name, x in inputs.items()
    }
    results = getattr(graph, operation)(**ports, **settings)[: len(outputs)]
    for port, x in zip(results, outputs):
        port.set_output(True).set_dim(x.shape).set_stride(x.stride()).set_data_type(TYPES[x.dtype])
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    workspace = torch.empty(max(graph.get_workspace_size(), 1), dtype=torch.uint8, device=device)
    uids = [port.get_uid() for port in (*ports.values(), *results)]

    def run():
        cudnn.set_stream(handle=handle, stream=torch.cuda.current_stream().cuda_stream)
        graph.execute(dict(zip(uids, (*inputs.values(), *outputs))), workspace, handle=handle)

    return run


out, settings = torch.empty_like(q), {"attn_scale": dim**-0.5}
"""
_PAGED = """\
table = page_table.view(batch, 1, pages, 1)
inputs = dict(
    q=q, k=k.transpose(1, 2), v=v.transpose(1, 2),
    seq_len_q=torch.ones_like(kv_lens).view(-1, 1, 1, 1), seq_len_kv=kv_lens.view(-1, 1, 1, 1),
    paged_attention_k_table=table, paged_attention_v_table=table,
)
settings |= dict(use_padding_mask=True, paged_attention_max_seq_len_kv=pages * page_size)
"""
_FORWARD = 'build("sdpa", inputs, [out], generate_stats=False, **settings)()'
_BOTH = """\
stats = torch.empty(batch, heads, length, 1, device=device)
build("sdpa", inputs, [out, stats], generate_stats=True, **settings)()
gradients = [torch.empty_like(x) for x in (q, k, v)]
saved = dict(o=out, dO=torch.randn_like(out), stats=stats)
build("sdpa_backward", inputs | saved, gradients, **settings)()
q.grad, k.grad, v.grad = gradients"""


def cudnn_graph(case: Case) -> str:
    """It includes the backward pass, which has no autograd."""
    decode = case.workload == "decode"
    call = _BUILD % ("HALF" if case.dtype == "fp16" else "BFLOAT16")
    if case.causal or case.window:
        aligned = "BOTTOM_RIGHT" if decode else "TOP_LEFT"
        call += (
            f"settings |= dict(\n    diagonal_alignment=cudnn.diagonal_alignment.{aligned},\n"
            f"    diagonal_band_left_bound={case.window}, diagonal_band_right_bound=0,\n)\n"
        )
    call += _PAGED if decode else "inputs = dict(q=q, k=k, v=v)\n"
    return call + (_BOTH if case.backward else _FORWARD)
