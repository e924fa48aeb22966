"""vLLM: the order in `platforms/cuda.py`, and the limits that each backend's class declares."""

from collections.abc import Iterator
from dataclasses import replace

from attncore.advice.engines.engine import Server, first_refusal, with_default
from attncore.advice.scenario import Route, Scenario, Setting, always
from attncore.cases.case import Case
from attncore.caveat import Caveat, detail, warning
from attncore.integrations import vllm_steps
from attncore.models.model import Layer
from attncore.traffic.usage import Deployment

_FLASH_4 = "vllm-flash:version=4"
_FLASH_4_FP8_SIZES = {64, 96, 128, 192, 256}  # on Hopper


class VLLM(Server):
    name = "vllm"
    title = "vLLM"
    version = "0.36.0"

    def chunk_tokens(self, card: str, memory_bytes: int) -> int:
        gib, is_slow = memory_bytes / 2**30, "a100" in card.lower() or "gb10" in card.lower()
        return 16384 if gib >= 160 else 8192 if gib >= 70 and not is_slow else 2048

    def settings(self, deployment: Deployment, scenario: Scenario, arch: int) -> list[Setting]:
        if deployment.model.has_top_k:
            settings = _top_k_settings(deployment, arch)
        elif deployment.model.uses_mla:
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
        if any(caveat.kind == "hybrid" for caveat in deployment.model.caveats):
            yield detail("larger_pages", size=deployment.page_size)
        if deployment.model.image_masks:
            yield warning("images_off")
        if deployment.model.uses_mla and not deployment.model.has_top_k:
            yield detail("short_mla_prefills")


def _shared_flags(deployment: Deployment) -> Iterator[str]:
    if deployment.usage.page_size:
        yield f"--block-size {deployment.page_size}"
    if deployment.kv_dtype:
        yield "--kv-cache-dtype fp8"
    elif deployment.model.kv_dtype:  # or else it takes the checkpoint's FP8
        yield f"--kv-cache-dtype {'float16' if deployment.dtype == 'fp16' else 'bfloat16'}"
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
    model, sizes, fp8 = deployment.model, deployment.model.head_sizes, deployment.kv_dtype
    is_older = arch not in (9, 10)
    asked_page_size = deployment.usage.page_size or 0  # or else it takes the one that it needs
    refusal = first_refusal(
        *_rules_of_cuda_kernels(deployment, arch),
        (any(size % 8 for size in sizes), "it needs a head size that is a multiple of 8"),
        (max(sizes) > (512 if _has_flash4(arch) else 256), f"it has no head size {max(sizes)}"),
        (model.has_sinks and is_older, "it has sinks on Hopper and Blackwell only"),
        (fp8 and is_older, "it reads FP8 caches on Hopper and Blackwell only"),
        (fp8 and arch == 10 and max(sizes) > 256, "it has no FP8 for such heads on this card"),
        (
            fp8 and 512 in sizes and arch == 9 and asked_page_size % 64,
            "it needs pages of 64 for heads of 512 on an FP8 cache",
        ),
    )
    flags = "--attention-backend FLASH_ATTN"
    usual = Setting("FLASH_ATTN", flags, *_flash_routes(deployment, arch), refusal=refusal)
    if arch != 9 or max(sizes) > 256:
        return [usual]
    other = 3 if all(_runs_flash_4(deployment, each, arch) for each in model.layers) else 4
    flags += f" --attention-config.flash_attn_version={other}"
    routes = _flash_routes(deployment, arch, version=other)
    is_unfit = other == 4 and fp8 and sizes - _FLASH_4_FP8_SIZES
    refusal = refusal or first_refusal((is_unfit, "it has no FP8 kernel for this head size"))
    return [usual, Setting(f"FLASH_ATTN, version {other}", flags, *routes, refusal=refusal)]


def _runs_flash_4(deployment: Deployment, layer: Layer | Case, arch: int) -> bool:
    """`get_flash_attn_version`, and Gemma 4's own wish for one version in all layers."""
    if arch == 10:
        return layer.head_dim <= 128 or layer.head_dim == 256
    suits_fp8 = layer.head_dim in _FLASH_4_FP8_SIZES and not (layer.softcap or layer.head_dim_v)
    return arch == 9 and bool(
        layer.head_dim > 256
        or deployment.model.family.startswith("gemma4")
        or (layer.sinks and layer.head_dim_v)
        or (deployment.kv_dtype and suits_fp8)
    )


