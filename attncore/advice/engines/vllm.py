"""vLLM: the order in `platforms/cuda.py`, and the limits that each backend's class declares."""

from collections.abc import Collection
from dataclasses import replace

from attncore.advice.engines.engine import Engine, Setting, always, default_first, first_refusal
from attncore.cases.case import Case

_DEFAULT_BLOCK_SIZE = 16
_NO_XQA = "--attention-config.use_trtllm_attention=false"
# Without this, its FlashInfer backend rounds Q to FP8 too, and runs other kernels than ours.
_EXACT_QUERIES = "--attention-config.disable_flashinfer_q_quantization=true"


def _settings(cases: Collection[Case], generation: int, chunked: bool) -> list[Setting]:
    paged = [case for case in cases if case.kind.paged]
    fp8 = any(case.kv_dtype for case in paged)
    page_size = paged[0].page_size if paged else _DEFAULT_BLOCK_SIZE
    if all(case.mla for case in paged):  # MLA's prefill has no pages
        settings = _mla_settings(generation, page_size if paged else 64, fp8)
    else:
        settings = _usual_settings(paged, generation, page_size, fp8)
    cache = [f"--block-size {page_size}"] if page_size != _DEFAULT_BLOCK_SIZE else []
    cache += ["--kv-cache-dtype fp8"] if fp8 else []
    settings = [replace(each, text=" ".join([each.text, *cache])) for each in settings]
    # It takes the first backend that accepts the model.
    default = next((each for each in settings if not each.refusal), settings[0])
    return default_first(settings, default.name)


def _usual_settings(
    cases: Collection[Case], generation: int, page_size: int, fp8: bool
) -> list[Setting]:
    sizes, sinks = {case.head_dim for case in cases}, any(case.sinks for case in cases)
    old_gpu = (generation < 8, "it needs compute capability 8.0")
    fp32 = (any(case.dtype == "fp32" for case in cases), "it takes fp16 and bf16 only")
    odd_pages = (page_size % 16, "it needs pages that are a multiple of 16")

    has_flash4 = generation in (9, 10, 11)
    flash_refusal = first_refusal(
        old_gpu,
        fp32,
        odd_pages,
        (any(size % 8 for size in sizes), "it needs a head size that is a multiple of 8"),
        (max(sizes) > (512 if has_flash4 else 256), f"it has no head size {max(sizes)}"),
        (sinks and generation not in (9, 10), "it has sinks on Hopper and Blackwell only"),
        (fp8 and generation not in (9, 10), "it reads FP8 caches on Hopper and Blackwell only"),
    )
    # Heads above 256 move a model to FlashAttention 4.
    own_flash = always("flash4" if max(sizes) > 256 else "vllm-flash")
    flash = Setting(
        "FLASH_ATTN", "--attention-backend FLASH_ATTN", own_flash, own_flash, refusal=flash_refusal
    )
    settings = [flash]
    if generation == 9 and max(sizes) <= 256 and not fp8:
        name, text = (
            "FLASH_ATTN, version 4",
            f"{flash.text} --attention-config.flash_attn_version=4",
        )
        flash4 = always("flash4")
        settings.append(Setting(name, text, flash4, flash4, refusal=flash_refusal))

    refusal = first_refusal(
        old_gpu,
        fp32,
        (sizes - {64, 128, 256, 512}, "it has head sizes 64, 128, 256 and 512 only"),
        (page_size % 16, "it needs pages that are a multiple of 16"),
        (sinks and generation not in (9, 10, 12), "it has no sinks on this card"),
    )
    text = "--attention-backend FLASHINFER" + (f" {_EXACT_QUERIES}" if fp8 else "")
    native = Setting("FLASHINFER", text, always("flashinfer"), _flashinfer_decode, True, refusal)
    if generation in (9, 10, 12):
        # It prefers TensorRT-LLM's kernels: XQA for decode, or on 10.x trtllm-gen for everything.
        if generation == 10:
            preferred = replace(native, prefill=always(), decode=always())
        else:
            preferred = replace(native, decode=always("flashinfer:backend=xqa"))
        refusal = refusal or ("its sinks need TensorRT-LLM's kernels" if sinks else None)
        name, text = "FLASHINFER, without TensorRT-LLM", f"{text} {_NO_XQA}"
        infer = [preferred, replace(native, name=name, text=text, refusal=refusal)]
    else:
        infer = [native]
    settings = infer + settings if generation == 10 else settings + infer

    refusal = first_refusal(odd_pages, (min(sizes) < 32, "it has head sizes from 32"))
    triton = always("vllm-triton")
    text = "--attention-backend TRITON_ATTN"
    return [*settings, Setting("TRITON_ATTN", text, triton, triton, refusal=refusal)]


def _flashinfer_decode(case: Case) -> tuple[str, ...]:
    """vLLM always decodes on tensor cores, which our backend does from groups of four."""
    on_cuda_cores = case.group < 4 and case.seq_len == 1 and not case.kv_dtype
    return ("flashinfer:tensor_cores=true" if on_cuda_cores else "flashinfer",)


def _mla_settings(generation: int, page_size: int, fp8: bool) -> list[Setting]:
    """The backend decides the decodes. Whichever it is, FlashAttention runs the prefills."""

    def setting(name: str, backends: tuple[str, ...], *rules: tuple[object, str]) -> Setting:
        prefill = always("flash4" if generation == 10 else "vllm-flash")
        text = f"--attention-backend {name}"
        return Setting(name, text, prefill, always(*backends), True, first_refusal(*rules))

    on_hopper = (generation != 9, "it runs on Hopper only")
    odd_pages = (page_size % 16, "it needs pages that are a multiple of 16")
    settings = [
        setting("FLASH_ATTN_MLA", ("vllm-flash",), on_hopper, odd_pages, (fp8, "it has no FP8")),
        setting("FLASHMLA", ("flashmla",), on_hopper, (page_size % 64, "it needs pages of 64")),
        setting("TRITON_MLA", ("vllm-triton",), odd_pages),
    ]
    if generation == 10:
        return [setting("FLASHINFER_MLA", ()), setting("CUTLASS_MLA", ()), *settings]
    return settings


VLLM = Engine(
    "vllm",
    "vLLM",
    "0.35.0",
    _settings,
    serves=True,
    stand_ins={"flash4": "flash-attn 4 stands in for vLLM's own copy of it."},
    on_image_masks="start vLLM with --language-model-only, since with images it has another "
    "default and may refuse these settings",
)
