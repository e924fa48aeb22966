"""A server's traffic: the lengths of its requests, and the named mixes."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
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
    largest_batch: int = 128  # of requests that decode at once, if the cache holds that many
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

    @cached_property
    def lengths_as_text(self) -> str:
        """A part of the id of each question on it, which for a large log is slow to write."""
        return repr((self.requests, self.queries, *self.cached))

    @cached_property
    def _within(self) -> dict[int, "Traffic"]:
        return {}

    def within(self, max_context: int | None) -> "Traffic":
        """The recorded requests that a server of such a model accepts, or all if it accepts none.

        Lengths that were assumed or given are kept as they are.
        """
        if not max_context or not self.is_recorded:
            return self
        if max_context not in self._within:
            fits = self.columns[0] + self.columns[1] <= max_context
            accepted = self
            if fits.any() and not fits.all():
                requests, cached = compress(self.requests, fits), compress(self.cached, fits)
                accepted = replace(self, requests=tuple(requests), cached=tuple(cached))
            self._within[max_context] = accepted
        return self._within[max_context]

    @property
    def is_recorded(self) -> bool:
        """Whether its lengths tell of real requests."""
        return self.is_logged or self.source.kind == "agent_lengths"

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

    def lengths(self, stride: int = 1) -> list[int]:
        """Evenly spaced quantiles, so that the same mix always gives the same cases.

        An odd stride visits each once, in an order that is unrelated to that of another stride.
        """
        spread, count = NormalDist(0, self.sigma), _REQUESTS_IN_A_MIX
        exact = (self.median * math.exp(spread.inv_cdf((n + 0.5) / count)) for n in range(count))
        lengths = [min(round(length), self.most) for length in exact]
        return [lengths[n * stride % count] for n in range(count)]


def _mix(name: str, prompt: _LogNormal, output: _LogNormal, largest_batch: int) -> Traffic:
    lengths = zip(prompt.lengths(), output.lengths(stride=101), strict=True)
    source = detail("lognormal_lengths", prompt=prompt, output=output)
    return Traffic(name, source, tuple((*pair, 1) for pair in lengths), largest_batch)


def _agent_mix() -> Traffic:
    """Coding agents. docs/traffic.md credits the trace whose medians and means it follows."""
    prompt, output = _LogNormal(104_000, 0.6, 500_000), _LogNormal(216, 1.2, 8192)
    uncached = _LogNormal(730, 2.0, 100_000).lengths(stride=75)
    mix = _mix("agent", prompt, output, largest_batch=128)
    cached = (max(whole - new, 0) for whole, new in zip(prompt.lengths(), uncached, strict=True))
    source = detail("agent_lengths", prompt=prompt, output=output)
    return replace(mix, source=source, cached=tuple(cached))


_CHAT = _LogNormal(1000, 1.0, 6144), _LogNormal(250, 0.8, 2048)
_LONG = _LogNormal(16_000, 0.6, 31_744), _LogNormal(500, 0.6, 1024)
MIXES = {
    "chat": _mix("chat", *_CHAT, largest_batch=128),
    "long-context": _mix("long-context", *_LONG, largest_batch=32),
    "speculative": replace(_mix("speculative", *_CHAT, 32), queries=4, tokens_per_step=3),
    "agent": _agent_mix(),
}


def of_prompts(lengths: tuple[int, ...]) -> Traffic:
    """Traffic for a server, where all that is known is some contexts."""
    output = _CHAT[1].median
    source = detail("given_lengths", prompts=[f"{length:,}" for length in lengths], output=output)
    return Traffic("given contexts", source, tuple((length, output, 1) for length in lengths))
