"""SGLang: `get_default_attn_backend`, its overrides for models, and `attention_registry.py`."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

from attncore.advice.engines.engine import Server, first_refusal, with_default
from attncore.advice.scenario import Route, Setting, always
from attncore.cases.case import Case
from attncore.caveat import Caveat, detail, warning
from attncore.models.model import Model
from attncore.traffic.usage import Deployment


@dataclass(frozen=True)
class _Backend:
    prefill: Route | None  # None: it is chosen for decode only
    decode: Route | None
    refusal: str | None = None
    harm: str | None = None


class SGLang(Server):
    name = "sglang"
    title = "SGLang"
    version = "1.0.1"
    stand_ins: ClassVar[Mapping[str, str]] = {
        "vllm-flash": "SGLang's build of FlashAttention 3",
        "flash4": "SGLang's copy of flash-attn 4",
        "flashmla": "SGLang's build of FlashMLA",
        "flashinfer:backend=fa2": "SGLang's two calls, on a chunk and on the keys before it",
    }

    def settings(self, deployment: Deployment, arch: int) -> list[Setting]:
        """Every pair of a backend for prefill and one for decode, which it runs in two steps."""
        backends, default = _backends(deployment, arch), _default(deployment, arch)
        # Its own page size depends on the backend and the card, so ours is always spelt out.
        shared = [f"--page-size {deployment.page_size}"]
        shared += ["--kv-cache-dtype fp8_e4m3"] if deployment.kv_dtype else []
        settings = []
        for (first, prefill), (second, decode) in itertools.product(backends.items(), repeat=2):
            refusal = prefill.refusal or decode.refusal
            if first == second:
                name, flags = first, [f"--attention-backend {first}"]
            else:
                name = f"{first} for prefill, {second} for decode"
                flags = [f"--prefill-attention-backend {first} --decode-attention-backend {second}"]
                flags += ["--speculative-attention-mode decode"] if deployment.speculative else []
            # A refused backend is listed once, and not in every pair.
            if (first == second) if refusal else (prefill.prefill and decode.decode):
                setting = Setting(
                    name,
                    " ".join([*flags, *shared]),
                    prefill.prefill or always(None),
                    decode.decode or always(None),
                    splits_mixed_steps=True,
                    refusal=refusal,
                    harm=prefill.harm or decode.harm,
                    changes=1
                    if first == second and refusal
                    else 2 - [first, second].count(default),
                )
                settings.append(setting)
        return with_default(settings, default)

    def caveats(self, deployment: Deployment) -> Iterator[Caveat]:
        if deployment.model.image_masks:
            yield warning("text_alone", engine=self.title)
        yield detail("sglang_steps", page_size=deployment.page_size)


def _default(deployment: Deployment, arch: int) -> str:
    model = deployment.model
    if model.uses_mla:
        return {9: "fa3", 10: "trtllm_mla"}.get(arch, "triton")
    if arch == 10:
        if model.family.startswith(("qwen3_5", "qwen3_next")) and not deployment.speculative:
            return "triton"
        return "fa4" if any(layer.head_dim_v for layer in model.layers) else "trtllm_mha"
    if model.family.startswith("gemma4"):
        return "triton"
    if arch == 9:
        return "fa3"
    return "triton" if _flashinfer_refusal(model) else "flashinfer"


def _backends(deployment: Deployment, arch: int) -> dict[str, _Backend]:
    model, page_size, mla = deployment.model, deployment.page_size, deployment.model.uses_mla
    flash3 = always("vllm-flash" if arch == 9 else None)  # only there is it FlashAttention 3
    flash3_refusal = first_refusal(
        (arch not in (8, 9), "it runs on compute capability 8 and 9 only"),
        (mla and arch != 9, "it runs MLA on Hopper only"),
    )
    flash3_harm = None
    if model.family == "gemma3":
        flash3_harm = "it switches off the sliding-window pool, so far fewer tokens fit the cache"
    flash4 = always("flash4")
    flash4_refusal = first_refusal(
        (arch < 9, "it needs compute capability 9.0"),
        (model.has_chunks, "SGLang refuses it for Llama 4's chunked attention"),
        (arch == 10 and not mla and page_size != 128, "it needs pages of 128 on this card"),
    )
    flashinfer_refusal = None if mla else _flashinfer_refusal(model)
    backends = {
        "fa3": _Backend(flash3, flash3, flash3_refusal, flash3_harm),
        "fa4": _Backend(flash4, None if mla and arch != 10 else flash4, flash4_refusal),
        "flashinfer": _Backend(_flashinfer_prefill, always("flashinfer"), flashinfer_refusal),
        "triton": _Backend(always("sglang"), always("sglang")),
    }
    if mla:
        refusal = first_refusal(
            (arch != 9, "it runs on Hopper only"), (page_size != 64, "it needs pages of 64")
        )
        backends["flashmla"] = _Backend(None, always("flashmla"), refusal)
    if arch == 10:
        backends["trtllm_mla" if mla else "trtllm_mha"] = _Backend(always(None), always(None))
    elif not mla:
        refusal = first_refusal(
            (arch not in (9, 12), "it needs Hopper or Blackwell"),
            (page_size not in (16, 32, 64, 128), "it needs pages of 16, 32, 64 or 128"),
        )
        backends["trtllm_mha"] = _Backend(None, always("flashinfer:backend=xqa"), refusal)
    return backends


def _flashinfer_refusal(model: Model) -> str | None:
    return first_refusal(
        (model.has_sinks, "SGLang's FlashInfer backend has no sinks"),
        (model.has_chunks, "SGLang refuses it for Llama 4's chunked attention"),
        (model.family.startswith("gemma4"), "SGLang refuses it for Gemma 4"),
        (any(size % 64 for size in model.head_sizes), "its head sizes are multiples of 64"),
    )


def _flashinfer_prefill(case: Case) -> str:
    """SGLang reads what is already cached with FlashInfer's fa2 kernel, on any card."""
    has_prefix = case.kind.paged and case.kv_len > case.seq_len
    return "flashinfer:backend=fa2" if has_prefix else "flashinfer"