def _flash_routes(
    deployment: Deployment, arch: int, version: int | None = None
) -> tuple[Route, Route]:
    def route(case: Case, older: str = "vllm-flash") -> str:
        is_4 = version == 4 if version else _runs_flash_4(deployment, case, arch)
        return _FLASH_4 if is_4 else older

    # Layers with different windows share no schedule, so every call of version 3 makes its own.
    # Those few microseconds count in a decode.
    if arch == 9 and len({layer.window for layer in deployment.model.layers}) > 1:
        return route, lambda case: route(case, "vllm-flash:schedule=false")
    return route, route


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
    if deployment.kv_dtype and arch in (9, 10):  # it rounds Q to FP8, which takes another kernel
        route = always("flashinfer:backend=fa3" if arch == 9 else None)
        native = replace(native, prefill=route, decode=route)
    if not has_trtllm:
        return [native]

    def xqa(case: Case) -> str | None:
        return "flashinfer:backend=xqa" if case.head_dim <= 256 else native.decode(case)

    # It prefers TensorRT-LLM's kernels: XQA for decode, or on 10.x trtllm-gen for everything.
    if arch == 10:
        preferred = replace(native, prefill=always(None), decode=always(None))
    else:
        preferred = replace(native, decode=xqa)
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
    """`integrations/vllm_backend.py`: FLASH_ATTN, with our kernels on the steps where they win."""
    other_sizes = deployment.model.head_sizes - set(vllm_steps.HEAD_SIZES)
    refusal = flash.refusal or first_refusal(
        (arch != 9, "it runs on Hopper only"),
        (other_sizes, "it has head sizes 64, 128 and 256 only"),
    )

    def prefill(case: Case) -> str | None:
        lengths = (case.query_lengths, case.key_lengths)
        is_ours = vllm_steps.takes_mixed_step(*lengths, case.head_dim, bool(case.kv_dtype))
        return "attncore" if is_ours else flash.prefill(case)

    decode = flash.decode if deployment.usage.eager else always("attncore")

    def beside_a_prefill(case: Case) -> str | None:
        short = vllm_steps.LEAST_PREFILL_QUERIES
        lengths = ((*case.query_lengths, short), (*case.key_lengths, short))
        is_ours = vllm_steps.takes_mixed_step(*lengths, case.head_dim, bool(case.kv_dtype))
        return decode(case) if is_ours else flash.decode(case)

    return Setting(
        "ATTNCORE",
        "--attention-backend ATTNCORE",
        prefill,
        decode,
        beside_a_prefill,
        refusal=refusal,
        harm="it runs our decode kernel only in CUDA graphs" if deployment.usage.eager else None,
        built_on=flash,
    )


def _mla_settings(deployment: Deployment, arch: int) -> list[Setting]:
    """The backend decides the decodes. Whichever it is, FlashAttention runs the prefills."""

    def setting(name: str, decode: str | None, *rules: tuple[object, str]) -> Setting:
        return Setting(
            name,
            f"--attention-backend {name}",
            always(_FLASH_4 if arch == 10 else "vllm-flash"),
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
        size = deployment.usage.page_size or 0  # or else it takes the one that it needs
        return [
            setting("FLASHINFER_MLA", None, (size % 32, "it needs pages of 32")),
            setting("CUTLASS_MLA", None, (size % 128, "it needs pages of 128")),
            *settings,
        ]
    return settings


def _top_k_settings(deployment: Deployment, arch: int) -> list[Setting]:
    """One call takes a whole step. FlashAttention runs a prefill that is too short to be sparse."""
    fp8, page_size = deployment.kv_dtype, deployment.page_size

    def setting(name: str, backend: str | None, *rules: tuple[object, str]) -> Setting:
        def route(case: Case) -> str | None:
            # An FP8 cache has a layout of FlashMLA's own, which no case has.
            return None if fp8 or arch != 9 else backend if case.top_k else "vllm-flash"

        refusal = first_refusal(*rules)
        flags = f"--attention-backend {name}"
        is_unsaid = not (fp8 or deployment.model.kv_dtype)
        if arch == 10 and is_unsaid and deployment.model.family == "glm_moe_dsa":
            flags += " --kv-cache-dtype bfloat16"  # there it would choose an FP8 cache by itself
        return Setting(name, flags, route, route, refusal=refusal)

    pages = (page_size % 64, "it needs pages that are a multiple of 64")
    bf16, no_fp8 = (deployment.dtype != "bf16", "it takes bf16 only"), (fp8, "it has no FP8")
    on_hopper = (arch != 9, "it runs on Hopper only")
    on_newer = (arch not in (9, 10), "it runs on Hopper and Blackwell only")
    flashmla = setting("FLASHMLA_SPARSE", "flashmla:server=vllm", on_newer, bf16, pages)
    if arch == 12:
        return [setting("FLASHINFER_MLA_SPARSE_SM120", None, bf16, pages)]
    if arch != 10:
        return [
            setting("FLASH_ATTN_MLA_SPARSE", "vllm-flash", on_hopper, no_fp8, pages),
            flashmla,
            setting("FLASHINFER_MLA_SPARSE_SM90", None, on_hopper, bf16, pages),
        ]
    flash4 = setting("FLASH_ATTN_MLA_SPARSE_FA4", None, bf16, no_fp8, pages)
    flashinfer = setting("FLASHINFER_MLA_SPARSE", None, (page_size % 32, "it needs pages of 32"))
    heads = deployment.model.layers[0].heads_per_gpu(deployment.tensor_parallel)[0]
    return [flash4, flashinfer, flashmla] if fp8 or heads <= 16 else [flashmla, flashinfer, flash4]
