"""SGLang: `get_default_attn_backend`, its overrides for models, and `attention_registry.py`."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from attncore.advice.engines.engine import (
    Engine,
    Route,
    Setting,
    always,
    default_first,
    first_refusal,
)
from attncore.cases.case import Case

_DEFAULT_PAGE_SIZE = 1


@dataclass(frozen=True)
class _Backend:
    prefill: Route | None  # None: it is chosen for decode only
    decode: Route | None
    refusal: str | None = None


def _settings(cases: Collection[Case], generation: int, chunked: bool) -> list[Setting]:
    """Every pair of a backend for prefill and one for decode, which it runs in separate steps."""
    backends = _backends(cases, generation, chunked)
    default = _default(cases, generation, chunked)
    paged = [case for case in cases if case.kind.paged]
    cache = [f"--page-size {c.page_size}" for c in paged[:1] if c.page_size != _DEFAULT_PAGE_SIZE]
    cache += ["--kv-cache-dtype fp8_e4m3"] if any(case.kv_dtype for case in paged) else []
    # A speculative step has few queries on a long cache. A prefill is one request.
    speculative = any(case.batch > 1 and case.seq_len > 1 and not case.q_lengths for case in paged)
    usable = {name: each for name, each in backends.items() if not each.refusal or name == default}
    settings = []
    for (first, prefill), (second, decode) in itertools.product(usable.items(), repeat=2):
        if not (prefill.prefill and decode.decode):
            continue
        name, flags = first, [f"--attention-backend {first}"]
        if first != second:
            name = f"{first} for prefill, {second} for decode"
            flags = [f"--prefill-attention-backend {first}", f"--decode-attention-backend {second}"]
            flags += ["--speculative-attention-mode decode"] if speculative else []
        changes = (first != default) + (second != default)
        text = " ".join([*flags, *cache])
        settings.append(Setting(name, text, prefill.prefill, decode.decode, True, changes=changes))
    for name in (name for name in backends if name not in usable):
        text = f"--attention-backend {name}"
        settings.append(Setting(name, text, always(), always(), True, backends[name].refusal))
    return default_first(settings, default)


def _is_mla(cases: Collection[Case]) -> bool:
    return any(case.mla or not case.kind.paged for case in cases)  # its prefill has no pages


def _default(cases: Collection[Case], generation: int, chunked: bool) -> str:
    sizes = {case.head_dim for case in cases}
    if _is_mla(cases):
        return {9: "fa3", 10: "trtllm_mla"}.get(generation, "triton")
    if generation == 10:
        return "fa4" if any(case.head_dim_v for case in cases) else "trtllm_mha"
    if max(sizes) > 256:  # Gemma 4
        return "triton"
    if generation == 9:
        return "fa3"
    return "triton" if _flashinfer_refusal(cases, chunked) else "flashinfer"


def _backends(cases: Collection[Case], generation: int, chunked: bool) -> dict[str, _Backend]:
    mla = _is_mla(cases)
    page_sizes = {case.page_size for case in cases if case.kind.paged}
    # Only on Hopper is vLLM's build FlashAttention 3.
    flash3 = always("vllm-flash", "flash3") if generation == 9 else always("flash3")
    flash3_refusal = first_refusal(
        (generation not in (8, 9), "it runs on compute capability 8 and 9 only"),
        (mla and generation != 9, "it runs MLA on Hopper only"),
    )
    flash4 = always("flash4")
    flash4_refusal = first_refusal(
        (generation < 9, "it needs compute capability 9.0"),
        (chunked, "SGLang refuses it for Llama 4's chunked attention"),
        (
            generation == 10 and not mla and page_sizes != {128},
            "it needs pages of 128 on this card",
        ),
    )
    backends = {
        "fa3": _Backend(flash3, flash3, flash3_refusal),
        "fa4": _Backend(flash4, None if mla and generation != 10 else flash4, flash4_refusal),
        "flashinfer": _Backend(
            _flashinfer_prefill,
            always("flashinfer"),
            None if mla else _flashinfer_refusal(cases, chunked),
        ),
        "triton": _Backend(always("sglang"), always("sglang")),
    }
    if mla:
        refusal = first_refusal(
            (generation != 9, "it runs on Hopper only"), (page_sizes - {64}, "it needs pages of 64")
        )
        backends["flashmla"] = _Backend(None, always("flashmla"), refusal)
        if generation == 10:
            backends["trtllm_mla"] = _Backend(always(), always())
    elif generation == 10:
        backends["trtllm_mha"] = _Backend(always(), always())
    else:
        refusal = first_refusal(
            (generation not in (9, 12), "it needs Hopper or Blackwell"),
            (page_sizes - {16, 32, 64, 128}, "it needs pages of 16, 32, 64 or 128"),
        )
        backends["trtllm_mha"] = _Backend(None, always("flashinfer:backend=xqa"), refusal)
    return backends


def _flashinfer_refusal(cases: Collection[Case], chunked: bool) -> str | None:
    sizes = {size for case in cases for size in (case.head_dim, case.dim_v)}
    return first_refusal(
        (any(case.sinks for case in cases), "SGLang's FlashInfer backend has no sinks"),
        (chunked, "SGLang refuses it for Llama 4's chunked attention"),
        (max(sizes) > 256, "SGLang refuses it for Gemma 4's large heads"),
        (any(size % 64 for size in sizes), "it needs a head size that is a multiple of 64"),
    )


def _flashinfer_prefill(case: Case) -> tuple[str, ...]:
    """SGLang reads what is already cached with FlashInfer's fa2 kernel, on any card."""
    has_prefix = case.kind.paged and case.kv_len > case.seq_len
    return ("flashinfer:backend=fa2" if has_prefix else "flashinfer",)


def _remarks(cases: Collection[Case]) -> list[str]:
    said = ["SGLang runs a mixed step's prefill and decodes apart, so their times are added."]
    if sizes := {case.page_size for case in cases if case.kind.paged} - {_DEFAULT_PAGE_SIZE}:
        said.append(
            f"Every setting, the default too, is timed on pages of {sizes.pop()}. SGLang's own "
            "default is pages of 1; for advice on those, ask for a page size of 1."
        )
    return said


SGLANG = Engine(
    "sglang",
    "SGLang",
    "1.0.1",
    _settings,
    serves=True,
    stand_ins={
        "vllm-flash": "vLLM's build of FlashAttention 3 stands in for SGLang's.",
        "flash3": "flash-attn 3 stands in for SGLang's build of it.",
        "flash4": "flash-attn 4 stands in for SGLang's copy of it.",
        "flashmla": "FlashMLA, from its own package or vLLM's, stands in for SGLang's build.",
        "flashinfer:backend=fa2": "One call of FlashInfer's fa2 kernel stands in for SGLang's two, "
        "on a chunk and on the keys before it.",
    },
    on_image_masks="with images, not every backend of SGLang applies this model's mask",
    remarks=_remarks,
)
