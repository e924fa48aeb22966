"""diffusers: the backends of `models/attention_dispatch.py`, and the models that go through it."""

from collections.abc import Iterator, Mapping

from attncore.advice.engines.engine import Engine, first_refusal, listing, with_default
from attncore.advice.scenario import Plan, Scenario, Setting, always
from attncore.backends.capabilities import CPU
from attncore.caveat import Caveat, blocking, warning
from attncore.models.model import Model
from attncore.traffic.steps import by_tokens, equal_steps
from attncore.traffic.usage import Deployment

# The starts of known classes' names. tests/advice/test_real_diffusers.py runs each class.
_IGNORES_THE_BACKEND = (
    *("allegro", "auraflow", "cogvideox", "cogview4", "dit", "hidream", "lumina2", "mochi"),
    *("pixart", "sd3"),
)
# Under guidance, Z-Image puts the negative prompt into the same batch, even for one image.
_MASKS_ITS_PROMPT = ("chroma", "hunyuanimage", "hunyuanvideo", "ltx", "zimage")
_MASKS_A_BATCH = ("qwenimage",)  # whose prompts have different lengths


class Diffusers(Engine):
    name = "diffusers"
    title = "diffusers"
    version = "0.44.0"
    stand_ins: Mapping[str, str] = {
        "vllm-flash": "the Hub's build of FlashAttention 3",
        "flash4": "the Hub's build of flash-attn 4",
        "sdpa-cudnn": "_native_cudnn, which also copies Q, K and V on every call",
        "sage": "the SageAttention that diffusers needs, which is 2.1.1 or later",
    }

    def runs(self, model: Model) -> bool:
        return model.diffusion

    def plan(self, deployment: Deployment) -> Plan:
        usage = deployment.usage
        steps = equal_steps(deployment.using(stages=usage.stages or ("prefill",)))
        scenarios = [
            Scenario("denoising", by_tokens(steps, "prefill"), usage.clock),
            Scenario("training", by_tokens(steps, "training"), usage.clock),
        ]
        return Plan(scenarios, listing(steps))

    def settings(self, deployment: Deployment, scenario: Scenario, arch: int) -> list[Setting]:
        model = deployment.model

        def setting(name: str, backend: str | None, *rules: tuple[object, str]) -> Setting:
            route = always(backend)
            return Setting(name, _code(name, model), route, route, refusal=first_refusal(*rules))

        on_gpu = (arch == CPU, "it needs an NVIDIA GPU")
        no_mask = (model.padded or model.has_window, "it takes no mask, and this model passes one")
        settings = [
            setting("native", "sdpa"),
            setting("_native_cudnn", "sdpa-cudnn", on_gpu),
            setting("_native_flash", "sdpa-flash", no_mask),
            setting("_native_efficient", "sdpa-efficient", on_gpu),
            setting("flash", "flash2", on_gpu, no_mask),
            # Only on Hopper is vLLM's build FlashAttention 3.
            setting("_flash_3_hub", "vllm-flash" if arch == 9 else None, on_gpu, no_mask),
            setting("flash_4_hub", "flash4", on_gpu, no_mask),
            setting("sage", "sage", on_gpu, no_mask),
        ]
        return with_default(settings, "native")

    def caveats(self, deployment: Deployment) -> Iterator[Caveat]:
        model = deployment.model
        is_batch = max(deployment.usage.batches, default=1) > 1
        if not model.diffusion:  # a captured program, whose model's class is not known
            yield warning("backend_may_be_ignored")
        elif model.family.startswith(_IGNORES_THE_BACKEND):
            yield blocking("backend_is_ignored")
        elif model.family.startswith(_MASKS_ITS_PROMPT + (_MASKS_A_BATCH if is_batch else ())):
            yield blocking("prompt_mask")


def _code(backend: str, model: Model) -> str:
    if model.family.startswith("cosmos"):  # its processors ignore `set_attention_backend`
        return f'with diffusers.attention_backend("{backend}"):\n    output = pipe(prompt=prompt)'
    if model.diffusion and not model.family.startswith("wan"):
        return f'pipe.transformer.set_attention_backend("{backend}")'
    # Wan 2.2's pipeline has a second transformer, which its config does not show.
    return (
        'for model in filter(None, (pipe.transformer, getattr(pipe, "transformer_2", None))):\n'
        f'    model.set_attention_backend("{backend}")'
    )
