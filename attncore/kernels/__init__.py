"""Attention kernels in Triton, for inference. They need torch, Triton and NumPy, and nothing else
of attncore. docs/kernels.md has their measured speed."""

from attncore.kernels.paged.functions import paged_attention, paged_decode, paged_mla
from attncore.kernels.sliding_tile import sliding_tile_attention
from attncore.kernels.tile_layout import tile_order

__all__ = ["paged_attention", "paged_decode", "paged_mla", "sliding_tile_attention", "tile_order"]
