"""Sliding tile attention in diffusers' Wan and HunyuanVideo."""

from collections.abc import Sequence
from typing import Any

from diffusers.models.transformers import transformer_hunyuan_video as hunyuan
from diffusers.models.transformers import transformer_wan as wan
from torch import Tensor

from attncore.integrations.diffusers_processors import (
    HunyuanTileProcessor,
    TileProcessor,
    Tiles,
    WanTileProcessor,
)
from attncore.kernels.arguments import HEAD_DIMS, require
from attncore.kernels.tile_table import head_windows, triple

__all__ = ["use_sliding_tiles"]

# For each transformer: its own processor of self-attention, and ours.
_PROCESSORS: dict[type, tuple[type, type[TileProcessor]]] = {
    wan.WanTransformer3DModel: (wan.WanAttnProcessor, WanTileProcessor),
    hunyuan.HunyuanVideoTransformer3DModel: (
        hunyuan.HunyuanVideoAttnProcessor2_0,
        HunyuanTileProcessor,
    ),
}


def use_sliding_tiles(
    pipe: Any,
    *,
    window: Sequence[int] | Sequence[Sequence[int]] | None,
    tile: Sequence[int] = (6, 8, 8),
) -> None:
    """Makes each tile of the video see only a box of tiles around it. This changes the picture.

    `pipe` is a Wan or HunyuanVideo pipeline, or its transformer. `window` is (t, h, w) in tiles,
    or one such for each head, and `tile` is (t, h, w) in tokens, as in `sliding_tile_attention`.
    A later call replaces both, and `window=None` gives the model its own attention back.
    """
    models = _transformers(pipe)
    if window is None:
        for model in models:
            _restore(model)
        return

    # Everything is checked first, so that an error leaves the pipeline as it was.
    tile = triple("tile", tile)
    windows = [head_windows(window, model.config.num_attention_heads) for model in models]
    for model in models:
        _check(model)
    for model, model_windows in zip(models, windows, strict=True):
        _restore(model)
        _install(model, Tiles(tile, model_windows))


def _transformers(pipe: Any) -> list[Any]:
    parts = [getattr(pipe, name, None) for name in ("transformer", "transformer_2")]
    found = [part for part in parts if part is not None] or [pipe]
    models = [getattr(each, "_orig_mod", each) for each in found]  # inside torch.compile's wrapper
    supported = " and ".join(each.__name__ for each in _PROCESSORS)
    for model in models:
        name = type(model).__name__
        require(type(model) in _PROCESSORS, f"sliding tiles are for {supported}, not {name}")
    return models


def _self_attention(model: Any) -> list[Any]:
    if isinstance(model, wan.WanTransformer3DModel):
        return [block.attn1 for block in model.blocks]
    return [block.attn for block in (*model.transformer_blocks, *model.single_transformer_blocks)]


def _check(model: Any) -> None:
    head_dim = model.config.attention_head_dim
    require(head_dim in HEAD_DIMS, f"the head size must be 64, 128 or 256, not {head_dim}")
    _refuse_parallelism(model)
    for attention in _self_attention(model):
        processor = type(attention.processor)
        require(
            processor in _PROCESSORS[type(model)],
            f"sliding tiles would replace this model's {processor.__name__}, and lose what it does",
        )


def _refuse_parallelism(model: Any) -> None:
    require(
        model._parallel_config is None,
        "sliding tiles need the whole video on one GPU, so they do not work with context "
        "parallelism",
    )


def _install(model: Any, tiles: Tiles) -> None:
    config = model.config
    if isinstance(model, wan.WanTransformer3DModel):
        patch = tuple(config.patch_size)
    else:
        patch = (config.patch_size_t, config.patch_size, config.patch_size)
    tiles.hook = model.rope.register_forward_pre_hook(_CanvasHook(model, tiles, patch))
    _, processor = _PROCESSORS[type(model)]
    for attention in _self_attention(model):
        attention.set_processor(processor(tiles, attention.processor))


def _restore(model: Any) -> None:
    for attention in _self_attention(model):
        if isinstance(attention.processor, TileProcessor):
            attention.processor.tiles.hook.remove()
            attention.set_processor(attention.processor.original)


class _CanvasHook:
    """Processors see only a row of tokens. The rotary embedding sees the latents, before them."""

    def __init__(self, model: Any, tiles: Tiles, patch: Sequence[int]) -> None:
        self.model, self.tiles, self.patch = model, tiles, patch

    def __call__(self, rope: Any, arguments: tuple[Tensor]) -> None:
        _refuse_parallelism(self.model)  # it can be enabled at any time
        (latents,) = arguments
        canvas = [size // step for size, step in zip(latents.shape[2:], self.patch, strict=True)]
        self.tiles.set_canvas(canvas, latents.device)
