"""From traffic to the few batches that stand for all of a server's steps. No model is involved."""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from attncore.cases.case import MOST_DECODE_QUERIES
from attncore.caveat import Caveat, Severity, detail, warning
from attncore.traffic.mixes import Traffic

CHUNK_TOKENS = 8192  # of a prompt in one step: what the servers allow on an H100 or H200
MOST_KEYS_IN_A_BATCH = 2**21  # as far as a grid reaches; far fewer already keep a card busy
SHORTEST_CHUNK = MOST_DECODE_QUERIES + 1  # a shorter one would be taken for a decode
_QUIET_SHARE = 8  # a busy server's batch is this many times a quiet one's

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
    beside_a_prefill: bool = False  # a short one, whose work is counted in the typical chunks


@dataclass(frozen=True)
class Schedule:
    traffic: Traffic
    served: Traffic  # those of its requests that fit the model's context
    batches: tuple[Batch, ...]
    assumptions: tuple[Caveat, ...]

    @property
    def warnings(self) -> list[Caveat]:
        """The assumptions under which the steps do not stand for all that was asked."""
        return [each for each in self.assumptions if each.severity > Severity.DETAIL]


def schedule(
    offered: Traffic,
    sizes: tuple[int, ...],
    stages: Collection[str],
    chunk_tokens: int = CHUNK_TOKENS,
    max_context: int | None = None,
    fits: Callable[[Sequence[int]], bool] = lambda contexts: True,
) -> Schedule:
    """A server may run only one of the `stages`.

    Without `sizes`, its larger batch is halved until the cache `fits` its requests' contexts.
    """
    traffic = offered.within(max_context)
    prompts, outputs, counts, cached = traffic.columns
    chunks = _typical_chunks(prompts, cached, counts, chunk_tokens) if "prefill" in stages else {}
    output_tokens = float(outputs @ counts) if "decode" in stages else 0
    assumptions, joining = [traffic.source, *traffic.caveats], 0.0
    assumptions += _beyond_the_context(offered, traffic, max_context)
    occurrences: list[Batch] = []  # each with its number of steps for a share
    if output_tokens:
        sizes = tuple(sorted(sizes or quiet_and_busy(_busy_batch(traffic, fits))))
        decodes = [_contexts(traffic, size) for size in sizes]
        if not fits(decodes[-1]):
            assumptions.append(warning("batch_does_not_fit", size=sizes[-1]))
        steps_of_each = output_tokens / (sum(sizes) * traffic.tokens_per_step)
        *quiet, busy = decodes
        # Each chunk joins one step of the largest batch. Any that find no such step run alone.
        typical = sum(chunks.values())
        joining = min(1.0, steps_of_each / typical) if chunks else 0.0
        # The typical chunks are longer than most real ones, so they are fewer.
        real = float(np.ceil((prompts - cached) / chunk_tokens) @ counts) if chunks else 0.0
        with_a_chunk = min(max(real, typical), steps_of_each)
        occurrences += [Batch(steps_of_each, decodes=keys) for keys in quiet]
        occurrences.append(Batch(steps_of_each - with_a_chunk, decodes=busy))
        occurrences.append(
            Batch(with_a_chunk - joining * typical, decodes=busy, beside_a_prefill=True)
        )
        occurrences += [Batch(count * joining, chunk, busy) for chunk, count in chunks.items()]
        kind = "decode_batches" if quiet else "decode_batch"
        assumptions.append(detail(kind, sizes=list(map(str, sizes))))
        if traffic.queries > 1:
            assumptions.append(
                detail("speculation", checked=traffic.queries, kept=traffic.tokens_per_step)
            )
    if chunks:
        occurrences += [Batch(count * (1 - joining), chunk) for chunk, count in chunks.items()]
        share = traffic.cached_share
        assumptions.append(detail("cached_prefixes" if share else "nothing_cached", share=share))
        assumptions.append(detail("prompt_chunks", tokens=chunk_tokens))
        if any(chunk.queries == SHORTEST_CHUNK for chunk in chunks):
            assumptions.append(detail("shortest_chunk", tokens=SHORTEST_CHUNK))
    total = sum(each.share for each in occurrences)
    batches = tuple(
        replace(each, share=each.share / total) for each in occurrences if each.share > 1e-9 * total
    )
    return Schedule(offered, traffic, batches, tuple(assumptions))


def _beyond_the_context(offered: Traffic, served: Traffic, limit: int | None) -> list[Caveat]:
    if too_long := offered.request_count - served.request_count:
        facts = {"requests": offered.request_count, "prompt": served.mean_prompt}
        return [warning("requests_too_long", too_long=too_long, tokens=limit, **facts)]
    prompts, outputs, *_ = served.columns
    if limit and served.is_recorded and (prompts + outputs).min() > limit:
        return [warning("no_request_fits", tokens=limit)]
    return []


def quiet_and_busy(busy: int) -> set[int]:
    """The sizes of a server's two decode batches."""
    return {max(busy // _QUIET_SHARE, 1), busy}


def _busy_batch(traffic: Traffic, fits: Callable[[Sequence[int]], bool]) -> int:
    size = traffic.largest_batch
    while size > 1:
        contexts = _contexts(traffic, size)
        if sum(contexts) <= MOST_KEYS_IN_A_BATCH and fits(contexts):
            break
        size //= 2
    return size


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
            timed = max(queries, SHORTEST_CHUNK)
            chunks[Chunk(timed, timed + round(before / tokens))] = tokens / queries
    return chunks
