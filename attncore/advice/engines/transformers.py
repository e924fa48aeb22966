"""transformers: `AttentionInterface`, and what its models declare that they support."""

from collections.abc import Collection

from attncore.advice.engines.engine import (
    Engine,
    Route,
    Setting,
    always,
    default_first,
    first_refusal,
)
from attncore.backends.capabilities import CPU
from attncore.cases.case import Case


def _settings(cases: Collection[Case], generation: int, chunked: bool) -> list[Setting]:
    sinks, softcap = any(case.sinks for case in cases), any(case.softcap for case in cases)

    def setting(name: str, route: Route, *rules: tuple[object, str]) -> Setting:
        text = f'attn_implementation="{name}"'
        return Setting(name, text, route, route, refusal=first_refusal(*rules))

    flash_rules = (
        (generation == CPU, "it needs an NVIDIA GPU"),
        (generation < 8, "it needs compute capability 8.0"),
        (chunked, "it has no chunked attention"),
    )
    on_hopper = generation == 9  # elsewhere, vLLM's build is not FlashAttention 3
    if sinks:
        flash3 = setting(
            "kernels-community/vllm-flash-attn3",
            always("vllm-flash"),
            *flash_rules,
            (not on_hopper, "it runs on Hopper only"),
        )
    else:
        route = always("flash3", "vllm-flash") if on_hopper else always("flash3")
        flash3 = setting("flash_attention_3", route, *flash_rules)
    settings = [
        setting("sdpa", always("sdpa"), (sinks, "it has no sinks"), (softcap, "it has no softcap")),
        setting("flash_attention_2", always("flash2"), *flash_rules, (sinks, "it has no sinks")),
        flash3,
        setting(
            "flash_attention_4",
            always("flash4"),
            *flash_rules,
            (generation < 9, "it needs compute capability 9.0"),
        ),
        setting("flex_attention", always("flex")),
        setting("eager", always("naive")),
    ]
    return default_first(settings, "eager" if sinks or softcap else "sdpa")


def _remarks(cases: Collection[Case]) -> list[str]:
    said = []
    if any(case.padded for case in cases):
        said.append(
            "Its flash settings also unpad a padded batch in every layer, which is not timed."
        )
    if any((case.padded or case.window) and case.group > 1 for case in cases):
        said.append(
            "Under a mask, its sdpa setting repeats the KV heads first, and PyTorch may then "
            "choose another kernel than the one timed."
        )
    return said


TRANSFORMERS = Engine(
    "transformers",
    "transformers",
    "5.27.1",
    _settings,
    stand_ins={
        "vllm-flash": "vLLM's build of FlashAttention 3 stands in for flash-attn 3 or the Hub's.",
        "naive": "The naive backend stands in for a model's own eager code.",
    },
    remarks=_remarks,
)
