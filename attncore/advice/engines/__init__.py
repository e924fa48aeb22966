"""The engines that advice can be given for, one in each file. A model's first is its usual one."""

from attncore.advice.engines import diffusers, pytorch, sglang, transformers, vllm

ENGINES = {
    engine.name: engine
    for engine in (
        vllm.VLLM(),
        sglang.SGLang(),
        transformers.Transformers(),
        diffusers.Diffusers(),
        pytorch.PyTorch(),
    )
}
