"""Attention kernels in Triton, for inference. They need torch and Triton, and nothing else of
attncore. docs/kernels.md has their measured speed."""

from attncore.kernels.decode import paged_decode
from attncore.kernels.sliding_tile import sliding_tile_attention

__all__ = ["paged_decode", "sliding_tile_attention"]
