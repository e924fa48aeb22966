"""The requests with which a real engine is measured on some traffic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from attncore.cases.parsers import MAX_TOKENS
from attncore.traffic.schedule import Schedule

_PROMPT_TOKENS, _FEWEST_ARRIVALS = 100_000, 4  # of one repeat, not counting cached tokens
_FILLING_STEPS = 512


def growth_tokens(schedule: Schedule) -> int:
    """What a request may gain while the cache is filled, and then in a repeat."""
    return _FILLING_STEPS + round(schedule.served.mean_output)


def load_of(schedule: Schedule, max_context: int | None) -> dict[str, Any]:
    """The schedule's own decode batches, and the prompts that arrive in one repeat.

    Each of those is the mean of an equal share of the traffic's prompts, taken by length, and has
    the mean of their cached tokens. A request near `max_context` is shortened, so that it can grow.
    """
    prompts, _, counts, cached = schedule.served.columns
    most = max_context - growth_tokens(schedule) if max_context else MAX_TOKENS
    uncached, prompts = prompts - cached, np.minimum(prompts, most)
    cached = np.maximum(prompts - uncached, 0)
    batches = sorted({batch.decodes for batch in schedule.batches if batch.decodes}, key=len)
    batches = [tuple(min(context, most) for context in batch) for batch in batches]
    wanted = round(_PROMPT_TOKENS / np.average(prompts - cached, weights=counts))
    arrivals = min(max(wanted, _FEWEST_ARRIVALS), len(batches[-1]))
    order = np.argsort(prompts, kind="stable")
    requests_below = np.concatenate([[0], np.cumsum(counts[order])])
    edges = np.linspace(0, requests_below[-1], arrivals + 1)
    shuffled = np.random.default_rng(0).permutation(arrivals)

    def means(tokens: NDArray[np.float64]) -> list[int]:
        tokens_below = np.concatenate([[0], np.cumsum((tokens * counts)[order])])
        of_shares = np.diff(np.interp(edges, requests_below, tokens_below)) / np.diff(edges)
        return [round(mean) for mean in of_shares[shuffled].tolist()]

    return {
        "name": schedule.traffic.name,
        "batches": batches,
        "arrivals": list(zip(means(prompts), means(cached), strict=True)),
        "output_tokens": schedule.served.mean_output,
    }
