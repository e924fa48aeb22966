"""A server's traffic: the lengths of its requests, and the named mixes."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from attncore.caveat import Caveat, detail

_REQUESTS_IN_A_MIX = 256


@dataclass(frozen=True)
class Traffic:
    name: str
    source: Caveat  # where its lengths come from
    # The prompt's tokens, the output's tokens, and how many requests have those lengths.
    requests: tuple[tuple[int, int, int], ...] = field(repr=False)
    batches: tuple[int, ...] = ()  # requests that decode at once; empty: derived from the lengths
    queries: int = 1  # of each decoding request in a step; more than one is speculation
    tokens_per_step: int = 1  # that each request gains by it
    # For each of `requests`, the tokens at the start of its prompt that are cached; empty: none.
    cached: tuple[int, ...] = field(default=(), repr=False)
    caveats: tuple[Caveat, ...] = ()  # from reading a log

    @cached_property
    def columns(self) -> NDArray[np.float64]:
        """The prompts, the outputs, the counts and the cached tokens."""
        lengths = np.array(self.requests, dtype=np.float64).T
        return np.vstack([lengths, self.cached or np.zeros(len(self.requests))])

    @cached_property
    def decodes_by_context(self) -> NDArray[np.float64]:
        """Some contexts in order, and how many tokens are decoded at a shorter one than each.

        A request decodes once at each context from its prompt to its end.
        """
        prompts, outputs, counts, _ = self.columns
        edges = np.concatenate([prompts, prompts + outputs])
        order = np.argsort(edges, kind="stable")
        in_flight = np.cumsum(np.concatenate([counts, -counts])[order])[:-1]
        below = np.cumsum(in_flight * np.diff(edges[order]))
        return np.vstack([edges[order], np.append(0, below)])

    @property
    def is_logged(self) -> bool:
        return self.source.kind == "logged_lengths"

    @property
    def request_count(self) -> int:
        return int(self.columns[2].sum())

    @property
    def mean_prompt(self) -> float:
        return float(np.average(self.columns[0], weights=self.columns[2]))

    @property
    def mean_output(self) -> float:
        return float(np.average(self.columns[1], weights=self.columns[2]))

    @property
    def cached_share(self) -> float:
        """Of all prompts' tokens."""
        return float(np.average(self.columns[3], weights=self.columns[2])) / self.mean_prompt


@dataclass(frozen=True)
class _LogNormal:
    median: int
    sigma: float
    most: int

    def lengths(self) -> list[int]:
        """Evenly spaced quantiles, so that the same mix always gives the same cases."""
        spread, count = NormalDist(0, self.sigma), _REQUESTS_IN_A_MIX
        exact = (self.median * math.exp(spread.inv_cdf((n + 0.5) / count)) for n in range(count))
        return [min(round(length), self.most) for length in exact]


def _mix(name: str, prompt: _LogNormal, output: _LogNormal, batches: tuple[int, int]) -> Traffic:
    outputs = output.lengths()
    # An odd stride visits every output once, in an order unrelated to the prompts'.
    requests = tuple(
        (tokens, outputs[n * 101 % len(outputs)], 1) for n, tokens in enumerate(prompt.lengths())
    )
    source = detail("lognormal_lengths", prompt=prompt, output=output)
    return Traffic(name, source, requests, batches)


_CHAT = _LogNormal(1000, 1.0, 6144), _LogNormal(250, 0.8, 2048)
_LONG = _LogNormal(16_000, 0.6, 31_744), _LogNormal(500, 0.6, 1024)
MIXES = {
    "chat": _mix("chat", *_CHAT, batches=(16, 128)),
    "long-context": _mix("long-context", *_LONG, batches=(4, 32)),
    "speculative": replace(_mix("speculative", *_CHAT, (4, 32)), queries=4, tokens_per_step=3),
}


def of_prompts(lengths: tuple[int, ...]) -> Traffic:
    """Traffic for a server, where all that is known is some contexts."""
    output = _CHAT[1].median
    source = detail("given_lengths", prompts=[f"{length:,}" for length in lengths], output=output)
    return Traffic("given contexts", source, tuple((length, output, 1) for length in lengths))
