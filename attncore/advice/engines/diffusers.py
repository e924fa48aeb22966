"""diffusers: the backends of `models/attention_dispatch.py`."""

from collections.abc import Collection

from attncore.advice.engines.engine import Engine, Setting, always, first_refusal
from attncore.backends.capabilities import CPU
from attncore.cases.case import Case


def _settings(cases: Collection[Case], generation: int, chunked: bool) -> list[Setting]:
    def setting(name: str, backends: tuple[str, ...], *rules: tuple[object, str]) -> Setting:
        text, route = f'pipe.transformer.set_attention_backend("{name}")', always(*backends)
        return Setting(name, text, route, route, refusal=first_refusal(*rules))

    on_gpu = (generation == CPU, "it needs an NVIDIA GPU")
    # HunyuanVideo, whose case has text slots, always passes a mask for its prompt's padding.
    masked = any(case.ragged or case.window or case.text_slots for case in cases)
    no_mask = (masked, "it takes no mask, and this model passes one")
    # Only on Hopper is vLLM's build FlashAttention 3.
    flash3 = ("flash3", "vllm-flash") if generation == 9 else ("flash3",)
    return [
        setting("native", ("sdpa",)),
        setting("_native_cudnn", ("sdpa-cudnn",), on_gpu),
        setting("_native_flash", ("sdpa-flash",), no_mask),
        setting("_native_efficient", ("sdpa-efficient",), on_gpu),
        setting("flash", ("flash2",), on_gpu, no_mask),
        setting("_flash_3_hub", flash3, on_gpu, no_mask),
        setting("flash_4_hub", ("flash4",), on_gpu, no_mask),
        setting("sage", ("sage",), on_gpu, no_mask),
    ]


def _remarks(cases: Collection[Case]) -> list[str]:
    said = [
        "The flash backends refuse a model that masks its prompt, and those that end in _hub need "
        "the kernels package. Where a pipeline has a transformer_2, as Wan 2.2's, set that too."
    ]
    if any(case.text_slots for case in cases):
        said.append("These times are without the prompt's mask, which may change PyTorch's kernel.")
    return said


DIFFUSERS = Engine(
    "diffusers",
    "diffusers",
    "0.43.0",
    _settings,
    stand_ins={
        "vllm-flash": "vLLM's build of FlashAttention 3 stands in for the Hub's.",
        "flash3": "flash-attn 3 stands in for the Hub's build of it.",
        "flash4": "flash-attn 4 stands in for the Hub's build of it.",
        "sdpa-cudnn": "_native_cudnn also copies Q, K and V on every call, which is not timed.",
    },
    remarks=_remarks,
)
