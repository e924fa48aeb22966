"""From traffic to the few batches that stand for all of a server's steps. No model is involved."""

import random
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from attncore.caveat import Caveat, detail
from attncore.traffic.mixes import Traffic

CHUNK_TOKENS = 8192  # of a prompt in one step: what the servers allow on an H100 or H200
# For traffic that does not say how many requests decode at once.
_CACHE_TOKENS, _LARGEST_BATCH, _QUIET_SHARE = 2**19, 128, 8

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Chunk:
    """Of a prompt. Its keys include its queries."""

    queries: int
    keys: int


@dataclass(frozen=True)
class Batch:
    share: float  # of all steps
    chunk: Chunk | None = None
    decodes: tuple[int, ...] = ()  # the keys of each decoding request


@dataclass(frozen=True)
class Schedule:
    traffic: Traffic
    batches: tuple[Batch, ...]
    assumptions: tuple[Caveat, ...]


def schedule(
    traffic: Traffic,
    sizes: tuple[int, ...],
    stages: Collection[str],
    chunk_tokens: int = CHUNK_TOKENS,
) -> Schedule:
    """`sizes` replaces the traffic's own batch sizes. A server may run only one of the `stages`."""
    prompts, outputs, counts, cached = traffic.columns
    chunks = _typical_chunks(prompts, cached, counts, chunk_tokens) if "prefill" in stages else {}
    output_tokens = float(outputs @ counts) if "decode" in stages else 0
    assumptions, joining = [traffic.source, *traffic.caveats], 0.0
    occurrences: dict[tuple[Chunk | None, tuple[int, ...]], float] = {}
    if output_tokens:
        sizes = tuple(sorted(sizes or traffic.batches or _batch_sizes(prompts, outputs, counts)))
        decodes = [_contexts(traffic, size) for size in sizes]
        steps_of_each = output_tokens / (sum(sizes) * traffic.tokens_per_step)
        occurrences = {(None, keys): steps_of_each for keys in decodes}
        # Each chunk joins one step of the largest batch. Any that find no such step run alone.
        joining = min(1.0, steps_of_each / sum(chunks.values())) if chunks else 0.0
        occurrences[None, decodes[-1]] -= joining * sum(chunks.values())
        occurrences |= {(chunk, decodes[-1]): count * joining for chunk, count in chunks.items()}
        assumptions.append(detail("decode_batches", sizes=list(map(str, sizes))))
        if traffic.queries > 1:
            assumptions.append(
                detail("speculation", checked=traffic.queries, kept=traffic.tokens_per_step)
            )
    if chunks:
        occurrences |= {(chunk, ()): count * (1 - joining) for chunk, count in chunks.items()}
        share = traffic.cached_share
        assumptions.append(detail("cached_prefixes" if share else "nothing_cached", share=share))
        assumptions.append(detail("prompt_chunks", tokens=chunk_tokens))
    total = sum(occurrences.values())
    batches = tuple(
        Batch(count / total, chunk, keys)
        for (chunk, keys), count in occurrences.items()
        if count > 1e-9 * total
    )
    return Schedule(traffic, batches, tuple(assumptions))


def _batch_sizes(prompts: Floats, outputs: Floats, counts: Floats) -> set[int]:
    """A busy server's batch, which is a power of two that fits the cache, and a quiet one's."""
    mean_context = np.average(prompts + outputs / 2, weights=outputs * counts)
    fits = max(int(_CACHE_TOKENS / mean_context), 1)
    busy = min(2 ** (fits.bit_length() - 1), _LARGEST_BATCH)
    return {max(busy // _QUIET_SHARE, 1), busy}


def _contexts(traffic: Traffic, size: int) -> tuple[int, ...]:
    """The keys of a batch's requests: evenly spaced quantiles of the contexts of all decodes."""
    contexts, decodes_below = traffic.decodes_by_context
    wanted = (np.arange(size) + 0.5) / size * decodes_below[-1]
    keys = np.interp(wanted, decodes_below, contexts).astype(int) + traffic.queries
    # Python promises the same `random()` sequence in every version, and case ids rely on it.
    uniform = random.Random(0).random
    return tuple(sorted(keys.tolist(), key=lambda _: uniform()))


def _typical_chunks(
    prompts: Floats, cached: Floats, counts: Floats, size: int
) -> dict[Chunk, float]:
    """One chunk for the prompts' first chunks and one for the later ones, with how often each runs.

    Each has the means over its kind's tokens, which keeps both their number and their work.
    """
    first = np.minimum(prompts - cached, size)
    later = prompts - cached - first
    whole, rest = np.divmod(later, size)
    # For each request: its tokens, and the sums over them of chunk length and of earlier keys.
    kinds = (
        (first, first**2, first * cached),
        (
            later,
            whole * size**2 + rest**2,
            (whole * size / 2 + rest) * (whole + 1) * size + later * cached,
        ),
    )
    chunks = {}
    for sums in kinds:
        tokens, lengths, before = (float(each @ counts) for each in sums)
        if tokens:
            queries = round(lengths / tokens)
            chunks[Chunk(queries, queries + round(before / tokens))] = tokens / queries
    return chunks
