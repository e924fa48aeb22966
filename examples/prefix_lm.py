"""Prefix-LM: every query sees the prompt, and after the prompt attention is causal.

attncore run masks --mask examples/prefix_lm.py:mask_mod
"""

from torch import Tensor

PROMPT_TOKENS = 200


def mask_mod(request: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return (key < PROMPT_TOKENS) | (key <= query)
