"""The host's side of `schedule.py`: how large a share is, and how many programs that can take."""

import math
from dataclasses import dataclass

import triton

from attncore.kernels.arguments import Gpu
from attncore.kernels.paged.schedule import FINEST, SLACK
from attncore.kernels.paged.settings import SHORT_TILE, Settings, Step

SET_SIZES = (32, 256, 1024)  # of requests that are shared out together; each is compiled apart
_LEAST_SHARE_BYTES = 32 * 1024  # of K
_LEAST_KEYS_FOR_A_ROW = 8  # so that a part reads much more than it writes
_FEW_TILES, _FEW_LATENT_TILES = 0.1, 0.25  # for each program that can run at once
_TAPER = 2.0
# In a batch-invariant step, a request's parts follow from its own length.
_INVARIANT_SHARE, _INVARIANT_PROGRAMS, _INVARIANT_PARTS = 512.0, 128, 16
_ENDLESS = 1e30


@dataclass(frozen=True)
class Sharing:
    """How a set of requests is shared out among the programs of one KV head."""

    requests: int  # the room in a set; 0 if every tile has `most_parts` parts
    sections: int  # the sets, or else the tiles of a request
    programs: int  # the most that can have work
    slots: int  # the most parts
    most_parts: int  # of a tile
    at_once: float = _ENDLESS  # the programs that run together
    shares: float = _ENDLESS  # into which the keys are divided
    least_share: float = _INVARIANT_SHARE  # in keys
    taper: float = 0.0  # shares shrink over the last 1 / taper of the keys; 0 if they do not


def choose_sharing(step: Step, settings: Settings, part_rows: int, gpu: Gpu) -> Sharing:
    if parts := settings.fixed_parts:
        programs, tiles = step.requests * parts, triton.cdiv(step.group, settings.rows)
        return Sharing(0, tiles, programs, programs if parts > 1 else 0, parts)
    room = next((size for size in SET_SIZES if step.requests <= size), SET_SIZES[-1])
    most_tiles, likely_tiles = _count_tiles(step, settings, min(step.requests, room))
    sets = triton.cdiv(step.requests, room)
    if settings.most_parts == 1 or step.most_keys <= SHORT_TILE:
        return Sharing(room, sets, max(most_tiles, 1), 0, 1)
    if step.batch_invariant:
        parts = min(triton.cdiv(_INVARIANT_PROGRAMS, step.heads_kv), _INVARIANT_PARTS)
        parts = min(parts, math.ceil(step.most_keys / _INVARIANT_SHARE))
        return Sharing(room, sets, most_tiles * parts, most_tiles * parts, parts)
    at_once = max(settings.resident * gpu.multiprocessors // step.heads_kv, 1)
    least_share = max(_LEAST_SHARE_BYTES / step.key_bytes, _LEAST_KEYS_FOR_A_ROW * part_rows)
    if likely_tiles <= (_FEW_LATENT_TILES if step.rope else _FEW_TILES) * at_once:
        # Every program starts at once. Each tile's last part may be short, and needs room too.
        shares = most_shares = float(at_once - likely_tiles)
        taper = 0.0
    else:
        shares, taper = float(at_once), _TAPER
        most_shares = shares * (1 + math.log(FINEST.value) / taper)
    programs = max(most_tiles + math.ceil(most_shares), at_once)
    # The fewest shares that are split are SLACK of them, into two parts.
    slots = min(max(math.ceil(most_shares * 2 / SLACK.value), at_once), programs)
    rule = (float(at_once), max(shares, 1.0), float(least_share), taper)
    return Sharing(room, sets, programs, slots, settings.most_parts, *rule)


def _count_tiles(step: Step, settings: Settings, requests: int) -> tuple[int, int]:
    """The most tiles that a set of requests can have, and the number that it likely has."""
    if step.most_queries is None:
        tiles = requests * triton.cdiv(step.group, settings.rows)
        return tiles, tiles
    if settings.most_rows <= settings.rows:
        return requests, requests
    rows = step.queries * step.group
    most = rows // settings.rows + min(requests, rows // settings.fewest_rows)
    if settings.fewest_rows == 1:
        return most, requests
    beyond_decodes = rows - requests * step.group
    return most, max(triton.cdiv(beyond_decodes, settings.rows), 0)
