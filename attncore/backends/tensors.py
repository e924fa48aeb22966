"""The tensors that a backend's function may ask for, by naming them in its signature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from attncore.backends.masks import forms
from attncore.backends.masks.functions import ScoreFunction
from attncore.backends.options import plain_options
from attncore.cases.case import Case

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask


@dataclass(frozen=True)
class Tensors:
    """A backend's inputs. Their contents change between calls; their addresses do not.

    The masks are built only for a function that names them.
    """

    case: Case
    q: Tensor
    k: Tensor
    v: Tensor
    qkv: Tensor | None  # [..., 3, heads, dim], with `Layout.fused`
    kv_lens: Tensor  # int32 [batch]
    cu_seqlens_q: Tensor  # int32 [batch + 1]
    cu_seqlens_k: Tensor
    page_table: Tensor | None  # int32 [batch, pages of the longest request]
    indices: Tensor | None  # int32 [query tokens, top_k]
    sinks: Tensor | None  # fp32 [query heads]
    sinks_in_dtype: Tensor | None
    k_new: Tensor | None  # packed as Q is, with `Layout.new_tokens`
    v_new: Tensor | None
    q_fp8: Tensor | None  # with `Layout.fp8_query`; its scale is 1

    def option(self, name: str) -> Any:
        """The value of a tensor here, or of one of the `plain_options`."""
        plain = plain_options(self.case)
        return plain[name] if name in plain else getattr(self, name)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return *self.q.shape[:-1], self.case.dim_v

    @property
    def mask(self) -> Tensor | None:
        return forms.explicit_mask(self.case, self.q.device)

    @property
    def bias(self) -> Tensor | None:
        return forms.score_bias(self.case, self.q.device, self.q.dtype)

    @property
    def modify_scores(self) -> ScoreFunction | None:
        return forms.modify_scores(self.case, self.q.device)

    @property
    def block_mask(self) -> "BlockMask | None":
        return forms.flex_block_mask(self.case, self.cu_seqlens_q.diff(), self.kv_lens)

    @property
    def block_lists(self) -> Callable[..., list[Tensor]]:
        return partial(forms.block_lists, self.case, self.q.device)

    @property
    def zone_table(self) -> Callable[[], tuple[Tensor, Tensor]]:
        return partial(forms.zone_table, self.case, self.q.device)
