"""The host's side of `schedule.py`: how large a share is, and how many programs that can take."""

import math
from dataclasses import dataclass

import triton

from attncore.kernels.arguments import Gpu
from attncore.kernels.paged.schedule import FINEST, SLACK
from attncore.kernels.paged.settings import Settings, Step

_LEAST_SHARE_BYTES = 32 * 1024  # of K
_LEAST_KEYS_FOR_A_ROW = 8  # so that a part reads much more than it writes
_FEW_TILES = 0.1  # for each program that can run at once
_TAPER = 2.0


@dataclass(frozen=True)
class Sharing:
    """How a set of requests is shared out among the programs of one KV head."""

    requests: int  # the room in a set
    at_once: float  # the programs that run together
    shares: float  # into which the keys are divided
    least_share: float  # in keys
    taper: float  # shares shrink over the last 1 / taper of the keys; 0 if they do not
    programs: int  # the most that can have work
    slots: int  # the most parts


def choose_sharing(step: Step, settings: Settings, part_rows: int, gpu: Gpu) -> Sharing:
    room = next((size for size in (32, 256) if step.requests <= size), 1024)  # few sizes to compile
    most_tiles, likely_tiles = _count_tiles(step, settings, min(step.requests, room))
    at_once = max(settings.resident * gpu.multiprocessors // step.heads_kv, 1)
    least_share = max(_LEAST_SHARE_BYTES / step.key_bytes, _LEAST_KEYS_FOR_A_ROW * part_rows)
    if likely_tiles <= _FEW_TILES * at_once:
        # Every program starts at once. Each tile's last part may be short, and needs room too.
        shares = most_shares = float(at_once - likely_tiles)
        taper = 0.0
    else:
        shares, taper = float(at_once), _TAPER
        most_shares = shares * (1 + math.log(FINEST.value) / taper)
    programs = max(most_tiles + math.ceil(most_shares), at_once)
    # The fewest shares that are split are SLACK of them, into two parts.
    slots = min(max(math.ceil(most_shares * 2 / SLACK.value), at_once), programs)
    return Sharing(room, float(at_once), max(shares, 1.0), least_share, taper, programs, slots)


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
