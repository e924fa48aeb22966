"""For each library, the ways to call it and the cases that each is right for."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from attncore.backends import limits
from attncore.backends.capabilities import ANY_DEVICE, ANY_GPU, CPU, HOPPER, Call
from attncore.cases.case import ITEM_BYTES, Case
from attncore.cases.masks.causal import Causal
from attncore.cases.masks.full import Full

_UNPAGED = ("dense", "varlen", "video")
_PAGED = ("decode", "paged")
ANY_DTYPE = ("fp16", "bf16", "fp32")

_BASIC = {"causal", "window", "scale", "q_lengths"}
_FLASH = _BASIC | {"two_sided_window", "softcap"}  # what every version of flash-attn has
_TILES = {"tile_window", "head_windows", "uneven_tiles", "scale"}
_ANY_MASK = _BASIC | _TILES | {"two_sided_window", "chunk"}  # for those given the mask itself
_MLA = {"mla", "head_dim_v", "scale"}
_WITH_FP8 = (9, 10, 11, 12)  # 8.9 has FP8 arithmetic too, but the rest of 8.x does not
_GATHERS = "gathers the pages on every call"


def _scores(case: Case) -> int:
    return case.batch * case.heads_q * case.seq_len * case.kv_len


def _dense_scratch(case: Case) -> int:
    """The bytes of the gathered pages, and of the explicit mask and its copies."""
    slots = case.batch * case.kv_len * case.heads_kv * (case.head_dim + case.dim_v)
    gathered = slots * ITEM_BYTES[case.dtype] if case.kind.paged else 0
    has_rows = case.ragged and case.mask != Full()
    return gathered + (4 * _scores(case) // case.heads_q if has_rows else 0)


def naive() -> tuple[Call, ...]:
    def scratch_bytes(case: Case) -> int:
        copies = 3 if case.backward else 2
        return copies * _scores(case) * ITEM_BYTES[case.dtype] + _dense_scratch(case)

    call = Call(
        "prepare",
        _UNPAGED,
        "bhsd",
        _ANY_MASK | _MLA | {"dropout", "softcap", "sinks", "kv_dtype", "deterministic"},
        backward=True,
        dtypes=ANY_DTYPE,
        archs=ANY_DEVICE,
        scratch_bytes=scratch_bytes,
    )
    return call, replace(call, workloads=_PAGED, note=_GATHERS)


def sdpa(
    pin: str | None, archs: Collection[int], dtypes: Collection[str] = ANY_DTYPE
) -> tuple[Call, ...]:
    def scratch_bytes(case: Case) -> int:
        return (8 * _scores(case) if pin == "MATH" else 0) + _dense_scratch(case)

    def needs_no_mask(case: Case) -> bool:
        square_causal = case.mask == Causal() and case.seq_len == case.kv_len
        return (case.mask == Full() or square_causal) and (case.kind.tiled or not case.padded)

    def is_bottom_right(case: Case) -> bool:
        has_it = pin in (None, "FLASH_ATTENTION", "EFFICIENT_ATTENTION")
        return has_it and case.mask == Causal() and not case.padded and case.seq_len < case.kv_len

    masked = Call(
        "prepare_masked",
        _UNPAGED,
        "bhsd",
        _ANY_MASK | _MLA | {"dropout", "kv_dtype", "deterministic"},
        backward=True,
        dtypes=dtypes,
        archs=archs,
        limits=(limits.SMALL_TILE_MASK,),
        scratch_bytes=scratch_bytes,
    )
    return (
        replace(masked, function="prepare_dense", when=needs_no_mask, trim=True),
        replace(masked, function="prepare_bottom_right", when=is_bottom_right, archs=ANY_GPU),
        masked,
        replace(masked, workloads=_PAGED, note=_GATHERS),
    )


def torch_varlen() -> tuple[Call, ...]:
    call = partial(Call, "prepare", order="packed", features=_BASIC | {"two_sided_window"})
    return (
        call(_UNPAGED, backward=True, limits=limits.FLASH),
        call(_PAGED, limits=(*limits.FLASH, limits.pages_multiple_of(256))),
    )


def flex() -> tuple[Call, ...]:
    features = _ANY_MASK | {"softcap", "deterministic"}
    call = partial(Call, "prepare", _UNPAGED, "bhsd", dtypes=ANY_DTYPE, limits=limits.FLEX)
    return (
        call(features, archs=[CPU]),
        call(features | {"sinks", "head_dim_v"}, backward=True, archs=ANY_GPU),
    )


def flex_on_flash() -> tuple[Call, ...]:
    """FlexAttention's flash backend writes its masks for flash-attn 4."""
    features = _ANY_MASK | {"softcap"}
    return (Call("prepare", _UNPAGED, "bhsd", features, archs=HOPPER, limits=limits.FLASH),)


