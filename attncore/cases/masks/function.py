"""A user's `mask_mod` and `score_mod`. A case keeps a summary, so results open without the code."""

import base64
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from attncore.cases.masks.mask import PIXELS, Mask, Shares, Sizes, pixel_edges

_SHADES = 255


@dataclass(frozen=True)
class Functions:
    """As FlexAttention takes them. Only the process that checks a case has them."""

    mask_mod: Callable[..., Any] | None = None
    score_mod: Callable[..., Any] | None = None


@dataclass(frozen=True)
class FunctionMask(Mask):
    """A query sees a key if both the `plain` mask and the user's `mask_mod` let it."""

    plain: Mask
    heads: int
    summary: str  # from `write_summary`

    def total_pairs(self, sizes: Sizes, heads: int) -> int:
        return int(json.loads(self.summary)["pairs"]) * heads // self.heads

    def keys_read(self, sizes: Sizes) -> int:
        return int(json.loads(self.summary)["keys"])

    def picture(self, request: int, queries: int, keys: int) -> Shares:
        """It is of the first request that has the most queries, whichever is asked for."""
        packed = base64.b64decode(json.loads(self.summary)["picture"])
        shades = np.frombuffer(zlib.decompressobj().decompress(packed, PIXELS**2), np.uint8)
        return shades.reshape(len(pixel_edges(queries)) - 1, len(pixel_edges(keys)) - 1) / _SHADES

    def edges(self, keys: int) -> list[int]:
        return self.plain.edges(keys)


def write_summary(pairs: int, keys_read: int, picture: Shares) -> str:
    shades = np.ceil(picture * _SHADES).astype(np.uint8)
    packed = base64.b64encode(zlib.compress(shades.tobytes())).decode()
    return json.dumps({"pairs": pairs, "keys": keys_read, "picture": packed})
