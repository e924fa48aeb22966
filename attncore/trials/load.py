"""The requests with which a real engine is measured on some traffic."""

from typing import Any

import numpy as np

from attncore.traffic.schedule import Schedule

_PROMPT_TOKENS, _FEWEST_ARRIVALS = 100_000, 4  # of one repeat


def load_of(schedule: Schedule) -> dict[str, Any]:
    """The schedule's own decode batches, and the prompts that arrive in one repeat.

    Each of those is the mean of an equal share of the traffic's prompts, taken by length.
    """
    prompts, outputs, counts, _ = schedule.traffic.columns
    batches = sorted({batch.decodes for batch in schedule.batches if batch.decodes}, key=len)
    wanted = round(_PROMPT_TOKENS / np.average(prompts, weights=counts))
    arrivals = min(max(wanted, _FEWEST_ARRIVALS), len(batches[-1]))
    order = np.argsort(prompts, kind="stable")
    requests_below = np.concatenate([[0], np.cumsum(counts[order])])
    tokens_below = np.concatenate([[0], np.cumsum((prompts * counts)[order])])
    edges = np.linspace(0, requests_below[-1], arrivals + 1)
    means = np.diff(np.interp(edges, requests_below, tokens_below)) / np.diff(edges)
    return {
        "name": schedule.traffic.name,
        "batches": batches,
        "prompts": np.random.default_rng(0).permutation(means.round().astype(int)).tolist(),
        "output_tokens": float(np.average(outputs, weights=counts)),
    }
