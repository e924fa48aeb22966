"""diffusers' attention processors for sliding tiles, and the operator that they call.

A processor puts its tokens into tile order, and its output back. The rest of the model stays in
row-major order, on which Wan's timestep for each token, HunyuanVideo's conditioning on its first
frame and diffusers' caches all rely.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from attncore.kernels import sliding_tile_attention, tile_order
from attncore.kernels.arguments import refuse_gradients

Rotary = tuple[Tensor, Tensor]  # cosines and sines, each repeated for a pair of channels


# An operator, so that torch.compile does not trace the kernel's planning. A CUDA graph cannot hold
# it, since it reads the prompts' lengths on the host.
@torch.library.custom_op(
    "attncore::sliding_tiles", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def _sliding_tiles(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    canvas: Sequence[int],
    tile: Sequence[int],
    windows: Tensor,
    text_lens: Tensor | None,
) -> Tensor:
    def attend(samples: slice, text_len: int | None) -> Tensor:
        qkv = (q[samples], k[samples], v[samples])
        return sliding_tile_attention(
            *qkv, canvas=canvas, tile=tile, window=windows.tolist(), text_len=text_len
        )

    lengths = [None] if text_lens is None else text_lens.tolist()
    if len(set(lengths)) == 1:
        return attend(slice(None), lengths[0]).contiguous()
    return torch.cat([attend(slice(n, n + 1), length) for n, length in enumerate(lengths)])


@_sliding_tiles.register_fake
def _(q: Tensor, *others: Any) -> Tensor:
    return q.new_empty(q.shape)


class Tiles:
    """What a transformer's processors share: the windows, and the order of the current clip."""

    hook: RemovableHandle  # it calls `set_canvas` at the start of each forward pass
    order: Tensor
    places: Tensor  # each token's place in tile order, in the shape of the canvas

    def __init__(self, tile: Sequence[int], head_windows: Sequence[Sequence[int]]) -> None:
        self.tile = tile
        # A tensor, so that another window needs no new compilation.
        self.windows = torch.tensor(head_windows, device="cpu")

    def set_canvas(self, canvas: Sequence[int], device: torch.device) -> None:
        self.order = tile_order(canvas, self.tile, device=device)
        self.places = self.order.argsort().view(*canvas)

    def to_tile_order(self, video: Tensor) -> Tensor:
        return video.index_select(1, self.order.to(video.device))

    def to_row_major(self, video: Tensor) -> Tensor:
        return video.index_select(1, self.places.flatten().to(video.device))

    def angles(self, rotary: Rotary) -> list[Tensor]:
        """The cosines and sines in tile order, as [1, tokens, 1, pairs of channels]."""
        tables = (table.reshape(1, -1, 1, table.shape[-1]) for table in rotary)
        return [self.to_tile_order(table[..., ::2]) for table in tables]

    def attend(self, q: Tensor, k: Tensor, v: Tensor, text_lens: Tensor | None = None) -> Tensor:
        refuse_gradients(q, k, v)
        q, k = q.type_as(v), k.type_as(v)  # under autocast, their norms give fp32
        canvas = list(self.places.shape)
        out: Tensor = _sliding_tiles(q, k, v, canvas, self.tile, self.windows, text_lens)
        return out.flatten(2)


class TileProcessor:
    def __init__(self, tiles: Tiles, original: object) -> None:
        self.tiles, self.original = tiles, original


class WanTileProcessor(TileProcessor):
    def __call__(
        self, attn: Any, hidden_states: Tensor, text: None, mask: None, rotary_emb: Rotary
    ) -> Tensor:
        video = self.tiles.to_tile_order(hidden_states)
        if attn.fused_projections:
            q, k, v = attn.to_qkv(video).chunk(3, -1)
        else:
            q, k, v = attn.to_q(video), attn.to_k(video), attn.to_v(video)
        q, k, v = (x.unflatten(2, (attn.heads, -1)) for x in (attn.norm_q(q), attn.norm_k(k), v))
        angles = self.tiles.angles(rotary_emb)
        out = self.tiles.attend(_rotate(q, *angles), _rotate(k, *angles), v)
        return _project_out(attn, self.tiles.to_row_major(out))


class HunyuanTileProcessor(TileProcessor):
    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        attention_mask: Tensor,
        image_rotary_emb: Rotary,
    ) -> tuple[Tensor, Tensor]:
        def project(x: Tensor, *layers: Any) -> tuple[Tensor, Tensor, Tensor]:
            *projections, norm_q, norm_k = layers
            q, k, v = (layer(x).unflatten(2, (attn.heads, -1)) for layer in projections)
            return norm_q(q) if norm_q else q, norm_k(k) if norm_k else k, v

        video_layers = text_layers = (attn.to_q, attn.to_k, attn.to_v, attn.norm_q, attn.norm_k)
        two_streams = attn.add_q_proj is not None  # the text has weights of its own
        if two_streams:
            projections = (attn.add_q_proj, attn.add_k_proj, attn.add_v_proj)
            text_layers = (*projections, attn.norm_added_q, attn.norm_added_k)
        q, k, v = project(self.tiles.to_tile_order(hidden_states), *video_layers)
        text_q, text_k, text_v = project(encoder_hidden_states, *text_layers)

        angles, tokens = self.tiles.angles(image_rotary_emb), hidden_states.shape[1]
        q = torch.cat([_rotate(q, *angles), text_q], 1)
        k = torch.cat([_rotate(k, *angles), text_k], 1)
        v = torch.cat([v, text_v], 1)
        out = self.tiles.attend(q, k, v, text_lens=attention_mask.flatten(1)[:, tokens:].sum(1))

        video, text = self.tiles.to_row_major(out[:, :tokens]), out[:, tokens:]
        return (_project_out(attn, video), attn.to_add_out(text)) if two_streams else (video, text)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x[..., ::2], x[..., 1::2]
    pairs = [(even * cos - odd * sin).type_as(x), (even * sin + odd * cos).type_as(x)]
    return torch.stack(pairs, -1).flatten(-2)


def _project_out(attn: Any, x: Tensor) -> Tensor:
    linear, dropout = attn.to_out
    out: Tensor = dropout(linear(x))
    return out
