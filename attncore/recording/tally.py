"""Counting calls in groups of similar lengths, in memory that does not grow with their number."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from attncore.recording.call import Call, Layer

MAX_GROUPS = 32  # each is a case to measure on every backend
_STEPS_PER_DOUBLING = 4  # so lengths in one group differ by less than 19%
_EXAMPLES_PER_DOUBLING = 32  # of work; a group keeps one call at each of these steps
_WIDEST_MERGE = 8  # steps; beyond a factor of 4, one length no longer stands for another


@dataclass
class Group:
    calls: int = 0
    work: float = 0  # of all its calls
    examples: dict[int, Call] = field(default_factory=dict)

    @property
    def typical(self) -> Call:
        """The real call whose work is nearest to the group's mean."""
        mean = self.work / self.calls
        return min(self.examples.values(), key=lambda call: abs(call.work - mean))


@dataclass(frozen=True)
class Counted:
    """A call that stands for `calls` similar ones, whose work adds up to `work`."""

    call: Call
    phase: str
    calls: int
    work: float


class _Key(NamedTuple):
    layer: Layer
    phase: str
    padded: bool
    steps: tuple[int, ...]  # of each of the call's sizes, on a logarithmic scale


class Tally:
    def __init__(self) -> None:
        self._groups: dict[_Key, Group] = {}

    def add(self, call: Call, phase: str, count: int = 1, total_work: float = 0) -> None:
        """A count of -1 takes a call back. `total_work` is for a call that stands for others."""
        batch, work = call.batch, call.work
        sizes = (
            len(batch.keys),
            batch.query_slots,
            batch.key_slots,
            math.sqrt(work),
            batch.pack_len or 0,
        )
        steps = tuple(_step(size, _STEPS_PER_DOUBLING) for size in sizes)
        group = self._groups.setdefault(_Key(call.layer, phase, batch.padded, steps), Group())
        group.calls += count
        group.work += total_work or count * work
        group.examples.setdefault(_step(work, _EXAMPLES_PER_DOUBLING), call)

    def counted(self, ranks: int = 1) -> list[Counted]:
        """One call for each group, the most work first. Too many groups are merged."""
        width = 1
        while len(groups := self._merged(width)) > MAX_GROUPS and width < _WIDEST_MERGE:
            width *= 2
        counted = [
            Counted(group.typical, key.phase, per_rank(group.calls, ranks), group.work / ranks)
            for key, group in groups.items()
        ]
        return sorted(counted, key=lambda each: -each.work * each.call.layer.heads[0])

    def _merged(self, width: int) -> dict[_Key, Group]:
        merged: dict[_Key, Group] = {}
        for key, group in self._groups.items():
            if group.calls:
                wider = tuple(math.ceil(step / width) for step in key.steps)
                into = merged.setdefault(key._replace(steps=wider), Group())
                into.calls += group.calls
                into.work += group.work
                into.examples |= group.examples
        return merged


def per_rank(calls: int, ranks: int) -> int:
    """The mean as a whole number. A call that any rank made is never rounded away."""
    return calls and max(round(calls / ranks), 1)


def _step(size: float, per_doubling: int) -> int:
    return math.ceil(per_doubling * math.log2(max(size, 1)))