def flash2() -> tuple[Call, ...]:
    training = partial(
        Call,
        features=_FLASH | {"dropout", "deterministic"},
        backward=True,
        limits=(*limits.FLASH, limits.never_together("softcap", "dropout")),
        fused=True,
    )
    paged = partial(Call, features=_FLASH, limits=(*limits.FLASH, limits.pages_multiple_of(256)))
    return (
        training("prepare_dense", ["dense"], "bshd"),
        training("prepare_varlen", ["varlen", "video"], "packed"),
        paged("prepare_paged", _PAGED, "bshd", when=lambda case: not case.q_lengths),
        paged("prepare_paged", _PAGED, "packed"),
    )


def flash4() -> tuple[Call, ...]:
    everything = _FLASH | {"sinks", "head_dim_v", "deterministic"}
    sizes = (*limits.FLASH, limits.DEEPSEEK_PREFILL)
    on_blackwell = (*sizes, limits.FLASH4_ON_BLACKWELL)
    # For each group of GPUs: the features forward, those backward if it has that, and the limits.
    by_arch = {
        (8,): (everything - {"softcap", "sinks"}, None, sizes),
        (9,): (everything, everything, sizes),
        (10, 11): (everything, everything, on_blackwell),
        (12,): (everything - {"sinks"}, _BASIC | {"two_sided_window"}, sizes),
    }
    calls = []
    for archs, (forward, backward, rules) in by_arch.items():
        call = partial(Call, archs=archs, limits=rules)
        for features, has_backward in ((forward, False), (backward, True)):
            if features:
                unpaged = partial(call, "prepare_unpaged", features=features, backward=has_backward)
                calls.append(unpaged(["dense", "video"], "bshd", trim=True))
                calls.append(unpaged(["varlen"], "packed"))
        note = "chooses its own KV splits" if 10 in archs else ""
        paged = partial(call, "prepare_paged", features=forward - {"deterministic"}, note=note)
        if not {8, 12} & set(archs):  # where its paged kernel does not compile
            calls += [paged(["decode"], "bshd"), paged(["paged"], "packed")]
    mla = (limits.DEEPSEEK_DECODE,)
    return (
        *calls,
        Call("prepare_paged", _PAGED, "packed", _MLA, archs=(10, 11), limits=mla, when=_is_mla),
        Call(
            "prepare_tiles",
            ["video"],
            "bshd",
            _TILES,
            backward=True,
            archs=HOPPER,  # on 10.x its sparse blocks have 256 queries
            limits=(limits.head_sizes_up_to(128), *limits.ALIGNED),
            note="block-sparse, 128×128",
        ),
    )


def flashinfer() -> tuple[Call, ...]:
    call = partial(Call, order="packed", archs=ANY_GPU)
    sizes = (limits.head_sizes(64, 128, 256), *limits.ALIGNED)
    paged = (*sizes, limits.WHOLE_PAGES_IN_A_CHUNK, limits.never_together("softcap", "sinks"))
    return (
        call("prepare_ragged", _UNPAGED, features=_BASIC | {"softcap"}, limits=sizes),
        call(
            "prepare_ragged",
            _UNPAGED,
            features=_BASIC | {"softcap", "head_dim_v"},
            limits=(limits.DEEPSEEK_PREFILL, *limits.ALIGNED),
            when=lambda case: case.head_dim_v,
        ),
        call(
            "prepare_paged",
            _PAGED,
            features=_BASIC | {"softcap", "sinks", "chunk", "kv_dtype"},
            limits=paged,
        ),
        call("prepare_mla", _PAGED, features=_MLA, limits=(limits.DEEPSEEK_DECODE,), when=_is_mla),
    )


def flashinfer_fa3() -> tuple[Call, ...]:
    return tuple(
        replace(call, features={*call.features} - {"kv_dtype"}, archs=HOPPER)
        for call in flashinfer()
    )


def xqa() -> tuple[Call, ...]:
    rules = (limits.ONE_QUERY, limits.head_sizes(64, 128, 256), limits.page_sizes(16, 32, 64, 128))
    features = _BASIC | {"sinks", "kv_dtype"}
    return (Call("prepare_xqa", _PAGED, "packed", features, archs=(9, 10, 12), limits=rules),)


