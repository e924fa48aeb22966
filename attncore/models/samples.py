"""The image or clip that a diffusion model makes, and the tokens that follow from its size."""

import math
import re
from dataclasses import dataclass

from attncore.cases.masks.tiles import Triple
from attncore.cases.parsers import MAX_TOKENS
from attncore.errors import InputError

Resolution = tuple[int, int]  # width and height, in pixels


@dataclass(frozen=True)
class Patching:
    """How much of an image or clip becomes one token, through the VAE and the patches."""

    pixels: int  # along each side
    frames: int | None = None  # after the first, which stands alone; None for an image model
    text_tokens: int | None = None  # that join self-attention; None if they are cross-attended


@dataclass(frozen=True)
class Sample:
    patching: Patching
    resolution: Resolution
    frames: int | None = None

    def __post_init__(self) -> None:
        (width, height), pixels, step = self.resolution, self.patching.pixels, self.patching.frames
        if width % pixels or height % pixels:
            nearest = "x".join(str(max(side // pixels, 1) * pixels) for side in self.resolution)
            raise InputError(
                f"resolution: this model takes multiples of {pixels}, such as {nearest}, "
                f"and not {width}x{height}"
            )
        if self.frames and not step:
            raise InputError("frames: this model makes images, so leave it out")
        if self.frames and step and (extra := (self.frames - 1) % step):
            raise InputError(
                f"frames: this model takes one more than a multiple of {step}, such as "
                f"{self.frames - extra} or {self.frames - extra + step}, and not {self.frames}"
            )
        if self.tokens > MAX_TOKENS:
            raise InputError(
                f"resolution: {self.tokens:,} tokens are more than the limit, {MAX_TOKENS:,}"
            )

    @property
    def canvas(self) -> Triple:
        """The grid of tokens: frames, rows and columns."""
        (width, height), pixels = self.resolution, self.patching.pixels
        frames = ((self.frames or 1) - 1) // (self.patching.frames or 1) + 1
        return frames, height // pixels, width // pixels

    @property
    def tokens(self) -> int:
        return math.prod(self.canvas) + (self.patching.text_tokens or 0)


def parse_resolution(text: object) -> Resolution:
    match = re.fullmatch(r"([1-9]\d{0,5})\s*[x×*]\s*([1-9]\d{0,5})", str(text).strip().lower())
    if not match:
        raise InputError(f"resolution: takes WIDTHxHEIGHT, such as 832x480, not {text!r:.60}")
    return int(match[1]), int(match[2])
