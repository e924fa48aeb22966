"""A server's traffic: the lengths of its requests, and the named mixes."""

import math
from dataclasses import dataclass, field, replace
from statistics import NormalDist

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
