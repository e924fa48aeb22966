"""SGLang: `get_default_attn_backend`, its overrides for models, and `attention_registry.py`."""

import bisect
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from attncore.advice.engines.engine import Server, first_refusal, with_default
from attncore.advice.scenario import Route, Scenario, Setting, always
from attncore.cases.case import Case
from attncore.caveat import Caveat, detail, warning
from attncore.models.model import Model
from attncore.traffic.usage import Deployment

_FLASH_3 = "vllm-flash:server=sglang"
_FLASH_3_ON_TOKENS = "vllm-flash:server=sglang,token_pages=true"
_FLASH_4 = "vllm-flash:version=4"
_FLASH_4_ON_TOKENS = "vllm-flash:token_pages=true,version=4"
_FLASHMLA_TOP_K = "flashmla:server=sglang"
_FLASHINFER = "flashinfer:token_pages=true"  # whatever the page size
_FLASHINFER_ON_A_PREFIX = "flashinfer:backend=fa2,token_pages=true"

_QWEN_HYBRIDS = ("qwen3_5", "qwen3_next")
_HYBRIDS = (*_QWEN_HYBRIDS, "nemotron_h")


@dataclass(frozen=True)
class _Backend:
    prefill: Route | None  # None: it is chosen for decode only
    decode: Route | None
    refusal: str | None = None
    harm: str | None = None
    needs_pages: bool = False  # larger ones than SGLang's own, which hold one token


class SGLang(Server):
    name = "sglang"
    title = "SGLang"
    version = "1.0.1"
    stand_ins: Mapping[str, str] = {
        **dict.fromkeys([_FLASH_3, _FLASH_3_ON_TOKENS], "SGLang's build of FlashAttention 3"),
        **dict.fromkeys([_FLASH_4, _FLASH_4_ON_TOKENS], "SGLang's copy of flash-attn 4"),
        **dict.fromkeys(["flashmla", _FLASHMLA_TOP_K], "SGLang's build of FlashMLA"),
        _FLASHINFER_ON_A_PREFIX: "SGLang's two calls, on a chunk and on the keys before it",
    }
    absorbs_mla_prefill = True  # its prefill graphs can hold no other form

    def chunk_tokens(self, card: str, memory_bytes: int) -> int:
        return (2048, 4096, 8192, 16384)[bisect.bisect_right((20, 60, 160), memory_bytes / 2**30)]

    def settings(self, deployment: Deployment, scenario: Scenario, arch: int) -> list[Setting]:
        """Every pair of a backend for prefill and one for decode, which it runs in two steps."""
        if deployment.model.has_top_k:
            return _top_k_settings(deployment, arch)
        on_tokens, on_pages = (_backends(deployment, arch, paged) for paged in (False, True))
        default, has_page_size = _default(deployment, arch), deployment.usage.page_size is not None

        is_stuck = (
            deployment.model.kv_dtype and not deployment.kv_dtype and deployment.dtype != "bf16"
        )
        no_flag = first_refusal((is_stuck, "only bf16 can replace this checkpoint's FP8 cache"))

        def setting(first: str, second: str, paged: bool) -> Setting:
            backends = on_pages if paged else on_tokens
            prefill, decode = backends[first], backends[second]
            return Setting(
                first if first == second else f"{first} for prefill, {second} for decode",
                " ".join(_flags(deployment, arch, first, second, paged)),
                prefill.prefill or always(None),
                decode.decode or always(None),
                splits_mixed_steps=True,
                refusal=prefill.refusal or decode.refusal or no_flag,
                harm=prefill.harm or decode.harm,
                changes=2 - [first, second].count(default),
            )

        settings = []
        for (first, prefill), (second, decode) in itertools.product(on_tokens.items(), repeat=2):
            # A refused backend is listed once, and not in every pair.
            is_refused = prefill.refusal or decode.refusal
            if (first == second) if is_refused else (prefill.prefill and decode.decode):
                paged = has_page_size or prefill.needs_pages or decode.needs_pages
                settings.append(setting(first, second, paged))
        for name in ("fa3", "fa4"):  # only these read larger pages with another call
            backend = on_tokens[name]
            if backend.decode and not (has_page_size or backend.needs_pages or backend.refusal):
                larger = setting(name, name, paged=True)
                name += f", with pages of {deployment.page_size}"
                settings.append(replace(larger, name=name, changes=larger.changes + 1))
        return with_default(settings, default)

    def caveats(self, deployment: Deployment) -> Iterator[Caveat]:
        yield warning("never_started", engine=self.title)
        yield detail("sglang_steps")
        if deployment.model.uses_mla and not deployment.model.has_top_k:
            yield detail("absorbed_prefill")


