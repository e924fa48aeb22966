"""Every backend: its name, colour and install command, and what each of its calls can run."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from attncore.backends import limits
from attncore.backends.capabilities import (
    ANY_DEVICE,
    ANY_GPU,
    CPU,
    HOPPER,
    Backend,
    Call,
)
from attncore.backends.plugins import installed_plugins
from attncore.cases.case import ITEM_BYTES, Case
from attncore.cases.masks.causal import Causal
from attncore.cases.masks.full import Full
from attncore.cases.parsers import boolean, integer

_UNPAGED = ("dense", "varlen", "video")
_ANY_DTYPE = ("fp16", "bf16", "fp32")
_USUAL = {"causal", "window", "scale"}
_CAPPED = _USUAL | {"softcap"}
_ANY_MASK = _USUAL | {"tile_window"}  # for the libraries that are given the mask itself
_GATHERS = "gathers the pages on every call"


def _scores(case: Case) -> int:
    return case.batch * case.heads_q * case.seq_len * case.kv_len


def _gathered_bytes(case: Case) -> int:
    k, v = case.tensors["k"], case.tensors["v"]
    return case.batch * case.kv_len * (k.token_bytes + v.token_bytes) if case.kind.paged else 0


def _naive() -> tuple[Call, ...]:
    def scratch_bytes(case: Case) -> int:
        copies = 3 if case.backward else 2
        return copies * _scores(case) * ITEM_BYTES[case.dtype] + _gathered_bytes(case)

    call = Call(
        "prepare",
        _UNPAGED,
        "bhsd",
        _ANY_MASK | {"dropout", "softcap"},
        backward=True,
        dtypes=_ANY_DTYPE,
        generations=ANY_DEVICE,
        scratch_bytes=scratch_bytes,
    )
    return call, replace(call, workloads=["decode"], note=_GATHERS)


def _sdpa(
    name: str,
    pin: str | None,
    about: str,
    colour: str,
    generations: Collection[int],
    dtypes: Collection[str] = _ANY_DTYPE,
) -> Backend:
    def scratch_bytes(case: Case) -> int:
        return (8 * _scores(case) if pin == "MATH" else 0) + _gathered_bytes(case)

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
        _ANY_MASK | {"dropout"},
        backward=True,
        dtypes=dtypes,
        generations=generations,
        limits=(limits.SMALL_TILE_MASK,),
        scratch_bytes=scratch_bytes,
    )
    calls = (
        replace(masked, function="prepare_dense", when=needs_no_mask, trim=True),
        replace(masked, function="prepare_bottom_right", when=is_bottom_right, generations=ANY_GPU),
        masked,
        replace(masked, workloads=["decode"], note=_GATHERS),
    )
    return Backend(name, "sdpa", about, colour, calls, fixed={"pin": pin}, yardstick=pin == "MATH")


def _torch_varlen() -> tuple[Call, ...]:
    return (Call("prepare", _UNPAGED, "packed", _USUAL, backward=True, limits=limits.FLASH),)


def _flex() -> tuple[Call, ...]:
    on_cpu = Call(
        "prepare",
        _UNPAGED,
        "bhsd",
        _ANY_MASK | {"softcap"},
        dtypes=_ANY_DTYPE,
        generations=[CPU],
        limits=limits.FLEX,
    )
    return on_cpu, replace(on_cpu, generations=ANY_GPU, backward=True)


def _flash2() -> tuple[Call, ...]:
    sizes = (*limits.FLASH, limits.NO_SOFTCAP_WITH_DROPOUT)
    call = partial(Call, features=_CAPPED | {"dropout"}, backward=True, limits=sizes, fused=True)
    paged = (*limits.FLASH, limits.pages_multiple_of(256))
    return (
        call("prepare_dense", ["dense"], "bshd"),
        call("prepare_varlen", ["varlen", "video"], "packed"),
        Call("prepare_paged", ["decode"], "bshd", _CAPPED, limits=paged),
    )


def _flash3() -> tuple[Call, ...]:
    call = partial(Call, features=_CAPPED, generations=(8, 9), limits=limits.FLASH)
    return (
        call("prepare_dense", ["dense", "video"], "bshd", backward=True, trim=True),
        call("prepare_varlen", ["varlen"], "packed", backward=True),
        call("prepare_paged", ["decode"], "bshd"),
    )


def _flash4() -> tuple[Call, ...]:
    call = partial(Call, features=_CAPPED, limits=limits.FLASH)
    return (
        call("prepare_dense", ["dense", "video"], "bshd", backward=True, trim=True),
        call("prepare_varlen", ["varlen"], "packed", backward=True),
        call("prepare_paged", ["decode"], "bshd", note="chooses its own KV splits"),
        Call(
            "prepare_tiles",
            ["video"],
            "bshd",
            {"tile_window", "scale"},
            backward=True,
            limits=(limits.head_sizes_up_to(128), *limits.ALIGNED),
            note="block-sparse, 128×128",
        ),
    )


def _flashinfer() -> tuple[Call, ...]:
    sizes = (limits.head_sizes(64, 128, 256), *limits.ALIGNED)
    call = partial(Call, features=_CAPPED, generations=ANY_GPU, limits=sizes)
    return call("prepare_ragged", _UNPAGED, "packed"), call("prepare_decode", ["decode"], "packed")


def _sglang() -> tuple[Call, ...]:
    return (Call("prepare_decode", ["decode"], "packed", _CAPPED, generations=ANY_GPU),)


def _cudnn_graph() -> tuple[Call, ...]:
    call = Call("prepare", _UNPAGED, "bhsd", _USUAL, backward=True, limits=limits.FLASH, trim=True)
    paged = (*limits.FLASH, limits.PAGES_POWER_OF_TWO)
    forward = replace(call, features=_CAPPED, backward=False)
    return call, forward, replace(forward, workloads=["decode"], limits=paged)


def _fastvideo() -> tuple[Call, ...]:
    call = Call(
        "prepare",
        ["video"],
        "bhsd",
        {"tile_window"},
        dtypes=["bf16"],
        generations=HOPPER,
        limits=limits.FASTVIDEO,
        note="its wrapper pads the inputs and launches once per head",
    )
    return (call,)


def _own() -> tuple[Call, ...]:
    sizes = (limits.head_sizes(64, 128, 256),)
    return (
        Call("prepare_decode", ["decode"], "packed", {"window", "scale"}, limits=sizes),
        Call("prepare_tiles", ["video"], "bshd", {"tile_window", "scale"}, limits=sizes),
    )


# Colours are from Okabe and Ito's and Paul Tol's colour-blind-safe sets; backends that usually
# share a chart are the furthest apart.
_BUILT_IN = (
    Backend(
        "naive",
        "naive",
        "einsum, softmax, einsum, in the case's dtype",
        "#8C8C8C",
        _naive(),
        yardstick=True,
    ),
    _sdpa("sdpa", None, "PyTorch's SDPA, left to choose for itself", "#EE6677", ANY_DEVICE),
    _sdpa(
        "sdpa-math", "MATH", "PyTorch's SDPA, pinned to its unfused fallback", "#A6761D", ANY_DEVICE
    ),
    _sdpa(
        "sdpa-flash",
        "FLASH_ATTENTION",
        "PyTorch's SDPA, pinned to its copy of FlashAttention 2",
        "#56B4E9",
        ANY_DEVICE,
    ),
    _sdpa(
        "sdpa-efficient",
        "EFFICIENT_ATTENTION",
        "PyTorch's SDPA, pinned to the memory-efficient kernel",
        "#CCBB44",
        ANY_GPU,
    ),
    _sdpa(
        "sdpa-cudnn",
        "CUDNN_ATTENTION",
        "PyTorch's SDPA, pinned to cuDNN",
        "#009E73",
        ANY_GPU,
        dtypes=("fp16", "bf16"),
    ),
    Backend("torch-varlen", "torch_varlen", "PyTorch's varlen_attn", "#B8A1E3", _torch_varlen()),
    Backend(
        "flex", "flex", "compiled FlexAttention", "#AA4499", _flex(), compiles=True, compile_s=5
    ),
    Backend(
        "flash2",
        "flash2",
        "flash-attn 2",
        "#0072B2",
        _flash2(),
        "pip install --no-build-isolation flash-attn "
        "&& pip install --force-reinstall --no-deps --pre flash-attn-4",
    ),
    Backend(
        "flash3",
        "flash3",
        "flash-attn 3, for Hopper",
        "#994455",
        _flash3(),
        "pip install --no-build-isolation --no-deps "
        "'git+https://github.com/Dao-AILab/flash-attention#subdirectory=hopper'",
        caveat="written from the library's source, and not yet run against it",
    ),
    Backend(
        "flash4",
        "flash4",
        "flash-attn 4, in the CuTe DSL",
        "#D55E00",
        _flash4(),
        "pip install 'flash-attn-4>=4.0.0b43'",
    ),
    Backend(
        "flashinfer",
        "flashinfer",
        "FlashInfer's paged decode and ragged prefill",
        "#CC79A7",
        _flashinfer(),
        "pip install flashinfer-python",
        options={"tensor_cores": boolean},
    ),
    Backend(
        "sglang",
        "sglang",
        "SGLang's Triton decode kernel",
        "#E69F00",
        _sglang(),
        "pip install aiohttp meteorjson msgspec pybase64 pyzmq tqdm"
        " && pip install --no-deps sglang",
        options={"splits": partial(integer, high=256)},
        compiles=True,
    ),
    Backend(
        "cudnn-graph",
        "cudnn_graph",
        "cuDNN through its own graph API",
        "#44AA99",
        _cudnn_graph(),
        "pip install nvidia-cudnn-frontend",
    ),
    Backend(
        "fastvideo",
        "fastvideo",
        "FastVideo's ThunderKittens sliding tile kernel",
        "#999933",
        _fastvideo(),
        "pip install --no-deps fastvideo-kernel",
    ),
    Backend("attncore", "own", "attncore's own Triton kernels", "#6A3DE8", _own(), compiles=True),
)
BACKENDS = {backend.name: backend for backend in _BUILT_IN}
BACKENDS |= {plugin.name: plugin for plugin in installed_plugins(taken=BACKENDS)}