def sglang() -> tuple[Call, ...]:
    call = partial(Call, order="packed", archs=ANY_GPU)
    features = {"causal", "window", "scale", "softcap", "sinks", "head_dim_v"}
    extend = (limits.WINDOW_OF_TWO_ON, limits.head_sizes_up_to(256))
    decode = partial(call, "prepare_decode", _PAGED, when=lambda case: case.seq_len == 1)
    paged = partial(call, "prepare_extend", ["paged"], limits=extend, new_tokens=True)
    return (
        decode(features=features | {"chunk", "mla"}),
        decode(features=features | {"chunk", "kv_dtype"}, archs=_WITH_FP8),
        paged(features=features),
        paged(features=features | {"kv_dtype"}, archs=_WITH_FP8),
        call(
            "prepare_extend",
            ["dense", "varlen"],
            features=features,
            limits=(*extend, limits.SELF_ATTENTION),
        ),
    )


def vllm_flash() -> tuple[Call, ...]:
    """FlashAttention 3, on Hopper, has more than the versions that vLLM runs elsewhere."""
    varlen = partial(Call, "prepare_varlen", _UNPAGED, "packed")
    paged = partial(Call, "prepare_paged", _PAGED, "packed")
    sinks = (limits.never_together("head_dim_v", "sinks"), limits.SINKS_WITH_BF16)
    sizes = (*limits.FLASH, limits.DEEPSEEK_PREFILL, *sinks)
    chunks = limits.WHOLE_PAGES_IN_A_CHUNK
    return (
        varlen(_FLASH | {"sinks", "head_dim_v"}, archs=HOPPER, limits=sizes),
        varlen(_FLASH, limits=limits.FLASH),
        paged(
            _FLASH | {"sinks", "head_dim_v", "chunk", "kv_dtype"},
            archs=HOPPER,
            limits=(*sizes, chunks, limits.FP8_WITH_BF16, limits.FP8_ALIGNED),
        ),
        paged(_FLASH | {"chunk"}, limits=(*limits.FLASH, chunks, limits.pages_multiple_of(16))),
        paged(_MLA, archs=HOPPER, limits=(limits.DEEPSEEK_DECODE,), when=_is_mla),
    )


def vllm_triton() -> tuple[Call, ...]:
    features = _BASIC | {"softcap", "sinks", "chunk"}
    rules = (limits.head_sizes_up_to(512), limits.pages_multiple_of(16))
    paged = partial(Call, "prepare_paged", _PAGED, "packed", limits=rules)
    mla = (limits.ONE_QUERY, limits.DEEPSEEK_DECODE)
    return (
        paged(features),
        paged(features | {"kv_dtype"}, archs=_WITH_FP8),
        Call("prepare_mla", _PAGED, "packed", _MLA, limits=mla, when=_is_mla),
    )


def flashmla() -> tuple[Call, ...]:
    call = Call(
        "prepare",
        _PAGED,
        "bshd",
        _MLA,
        archs=HOPPER,
        limits=(
            limits.ONLY_MLA,
            limits.DEEPSEEK_DECODE,
            limits.page_sizes(64),
            limits.EQUAL_QUERIES,
        ),
        note="it plans in its first call, which no time includes",
    )
    return (call,)


def sage() -> tuple[Call, ...]:
    rules = (limits.head_sizes(64, 96, 128), limits.TOP_LEFT_CAUSAL, *limits.ALIGNED)
    return (
        Call("prepare", ["dense", "video"], "bhsd", {"causal", "scale"}, limits=rules, trim=True),
    )


def cudnn_graph() -> tuple[Call, ...]:
    features = _BASIC | {"two_sided_window", "head_dim_v", "deterministic"}
    call = Call(
        "prepare", _UNPAGED, "bhsd", features, backward=True, limits=limits.FLASH, trim=True
    )
    forward = replace(call, features=features | {"sinks"}, backward=False)
    paged = (*limits.FLASH, limits.PAGES_POWER_OF_TWO)
    # A softcap is a `score_mod`, and with one of those cuDNN switches off all of its own masks.
    capped = replace(forward, workloads=["dense"], features={"scale", "softcap", "head_dim_v"})
    return call, forward, replace(forward, workloads=_PAGED, limits=paged), capped


def fastvideo() -> tuple[Call, ...]:
    call = Call(
        "prepare",
        ["video"],
        "bhsd",
        {"tile_window", "head_windows"},
        dtypes=["bf16"],
        archs=HOPPER,
        limits=limits.FASTVIDEO,
        note="its wrapper pads the inputs and launches once per head",
    )
    return (call,)


def own() -> tuple[Call, ...]:
    sizes = limits.head_sizes(64, 128, 256)
    return (
        Call(
            "prepare_paged",
            _PAGED,
            "packed",
            {"window", "scale", "softcap", "sinks", "kv_dtype"},
            limits=(sizes,),
        ),
        Call("prepare_tiles", ["video"], "bshd", _TILES, limits=(sizes,)),
    )


def _is_mla(case: Case) -> bool:
    return case.mla