def _top_k_settings(deployment: Deployment, arch: int) -> list[Setting]:
    """A sparse model has flags of its own. Only Hopper's 16-bit kernels can be timed."""
    routes: dict[str, str | None] = {"flashmla_sparse": _FLASHMLA_TOP_K, "fa3": _FLASH_3}
    default = ("flashmla_sparse", "trtllm" if arch >= 10 else "fa3")
    if deployment.kv_dtype:
        kernel = "trtllm" if arch >= 10 else "flashmla_kv"
        if arch == 12 and deployment.model.family == "glm_moe_dsa":
            kernel = "flashinfer_sparse_mla"
        default = (kernel, kernel)
    if deployment.kv_dtype or arch != 9:
        routes = {}
    # On Blackwell it would choose an FP8 cache by itself.
    cache = f"--kv-cache-dtype {'fp8_e4m3' if deployment.kv_dtype else 'bfloat16'}"
    cache += f" --page-size {deployment.page_size}" if deployment.usage.page_size else ""
    refusal = first_refusal((deployment.page_size != 64, "a sparse model needs pages of 64"))
    return [
        Setting(
            first if first == second else f"{first} for prefill, {second} for decode",
            f"--dsa-prefill-backend {first} --dsa-decode-backend {second} {cache}",
            always(routes.get(first)),
            always(routes.get(second)),
            splits_mixed_steps=True,
            refusal=refusal,
            changes=(first != default[0]) + (second != default[1]),
            is_default=(first, second) == default,
        )
        for first, second in dict.fromkeys([default, *itertools.product(routes, repeat=2)])
    ]


def _flags(deployment: Deployment, arch: int, first: str, second: str, paged: bool) -> list[str]:
    """`paged`: they name the deployment's page size, and otherwise SGLang chooses its own."""
    flags = [f"--attention-backend {first}"]
    if first != second:
        # On 10.x, a default that is left standing would impose its own page size.
        flags = flags if arch == 10 else [f"--prefill-attention-backend {first}"]
        flags += [f"--decode-attention-backend {second}"]
        flags += ["--speculative-attention-mode decode"] if deployment.speculative else []
    flags += [f"--page-size {deployment.page_size}"] if paged else []
    if deployment.kv_dtype:
        flags.append("--kv-cache-dtype fp8_e4m3")
    elif deployment.model.kv_dtype:  # or else it takes the checkpoint's FP8
        flags.append("--kv-cache-dtype bfloat16")
    return flags


def _default(deployment: Deployment, arch: int) -> str:
    model = deployment.model
    if model.uses_mla:
        return {9: "fa3", 10: "trtllm_mla"}.get(arch, "triton")
    if arch == 10:
        if model.family.startswith(_QWEN_HYBRIDS) and not deployment.speculative:
            return "triton"
        return "fa4" if any(layer.head_dim_v for layer in model.layers) else "trtllm_mha"
    if model.family.startswith("gemma4"):
        return "triton"
    if model.family == "nemotron_h" and arch == 12 and deployment.speculative:
        return "triton"
    if arch == 9:
        return "fa3"
    return "triton" if _flashinfer_refusal(model) else "flashinfer"


