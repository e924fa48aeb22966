"""The shape of a step's programs. By a rule, so that a first call compiles only what it runs."""

from dataclasses import dataclass, replace

import triton

from attncore.kernels.arguments import Gpu

ANY_ROWS = 2**31 - 1
MOST_PARTS = 256  # of one tile
# Sharing out and joining take about 5 µs. That is not repaid where a window or the page table
# leaves a tile, or a multiprocessor, at most so many keys.
SHORT_TILE, _SHORT_STEP = 256, 2048
# On an FP8 cache, it is not repaid at any batch under a window of up to so many keys.
_FP8_WINDOW = 1024
_BLOCK_BYTES = 16384  # of K
_RESERVED_BYTES = 1024  # of shared memory, which the driver adds to each program's


@dataclass(frozen=True)
class Step:
    """What the host knows about a step."""

    requests: int
    queries: int
    heads_kv: int
    group: int
    dim: int  # of V
    rope: int  # the further channels of a latent cache's keys; 0 if K and V are apart
    most_queries: int | None  # of a request, as far as is known; None in a decode
    window: int | None
    most_keys: int  # that a query can see
    key_bytes: int  # of one key and head in K
    listed: bool  # each query sees the keys of its list
    batch_invariant: bool
    suits_gluon: bool  # it is on Hopper, and its tensors are aligned

    @property
    def fp8(self) -> bool:
        """Such a cache takes more warps, since it needs twice the arithmetic for each byte."""
        return self.key_bytes == self.dim

    @property
    def may_have_decodes(self) -> bool:
        """False if every request must have the most queries."""
        return self.requests > 1 and self.requests * (self.most_queries or 1) > self.queries


@dataclass(frozen=True)
class Settings:
    """One launch, for the requests that have from `fewest_rows` to `most_rows` rows."""

    rows: int  # in a tile
    keys: int  # in a block
    warps: int
    blocks: int  # that are loaded ahead: 1 or 2, or in `attend_hopper.py` up to 4
    fixed_parts: int = 0  # of every tile; 0 if the keys are shared out on the device
    resident: int = 1  # programs on a multiprocessor at once
    fewest_rows: int = 1
    most_rows: int = ANY_ROWS
    most_parts: int = MOST_PARTS
    gluon: bool = False

    @property
    def registers(self) -> int | None:
        """The most for a thread, if `resident` programs are to fit. A quarter of them has 512."""
        warps_in_a_quarter = triton.cdiv(self.resident * self.warps, 4)
        return 512 // warps_in_a_quarter // 8 * 8 if warps_in_a_quarter > 2 else None


def choose_settings(step: Step, gpu: Gpu) -> list[Settings]:
    """For a batch-invariant step, nothing that changes a sum's order depends on the batch."""
    if step.rope:
        return [_for_latents(step, gpu)]
    if step.most_queries is None:
        small = not step.batch_invariant and _for_a_small_decode(step, gpu)
        return [small or _for_few_rows(step, step.group, gpu)]
    rows = step.group * step.most_queries
    if rows <= _most_rows(step) and not step.batch_invariant:
        return [_for_few_rows(step, rows, gpu)]
    few, many = _for_few_rows(step, step.group, gpu), _for_many_rows(step, gpu)
    if step.batch_invariant:
        many = replace(many, most_parts=1)
    most_rows = max(few.rows, step.group)
    return [replace(many, fewest_rows=most_rows + 1), replace(few, most_rows=most_rows)]


def _most_rows(step: Step) -> int:
    return 64 if step.dim <= 128 else 32


def _tile_rows(step: Step, rows: int) -> int:
    return int(min(max(triton.next_power_of_2(rows), 16), _most_rows(step)))


