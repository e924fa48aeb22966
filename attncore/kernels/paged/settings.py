"""How a step is cut into programs. By a rule, so that a first call compiles only what it runs."""

import math
from dataclasses import dataclass, replace

import triton

from attncore.kernels.arguments import Gpu

ANY_ROWS = 2**31 - 1
_SHORT_KEYS = 256  # up to here, sharing out a decode's keys gains less than the join costs
_BLOCK_BYTES = 16_384  # of K in one step of a program that only reads
_RESIDENT = 2  # such programs on a multiprocessor, which leaves room for one more or for the join
_WAVES = 4  # of programs in a large decode, so that the last wave is short
_LONG_SHARE_BYTES = 384 * 1024  # of K; a shorter share than this is not worth a further wave
_LEAST_SHARE_BYTES = 32 * 1024
_ROOM_FOR_A_TILE = 0.25  # in shares: about what rounding its parts up adds
_SCRATCH_BYTES = 8 * 1024
_JOIN_FLOATS, _JOINS_RESIDENT = 256, 8


@dataclass(frozen=True)
class Step:
    """What the host knows about a step."""

    requests: int
    queries: int
    heads_kv: int
    group: int
    dim: int
    most_queries: int | None  # of a request, as far as is known; None in a decode
    most_keys: int  # that a query can see
    key_bytes: int  # of one key and head in K
    suits_gluon: bool  # `attend_hopper` can take its tiles of many rows


@dataclass(frozen=True)
class Settings:
    """One launch, for the requests that have from `fewest_rows` to `most_rows` rows."""

    rows: int  # in a tile
    keys: int  # in a block
    warps: int
    stages: int  # 3 buffer one block and 5 two, since a block's pages are loaded before it
    resident: int  # programs on a multiprocessor at once; 0 if nothing is shared out
    fewest_rows: int = 1
    most_rows: int = ANY_ROWS
    gluon: bool = False


@dataclass(frozen=True)
class Sharing:
    """How a set of requests is shared out among the programs of one KV head."""

    requests: int  # the room in a set
    tiles: int  # the most that a set can have
    at_once: float  # the shares that run together
    shares: float  # the most that there are
    long_share: float  # in keys; there are more shares than run together only if they are so long
    least_share: float

    @property
    def programs(self) -> int:
        return self.tiles + math.ceil(self.shares)

    @property
    def slots(self) -> int:
        """The most parts, since each has over half a share."""
        return min(math.ceil(2 * self.shares), self.programs)

    @property
    def split_tiles(self) -> int:
        return max(min(self.tiles, self.slots // 2), 1)


def choose_settings(step: Step, gpu: Gpu) -> list[Settings]:
    if step.most_queries is None and step.most_keys <= _SHORT_KEYS:
        return [_for_short_decodes(step, gpu)]
    rows = step.group * (step.most_queries or 1)
    if step.most_queries is None or rows <= _most_rows(step):
        return [_for_few_rows(step, rows, gpu)]
    few, many = _for_few_rows(step, step.group, gpu), _for_many_rows(step, gpu)
    return [replace(many, fewest_rows=few.rows + 1), replace(few, most_rows=few.rows)]


def choose_sharing(step: Step, settings: Settings, gpu: Gpu) -> Sharing:
    room = next((size for size in (32, 256) if step.requests <= size), 1024)  # few sizes to compile
    requests, rows = min(step.requests, room), step.queries * step.group
    if step.most_queries is None:
        tiles = likely_tiles = requests * triton.cdiv(step.group, settings.rows)
    elif settings.most_rows <= settings.rows:
        tiles = likely_tiles = requests
    else:
        tiles = rows // settings.rows + min(requests, rows // settings.fewest_rows)
        beyond_decodes = triton.cdiv(rows - requests * step.group, settings.rows)
        likely_tiles = beyond_decodes if settings.fewest_rows > 1 else requests
    at_once = max(settings.resident * gpu.multiprocessors / step.heads_kv, 1)
    long_share, least_share = (n / step.key_bytes for n in (_LONG_SHARE_BYTES, _LEAST_SHARE_BYTES))
    if settings.resident == 1:  # a part has a large output, and nothing hides a program's start
        long_share, least_share = 8 * long_share, 8 * least_share
    if likely_tiles <= at_once / 2:
        shares = at_once - _ROOM_FOR_A_TILE * likely_tiles
        return Sharing(room, tiles, shares, shares, long_share, least_share)
    # Every program that might be needed is launched, and with more rows an idle one costs more.
    waves = 1 if step.most_queries else _WAVES
    return Sharing(room, tiles, float(at_once), float(waves * at_once), long_share, least_share)


def choose_join(outputs: int, gpu: Gpu) -> tuple[int, int]:
    """The parts that a program of `join` reads at a time, and its outputs, of so many in all."""
    even = triton.next_power_of_2(outputs // (_JOINS_RESIDENT * gpu.multiprocessors))
    own = min(max(even, 8), _JOIN_FLOATS // 2)
    return _JOIN_FLOATS // own, own


def _most_rows(step: Step) -> int:
    return 64 if step.dim <= 128 else 32


def _tile_rows(step: Step, rows: int) -> int:
    return int(min(max(triton.next_power_of_2(rows), 16), _most_rows(step)))


def _for_short_decodes(step: Step, gpu: Gpu) -> Settings:
    rows = _tile_rows(step, step.group)
    load = step.requests * step.heads_kv * triton.cdiv(step.group, rows) / gpu.multiprocessors
    if step.most_keys <= 64:
        keys, warps, stages = 64, 4, 1
    elif load <= 1:  # one large program on each multiprocessor
        keys, warps, stages = (128, 8, 1) if step.most_keys <= 128 else (64, 4, 5)
    else:
        keys, warps, stages = (32, 2, 5) if load < 3 else (16, 1, 5)
    return _fitted(Settings(rows, keys, warps, stages, resident=0), step, gpu)


def _for_few_rows(step: Step, rows: int, gpu: Gpu) -> Settings:
    keys = min(_BLOCK_BYTES // step.key_bytes, 128)
    return _fitted(Settings(_tile_rows(step, rows), keys, 4, 5, _RESIDENT), step, gpu)


def _for_many_rows(step: Step, gpu: Gpu) -> Settings:
    if step.suits_gluon:  # it has its own stages, and two more warp groups
        return Settings(128, 128, 4, 1, resident=1, gluon=True)
    rows = _most_rows(step) * (2 if gpu.shared_bytes >= 160 * 1024 else 1)
    return _fitted(
        Settings(rows, 64, 8 if rows * step.dim >= 128 * 128 else 4, 5, resident=1), step, gpu
    )


def _fitted(settings: Settings, step: Step, gpu: Gpu) -> Settings:
    """Halves the blocks until a program fits in shared memory."""
    keys, buffers = settings.keys, 2 * max(settings.stages // 2, 1)
    if settings.rows >= 64 and gpu.major >= 9:  # an asynchronous matmul holds one more K and V
        buffers += 2
    others = 4 * settings.rows * step.dim + _SCRATCH_BYTES  # Q, the output, and page numbers
    while keys > 16 and buffers * keys * step.key_bytes + others > gpu.shared_bytes:
        keys //= 2
    warps = max(settings.warps, 4) if settings.rows * step.dim > 16 * 128 else settings.warps
    return replace(settings, keys=keys, warps=warps)