def _backends(deployment: Deployment, arch: int, paged: bool) -> dict[str, _Backend]:
    model, page_size, mla = deployment.model, deployment.page_size, deployment.model.uses_mla
    asked_page_size = deployment.usage.page_size
    flashinfer = _Backend(_flashinfer_prefill, always(_FLASHINFER))
    if not mla:
        flashinfer = replace(flashinfer, refusal=_flashinfer_refusal(model))
    if deployment.kv_dtype and arch == 9:  # it reads a chunk's own keys in 16 bits, with fa3
        flashinfer = replace(flashinfer, prefill=always(None))
    backends = {
        **_flash_backends(deployment, arch, on_tokens=not paged),
        "flashinfer": flashinfer,
        "triton": _Backend(always("sglang"), always("sglang")),
    }
    if mla:
        refusal = first_refusal(
            (arch != 9, "it runs on Hopper only"), (page_size != 64, "it needs pages of 64")
        )
        backends["flashmla"] = _Backend(None, always("flashmla"), refusal, needs_pages=True)
    sizes = (32, 64) if mla else (16, 32, 64, 128)
    refusal = first_refusal(
        (arch not in (9, 10, 12), "it needs Hopper or Blackwell"),
        (
            asked_page_size not in (None, *sizes),
            f"it needs pages of {' or '.join(map(str, sizes))}",
        ),
    )
    if arch == 10:
        name = "trtllm_mla" if mla else "trtllm_mha"
        backends[name] = _Backend(always(None), always(None), refusal)
    elif not mla:
        xqa = always("flashinfer:backend=xqa")
        backends["trtllm_mha"] = _Backend(None, xqa, refusal, needs_pages=True)
    if model.family.startswith(_HYBRIDS) and 256 % (asked_page_size or 1):
        refusal = "this model's recurrent state needs a page size that divides 256"
        return {name: replace(each, refusal=refusal) for name, each in backends.items()}
    if mla and arch == 10:  # its chunks are too long for its prefill graphs, so it expands them
        return {n: replace(b, prefill=b.prefill and always(None)) for n, b in backends.items()}
    return backends


def _flash_backends(deployment: Deployment, arch: int, on_tokens: bool) -> dict[str, _Backend]:
    model, mla = deployment.model, deployment.model.uses_mla

    def flash4(case: Case) -> str | None:
        if case.kv_dtype or case.mla:  # vLLM's copy is another kernel there
            return None
        return _FLASH_4_ON_TOKENS if on_tokens else _FLASH_4

    def flash3(case: Case) -> str | None:
        if arch != 9:  # only there is vLLM's build FlashAttention 3
            return None
        if case.head_dim > 256 and not mla:
            return flash4(case)
        return _FLASH_3_ON_TOKENS if on_tokens else _FLASH_3

    flash3_refusal = first_refusal(
        (arch not in (8, 9), "it runs on compute capability 8 and 9 only"),
        (mla and arch != 9, "it runs MLA on Hopper only"),
    )
    flash3_harm = None
    if model.family == "gemma3":
        flash3_harm = "it switches off the sliding-window pool, so far fewer tokens fit the cache"
    needs_pages = arch == 10 and not mla
    flash4_refusal = first_refusal(
        (arch < 9, "it needs compute capability 9.0"),
        (model.has_chunks, "SGLang refuses it for Llama 4's chunked attention"),
        (arch == 12 and model.family.startswith(_QWEN_HYBRIDS), "SGLang refuses it for this model"),
        (needs_pages and deployment.page_size != 128, "it needs pages of 128 on this card"),
    )
    flash4_decode = None if mla and arch != 10 else flash4
    return {
        "fa3": _Backend(flash3, flash3, flash3_refusal, flash3_harm),
        "fa4": _Backend(flash4, flash4_decode, flash4_refusal, needs_pages=needs_pages),
    }


def _flashinfer_refusal(model: Model) -> str | None:
    return first_refusal(
        (model.has_sinks, "SGLang's FlashInfer backend has no sinks"),
        (model.has_chunks, "SGLang refuses it for Llama 4's chunked attention"),
        (model.family.startswith("gemma4"), "SGLang refuses it for Gemma 4"),
        (any(size % 64 for size in model.head_sizes), "its head sizes are multiples of 64"),
    )


def _flashinfer_prefill(case: Case) -> str:
    """SGLang reads what is already cached with FlashInfer's fa2 kernel, on any card."""
    if case.mla:
        return _FLASHINFER
    return _FLASHINFER_ON_A_PREFIX if case.kv_len > case.seq_len else "flashinfer"