def _for_a_small_decode(step: Step, gpu: Gpu) -> Settings | None:
    """There is nothing to gain from looking at the lengths first if there is one request, or if
    the window or the table's width leaves every program few keys, whatever the lengths are."""
    rows, blocks = _tile_rows(step, step.group), max(triton.cdiv(step.most_keys, 64), 1)
    load = step.requests * step.heads_kv * triton.cdiv(step.group, rows) / gpu.multiprocessors
    has_fp8_window = step.fp8 and SHORT_TILE < (step.window or 0) <= _FP8_WINDOW
    is_short = has_fp8_window or step.most_keys <= max(_SHORT_STEP / load, SHORT_TILE)
    if step.requests > 1 and not is_short:
        return None
    if blocks == 1:
        parts, keys, warps, ahead = 1, 64, 4, 1
    elif blocks == 2 and load <= 1:
        parts, keys, warps, ahead = 1, 128, 8, 1
    elif load < 0.4 and blocks * load <= 2 and blocks <= MOST_PARTS:  # every block at once
        parts, keys, warps, ahead = blocks, 64, 4, 1
    elif load <= 1 and blocks <= 4 + 32 * load**2:  # one large program on each multiprocessor
        parts, keys, warps, ahead = 1, 128, 4, 2
    elif has_fp8_window:
        return _fitted(_for_an_fp8_window(rows, blocks, load), step, gpu)
    elif load < 0.5:  # two on each
        parts = min(int(2 / load), blocks, MOST_PARTS)
        keys, warps, ahead = 64 if blocks * load > 4 else 32, 2, 2
    elif load < 3:
        parts = min(round(3 / load), blocks // 2) if blocks > 4 else 1
        keys, warps, ahead = 32, 2, 2
    elif load < 8:
        parts, keys, warps, ahead = 1, 16, 1, 2
    else:
        parts, keys, warps, ahead = 1, 32, 1, 1
    if step.fp8 and warps < 4:
        keys, warps = 2 * keys, 2 * warps
    return _fitted(Settings(rows, keys, warps, ahead, fixed_parts=parts), step, gpu)


def _for_an_fp8_window(rows: int, blocks: int, load: float) -> Settings:
    """`load` is the tiles for each multiprocessor. A short second wave of programs takes almost as
    long as a full one, so while it can, every program starts at once."""
    if load < 3:  # three of these fit on a multiprocessor, even with heads of 256
        return Settings(rows, 64, 4, 2, fixed_parts=min(int(3 / load), blocks // 2))
    return Settings(rows, 32 if load < 4 else 64, 2, 2, fixed_parts=1)


def _for_few_rows(step: Step, rows: int, gpu: Gpu) -> Settings:
    """Several programs on a multiprocessor, so that the others read while one starts or ends."""
    rows = _tile_rows(step, rows)
    if rows > 16:
        block_bytes, ahead, most_resident = _BLOCK_BYTES, 2, 2
    elif step.fp8:
        block_bytes, ahead, most_resident = _BLOCK_BYTES // 2, 2, 4
    else:
        block_bytes, ahead, most_resident = _BLOCK_BYTES, 1, 4
    keys = min(block_bytes // step.key_bytes, 128)
    settings = _fitted(Settings(rows, keys, 4, ahead), step, gpu)
    each = _shared_bytes(settings, step, gpu) + _RESERVED_BYTES
    fitting = (gpu.shared_bytes + _RESERVED_BYTES) // each
    return replace(settings, resident=min(fitting, most_resident))


def _for_many_rows(step: Step, gpu: Gpu) -> Settings:
    if step.suits_gluon:
        return _for_many_rows_on_hopper(step, gpu)
    rows = _most_rows(step) * (2 if gpu.shared_bytes >= 160 * 1024 else 1)
    return _fitted(Settings(rows, 64, 8 if rows * step.dim >= 128 * 128 else 4, 2), step, gpu)


def _for_many_rows_on_hopper(step: Step, gpu: Gpu) -> Settings:
    """Small heads leave the tensor cores waiting for exp2, and take a third warp group."""
    # Under a short window most blocks are partly masked, and small ones waste less.
    is_short = step.window is not None and step.window <= SHORT_TILE
    rows = 192 if step.dim == 64 and not (step.fp8 or is_short) else 128
    keys = 64 if step.dim == 256 or is_short else 128
    room = gpu.shared_bytes - 2 * rows * step.dim - (2 * keys * step.dim if step.fp8 else 0)
    return Settings(rows, keys, 4, min(room // (4 * keys * step.dim), 4), gluon=True)


def _for_latents(step: Step, gpu: Gpu) -> Settings:
    """One large program on each multiprocessor, since a part is as large as 30 keys or more."""
    if step.suits_gluon:
        rows = min(max(triton.next_power_of_2(step.group), 8), 32)
        settings = Settings(rows, 64, 4, 2, gluon=True)
    else:
        settings = _fitted(Settings(16, 64, 4, 1), step, gpu)
    if not step.listed:
        return settings
    # Lists are equally long. In blocks: starting a part takes two, and joining 256 rows takes one.
    blocks = triton.cdiv(step.most_keys, settings.keys)
    tiles = step.requests * triton.cdiv(step.group, settings.rows)

    def duration(parts: int) -> float:
        waves = triton.cdiv(tiles * parts, gpu.multiprocessors)
        return float(waves * (triton.cdiv(blocks, parts) + 2) + parts * settings.rows / 256)

    choices = range(1, min(blocks, MOST_PARTS) + 1)
    parts = min(blocks, 4) if step.batch_invariant else min(choices, key=duration)
    return replace(settings, fixed_parts=parts)


def _fitted(settings: Settings, step: Step, gpu: Gpu) -> Settings:
    """Halves the blocks until a program fits in shared memory, beside a tile of its output."""
    room = gpu.shared_bytes - 2 * settings.rows * step.dim
    while settings.keys > 16 and _shared_bytes(settings, step, gpu) > room:
        settings = replace(settings, keys=settings.keys // 2)
    if settings.rows * step.dim > 16 * 128:
        return replace(settings, warps=max(settings.warps, 4))
    return settings


def _shared_bytes(settings: Settings, step: Step, gpu: Gpu) -> int:
    """For the blocks of K, V and page numbers, and for the queries and the weights."""
    blocks = settings.blocks
    if settings.rows >= 64 and gpu.major >= 9:  # an asynchronous matmul holds one more
        blocks += 1
    cache_bytes = blocks * settings.keys * ((1 if step.rope else 2) * step.key_bytes + 4)
    return cache_bytes + 2 * settings.rows * (step.dim + settings.keys)
