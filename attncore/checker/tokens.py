"""Requests laid end to end. The checker holds every tensor so: [tokens, heads, dim]."""

import numpy as np
import torch
from torch import Tensor

from attncore.cases.masks.mask import Ints


def first_tokens(lengths: tuple[int, ...]) -> Ints:
    """Where each request begins, and then where the last one ends."""
    return np.cumsum([0, *lengths], dtype=np.int64)


def places(lengths: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """For each token, its request and its place in that request."""
    starts = torch.from_numpy(first_tokens(lengths)).to(device)
    request = torch.repeat_interleave(starts.diff(), output_size=sum(lengths))
    return request, torch.arange(len(request), device=device) - starts[request]
