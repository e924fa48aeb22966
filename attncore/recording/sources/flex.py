"""PyTorch's FlexAttention, called as it is or as `torch.compile(flex_attention)`."""

from functools import partial, wraps
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from attncore.recording.masks import read_block_mask, unmasked
from attncore.recording.patterns import BIAS
from attncore.recording.reading import Reading, describe
from attncore.recording.recorder import Recorder

MODULE = "torch.nn.attention.flex_attention"
NAME = "flex"


def intercept(recorder: Recorder, module: ModuleType) -> None:
    original, original_compile, read = (
        module.flex_attention,
        torch.compile,
        partial(_read, recorder),
    )
    recorded = recorder.wrap(NAME, original, read)

    @wraps(original_compile)
    def compile_unrecorded(model: Any = None, **options: Any) -> Any:
        """The recorder goes around the compiled function, since it sees nothing inside one."""
        if model is recorded:
            return recorder.wrap(NAME, original_compile(original, **options), read)
        return original_compile(model, **options)

    recorder.patches.enter_context(patch.object(module, "flex_attention", recorded))
    recorder.patches.enter_context(patch.object(torch, "compile", compile_unrecorded))


def _read(
    recorder: Recorder,
    /,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Any = None,
    block_mask: Any = None,
    scale: float | None = None,
    *_: object,
    **__: object,
) -> Reading:
    sizes = (query.shape[0], query.shape[2], key.shape[2])
    if block_mask is None:
        pattern = unmasked(sizes, top_left_causal=False)
    else:
        pattern = recorder.read_once(
            block_mask.kv_indices, lambda: read_block_mask(block_mask, sizes), key=sizes
        )
    if score_mod is not None:
        pattern = pattern.remarking(BIAS)
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    return describe(q, k, v, pattern, scale=scale)
