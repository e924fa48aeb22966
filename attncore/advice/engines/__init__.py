"""The engines that advice can be given for, one in each file."""

from attncore.advice.engines.diffusers import DIFFUSERS
from attncore.advice.engines.sglang import SGLANG
from attncore.advice.engines.transformers import TRANSFORMERS
from attncore.advice.engines.vllm import VLLM

ENGINES = {engine.name: engine for engine in (VLLM, SGLANG, TRANSFORMERS, DIFFUSERS)}
