"""transformers: `AttentionInterface`, and what its models declare that they support."""

from collections.abc import Iterator, Mapping

from attncore.advice.engines.engine import Engine, first_refusal, listing, with_default
from attncore.advice.scenario import Plan, Scenario, Setting, always
from attncore.backends.capabilities import CPU
from attncore.caveat import Caveat, detail
from attncore.models.model import Model
from attncore.traffic.steps import by_tokens, equal_steps
from attncore.traffic.usage import Deployment

# By `model_type`. tests/advice/test_real_transformers.py runs the family of each preset.
_WITHOUT_FLEX = (
    *("bamba", "falcon", "falcon_h1", "gpt2", "gpt_bigcode", "mimo_v2_flash", "qwen2_vl"),
    *("qwen2_5_vl", "qwen3_5", "qwen3_5_moe", "qwen3_next"),
)
_TRAINS_WITH_DROPOUT = (
    *("bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta"),
    *("gpt2", "gpt_bigcode"),
)
# Given attention dropout, the first raises an error, and the others silently leave it out.
_WITHOUT_DROPOUT = ("flex_attention", "flash_attention_3", "flash_attention_4")


class Transformers(Engine):
    name = "transformers"
    title = "transformers"
    version = "5.27.1"
    stand_ins: Mapping[str, str] = {
        "vllm-flash": "flash-attn 3, or the Hub's build of it",
        "naive": "a model's own eager code",
    }

    def runs(self, model: Model) -> bool:
        return not model.diffusion

    def plan(self, deployment: Deployment) -> Plan:
        model, clock = deployment.model, deployment.usage.clock
        steps = equal_steps(deployment, paged=False)
        forward = "prefill" if model.causal else "inference"
        scenarios = [
            Scenario("training", by_tokens(steps, "training"), clock, lengths="varying"),
            Scenario(forward, by_tokens(steps, "prefill"), clock, lengths="varying"),
            # Generation launches small kernels one by one, so the host's time is what counts.
            Scenario("generation", by_tokens(steps, "decode"), "call", lengths="growing"),
        ]
        return Plan(scenarios, listing(steps))

    def settings(self, deployment: Deployment, scenario: Scenario, arch: int) -> list[Setting]:
        model = deployment.model
        sinks, softcap = model.has_sinks, any(layer.softcap for layer in model.layers)
        has_dropout = scenario.purpose == "training" and model.family in _TRAINS_WITH_DROPOUT

        def setting(name: str, backend: str | None, *rules: tuple[object, str]) -> Setting:
            value = f'"{name}"'
            if model.image_masks and "flash" in name:  # the whole model refuses it at load
                value = f'{{"text_config": {value}}}'
            if "flash" in name and any(layer.head_dim_v for layer in model.layers):
                backend = None  # it pads V to Q's head size, which is not the case that we time
            if has_dropout and name in _WITHOUT_DROPOUT:
                reason = "it has no attention dropout, which this family trains with by default"
                rules += ((True, reason),)
            flags, route = f"attn_implementation={value}", always(backend)
            return Setting(name, flags, route, route, refusal=first_refusal(*rules))

        flash = (
            (arch == CPU, "it needs an NVIDIA GPU"),
            (arch < 8, "it needs compute capability 8.0"),
            (model.has_chunks, "it has no chunked attention"),
        )
        no_sinks = (sinks, "it has no sinks")
        if sinks:
            on_hopper = (arch != 9, "it runs on Hopper only")
            flash3 = setting("kernels-community/vllm-flash-attn3", "vllm-flash", *flash, on_hopper)
        else:  # only on Hopper is vLLM's build FlashAttention 3
            flash3 = setting("flash_attention_3", "vllm-flash" if arch == 9 else None, *flash)
        settings = [
            setting("sdpa", "sdpa", no_sinks, (softcap, "it has no softcap")),
            setting("flash_attention_2", "flash2", *flash, no_sinks),
            flash3,
            setting(
                "flash_attention_4", "flash4", *flash, (arch < 9, "it needs compute capability 9.0")
            ),
            setting(
                "flex_attention",
                "flex",
                (model.family in _WITHOUT_FLEX, "this model does not support it"),
                (sinks and arch == CPU, "it has no sinks on a CPU"),
            ),
            setting("eager", "naive"),
        ]
        return with_default(settings, "eager" if sinks or softcap else "sdpa")

    def caveats(self, deployment: Deployment) -> Iterator[Caveat]:
        model = deployment.model
        yield detail("unpadding_not_timed" if model.padded else "padding_not_timed")
        has_groups = any(queries > keys for queries, keys in (each.heads for each in model.layers))
        if has_groups and (model.padded or model.has_window):
            yield detail("repeated_kv_heads")
