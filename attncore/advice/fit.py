"""A time as a function of a step's sizes, fitted to measured steps."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from attncore.cases.case import MOST_DECODE_QUERIES, Case
from attncore.cases.masks.band import Band
from attncore.cases.masks.top_k import TopK

_FOLDS = 8
_REACH = 2.0  # the distance between two positions at which a step counts half for the other
# A kernel is as slow as its total work spread over the card, or as its longest request on a part
# of the card. Where one gives way to the other is not known, so the fit chooses among these.
_REQUESTS_AT_ONCE = (2, 4, 8, 16, 32, 64, 128)
_QUERIES_AT_ONCE = (256, 1024)
_LENGTH_FIELDS = (
    *("batch", "seq_len", "kv_len", "requests", "q_lengths", "lengths"),
    *("min_len", "median_len", "len_sigma"),
)

Floats = NDArray[np.float64]
Predictor = Callable[
    [Floats, Floats], Floats
]  # from some steps' terms and positions to their times


@dataclass(frozen=True)
class StepSizes:
    """What decides a step's time. Pairs are of a query and a key that it sees."""

    requests: int  # that decode
    keys: int  # of all those requests
    longest: int
    pairs: int
    most_pairs: int  # of one request
    chunk_queries: int
    chunk_keys: int
    chunk_pairs: int

    @classmethod
    def of(cls, case: Case) -> "StepSizes":
        queries, keys = np.array([case.query_lengths, case.key_lengths], dtype=np.int64)
        assert isinstance(case.mask, Band | TopK)
        pairs, decodes = case.mask.pairs(queries, keys), queries <= MOST_DECODE_QUERIES
        return cls(
            requests=int(decodes.sum()),
            keys=int(keys[decodes].sum()),
            longest=int(keys[decodes].max(initial=0)),
            pairs=int(pairs[decodes].sum()),
            most_pairs=int(pairs[decodes].max(initial=0)),
            chunk_queries=int(queries[~decodes].sum()),
            chunk_keys=int(keys[~decodes].sum()),
            chunk_pairs=int(pairs[~decodes].sum()),
        )

    @property
    def extents(self) -> tuple[float, ...]:
        """Each must be within what was measured. The last is the skew."""
        skew = self.longest * self.requests / self.keys if self.keys else 1
        return self.requests, self.keys, self.longest, self.chunk_queries, self.chunk_keys, skew

    @property
    def position(self) -> Floats:
        """Steps that are near each other here are alike."""
        mean = self.keys / max(self.requests, 1)
        return np.log1p([self.requests, mean, self.longest, self.chunk_queries, self.chunk_keys])

    @property
    def terms(self) -> list[float]:
        """Amounts of work, of which a time is taken to be a weighted sum."""
        seen_by_a_query = self.chunk_pairs / max(self.chunk_queries, 1)
        # How many requests share the card with the longest one. That is always the same for some
        # kernels. Others split it less as the batch grows, or stop splitting it at some size.
        sharing = [
            count
            for most in _REQUESTS_AT_ONCE
            for count in (most, min(self.requests, most), most if self.requests > most else 0)
        ]
        return [
            *(1, self.requests, self.keys, self.longest, self.requests * self.longest),
            *(self.pairs, self.pairs**0.5, self.most_pairs),
            *(max(self.pairs, count * self.most_pairs) for count in sharing),
            *(self.chunk_queries, self.chunk_keys, self.chunk_pairs, seen_by_a_query),
            *(max(self.chunk_pairs, count * seen_by_a_query) for count in _QUERIES_AT_ONCE),
        ]


def kind_of_step(case: Case) -> Hashable:
    """All that a case is, but for its lengths. Each kind has a fit of its own."""
    shape = tuple(value for name, value in case.to_json().items() if name not in _LENGTH_FIELDS)
    decodes = {queries for queries in case.query_lengths if queries <= MOST_DECODE_QUERIES}
    chunks = sum(queries > MOST_DECODE_QUERIES for queries in case.query_lengths)
    return shape, frozenset(decodes or {1}), chunks


def is_within(step: StepSizes, measured: Sequence[StepSizes]) -> bool:
    return bool(_are_within(np.array([step.extents]), np.array([s.extents for s in measured]))[0])


def _are_within(extents: Floats, measured: Floats) -> NDArray[np.bool_]:
    inside = (measured.min(axis=0) <= extents) & (extents <= measured.max(axis=0))
    return np.asarray(inside.all(axis=1))


class Fit:
    """A sum of terms with no negative weight. What that misses is interpolated between steps."""

    def __init__(self, steps: Sequence[StepSizes], times: Sequence[float]) -> None:
        self._steps, self._times = steps, np.array(times)
        self._terms = np.array([step.terms for step in steps], dtype=np.float64)
        self._positions = np.array([step.position for step in steps])

    def time(self, step: StepSizes) -> float:
        return float(self._from_all_steps(np.array([step.terms]), np.array([step.position]))[0])

    @cached_property
    def _from_all_steps(self) -> Predictor:
        return self._solve(np.ones(len(self._times), dtype=bool))

    def error(self, step: StepSizes) -> float:
        """The mean relative error on held-out steps, of which those near this one count most."""
        positions, errors = self._held_out
        distances = np.linalg.norm(positions - step.position, axis=1)
        return float(np.average(errors, weights=1 / (1 + (distances / _REACH) ** 2)))

    @cached_property
    def _held_out(self) -> tuple[Floats, Floats]:
        """The measured steps' positions, and the error at each of a fit that did not see it.

        A step that lies outside the range of that fit would not be estimated, so it does not count,
        unless all do.
        """
        extents = np.array([step.extents for step in self._steps])
        errors, counts = np.zeros(len(extents)), np.zeros(len(extents), dtype=bool)
        for fold in range(_FOLDS):
            unseen = np.arange(len(extents)) % _FOLDS == fold
            estimates = self._solve(~unseen)(self._terms[unseen], self._positions[unseen])
            errors[unseen] = abs(estimates / self._times[unseen] - 1)
            counts[unseen] = _are_within(extents[unseen], extents[~unseen])
        counts |= not counts.any()
        return self._positions[counts], errors[counts]

    def _solve(self, known: NDArray[np.bool_]) -> Predictor:
        # These take half a second to import, and most answers need no estimate.
        from scipy.interpolate import RBFInterpolator
        from scipy.optimize import nnls

        times, scale = self._times[known], np.maximum(self._terms.max(axis=0), 1)
        own = self._terms[known] / scale
        # Dividing by the times makes it minimise relative errors.
        weights, _ = nnls(own / times[:, None], np.ones(len(times)), maxiter=1000)

        def weighted_sum(scaled: Floats) -> Floats:
            return np.asarray(np.maximum(scaled @ weights, times.min() / 2))

        missed = RBFInterpolator(
            self._positions[known],
            np.log(times / weighted_sum(own)),
            kernel="inverse_quadratic",
            epsilon=1 / _REACH,
            smoothing=0.1,
            degree=-1,
        )
        return lambda terms, positions: weighted_sum(terms / scale) * np.exp(missed(positions))
