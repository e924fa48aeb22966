"""ALiBi: each head lowers a score in proportion to the distance of its key.

attncore run masks --score-mod examples/alibi.py:score_mod
"""

import torch
from torch import Tensor

HEADS = 32  # the slopes fall from about 1 to 1/256 over so many heads


def score_mod(score: Tensor, request: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    slope = torch.exp2((head + 1) * (-8 / HEADS))
    return score - slope * (query - key).abs()
