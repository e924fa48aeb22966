"""The cached prefix of each prompt, from the hashes of its blocks."""

import itertools
import re
from collections.abc import Sequence

from attncore.errors import InputError

_BLOCK_SIZES = (512, 256, 128, 64, 32, 16)  # Mooncake's is 512

Hashes = Sequence[int | str]


def hashes_in(cell: object) -> Hashes:
    """A list, or its text in a table."""
    if isinstance(cell, list) and set(map(type, cell)) <= {int, str}:
        return cell
    return re.findall(r"[-\w]+", "" if cell is None else str(cell))


def block_size(prompts: Sequence[int], hashes: Sequence[Hashes]) -> int:
    """The tokens that a hash stands for. A prompt's last block may be short, or be left out."""
    hashed = [(prompt, len(ids)) for prompt, ids in zip(prompts, hashes, strict=True) if ids]
    for size in _BLOCK_SIZES:
        if all(abs(prompt - size * blocks) < size for prompt, blocks in hashed):
            return size
    sizes = ", ".join(map(str, _BLOCK_SIZES))
    raise InputError(f"no size of block fits every prompt, of {sizes}; give a cached column")


def cached_blocks(hashes: Sequence[Hashes]) -> list[int]:
    """How many of each prompt's first blocks an earlier prompt had, if none is ever evicted."""
    seen: set[int | str] = set()
    counts = []
    for ids in hashes:
        counts.append(len(list(itertools.takewhile(seen.__contains__, ids))))
        seen.update(ids)
    return counts
