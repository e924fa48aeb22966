"""vLLM: the order in `platforms/cuda.py`, and the limits that each backend's class declares."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

from attncore.advice.engines.engine import Server, first_refusal, with_default
from attncore.advice.scenario import Setting, always
from attncore.cases.case import Case
from attncore.caveat import Caveat, warning
from attncore.traffic.usage import Deployment

_DEFAULT_BLOCK_SIZE = 16


class VLLM(Server):
    name = "vllm"
    title = "vLLM"
    version = "0.36.0"
    stand_ins: ClassVar[Mapping[str, str]] = {"flash4": "vLLM's own copy of flash-attn 4"}

    def settings(self, deployment: Deployment, arch: int) -> list[Setting]:
        if deployment.model.uses_mla:
            settings = _mla_settings(deployment, arch)
        else:
            flash, flashinfer = _flash(deployment, arch), _flashinfer(deployment, arch)
            settings = [*flashinfer, *flash] if arch == 10 else [*flash, *flashinfer]
            settings += [_triton(deployment), _attncore(deployment, flash[0], arch)]
        # It takes the first backend that accepts the model, unless the model names its own.
        default = next((each for each in settings if not each.refusal), settings[0]).name
        if deployment.model.family.startswith("gemma4") and not _has_flash4(arch):
            default = "TRITON_ATTN"
        shared = list(_shared_flags(deployment))
        settings = [replace(each, flags=" ".join([each.flags, *shared])) for each in settings]
        return with_default(settings, default)

    def caveats(self, deployment: Deployment) -> Iterator[Caveat]:
        if deployment.model.image_masks:
            yield warning("text_alone", engine=self.title)
        if deployment.kv_dtype:
            yield warning("fp8_in_vllm")


def _shared_flags(deployment: Deployment) -> Iterator[str]:
    if deployment.page_size != _DEFAULT_BLOCK_SIZE:
        yield f"--block-size {deployment.page_size}"
    if deployment.kv_dtype:
        yield "--kv-cache-dtype fp8"
    if deployment.model.image_masks:  # with images it has another default, and refuses FLASH_ATTN
        yield "--language-model-only"


def _has_flash4(arch: int) -> bool:
    return arch in (9, 10, 11)


def _page_rule(deployment: Deployment) -> tuple[object, str]:
    return deployment.page_size % 16, "it needs pages that are a multiple of 16"


def _rules_of_cuda_kernels(deployment: Deployment, arch: int) -> list[tuple[object, str]]:
    return [
        (arch < 8, "it needs compute capability 8.0"),
        (deployment.dtype == "fp32", "it takes fp16 and bf16 only"),
        _page_rule(deployment),
    ]


def _flash(deployment: Deployment, arch: int) -> list[Setting]:
    sizes, fp8 = deployment.model.head_sizes, deployment.kv_dtype
    is_older = arch not in (9, 10)
    refusal = first_refusal(
        *_rules_of_cuda_kernels(deployment, arch),
        (any(size % 8 for size in sizes), "it needs a head size that is a multiple of 8"),
        (max(sizes) > (512 if _has_flash4(arch) else 256), f"it has no head size {max(sizes)}"),
        (deployment.model.has_sinks and is_older, "it has sinks on Hopper and Blackwell only"),
        (fp8 and is_older, "it reads FP8 caches on Hopper and Blackwell only"),
    )
    # Heads above 256 move a model to FlashAttention 4.
    route = always("flash4" if max(sizes) > 256 else "vllm-flash")
    flash = Setting("FLASH_ATTN", "--attention-backend FLASH_ATTN", route, route, refusal=refusal)
    if arch != 9 or max(sizes) > 256 or fp8:
        return [flash]
    flags, route = f"{flash.flags} --attention-config.flash_attn_version=4", always("flash4")
    return [flash, Setting("FLASH_ATTN, version 4", flags, route, route, refusal=refusal)]


def _flashinfer(deployment: Deployment, arch: int) -> list[Setting]:
    model, has_trtllm = deployment.model, arch in (9, 10, 12)
    refusal = first_refusal(
        *_rules_of_cuda_kernels(deployment, arch),
        (model.head_sizes - {64, 128, 256, 512}, "it has head sizes 64, 128, 256 and 512 only"),
        (model.has_sinks and not has_trtllm, "it has no sinks on this card"),
    )
    native = Setting(
        "FLASHINFER",
        "--attention-backend FLASHINFER",
        always("flashinfer"),
        _flashinfer_decode,
        splits_mixed_steps=True,
        refusal=refusal,
    )
    if not has_trtllm:
        return [native]
    # It prefers TensorRT-LLM's kernels: XQA for decode, or on 10.x trtllm-gen for everything.
    if arch == 10:
        preferred = replace(native, prefill=always(None), decode=always(None))
    else:
        preferred = replace(native, decode=always("flashinfer:backend=xqa"))
    without = replace(
        native,
        name="FLASHINFER, without TensorRT-LLM",
        flags=f"{native.flags} --attention-config.use_trtllm_attention=false",
        refusal=refusal or first_refusal((model.has_sinks, "its sinks need TensorRT-LLM")),
        harm="it loses full CUDA graphs on speculative steps" if deployment.speculative else None,
    )
    return [preferred, without]


def _flashinfer_decode(case: Case) -> str:
    """vLLM always decodes on tensor cores, which our backend does from groups of four."""
    on_cuda_cores = case.group < 4 and case.seq_len == 1 and not case.kv_dtype
    return "flashinfer:tensor_cores=true" if on_cuda_cores else "flashinfer"


def _triton(deployment: Deployment) -> Setting:
    too_small = (min(deployment.model.head_sizes) < 32, "it has head sizes from 32")
    route, refusal = always("vllm-triton"), first_refusal(_page_rule(deployment), too_small)
    return Setting("TRITON_ATTN", "--attention-backend TRITON_ATTN", route, route, refusal=refusal)


def _attncore(deployment: Deployment, flash: Setting, arch: int) -> Setting:
    """`integrations/vllm_backend.py`: FLASH_ATTN, with our kernel on plain 16-bit decodes."""
    refusal = flash.refusal or first_refusal(
        (arch != 9, "it runs on Hopper only"),
        (deployment.model.head_sizes - {64, 128, 256}, "it has head sizes 64, 128 and 256 only"),
    )
    is_ours = not (deployment.kv_dtype or deployment.speculative or deployment.usage.eager)
    decode = always("attncore") if is_ours else flash.decode
    return Setting(
        "ATTNCORE", "--attention-backend ATTNCORE", flash.prefill, decode, refusal=refusal
    )


def _mla_settings(deployment: Deployment, arch: int) -> list[Setting]:
    """The backend decides the decodes. Whichever it is, FlashAttention runs the prefills."""

    def setting(name: str, decode: str | None, *rules: tuple[object, str]) -> Setting:
        return Setting(
            name,
            f"--attention-backend {name}",
            always("flash4" if arch == 10 else "vllm-flash"),
            always(decode),
            splits_mixed_steps=True,
            refusal=first_refusal(*rules),
        )

    on_hopper, pages = (arch != 9, "it runs on Hopper only"), _page_rule(deployment)
    no_fp8 = (deployment.kv_dtype, "it has no FP8")
    large_pages = (deployment.page_size % 64, "it needs pages of 64")
    settings = [
        setting("FLASH_ATTN_MLA", "vllm-flash", on_hopper, pages, no_fp8),
        setting("FLASHMLA", "flashmla", on_hopper, large_pages),
        setting("TRITON_MLA", "vllm-triton", pages),
    ]
    if arch == 10:
        return [setting("FLASHINFER_MLA", None), setting("CUTLASS_MLA", None), *settings]
    return settings
