"""The checks that make up a verdict, each on inputs of its own. docs/method.md has the reasons."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.measure.contender import Contender, each
from attncore.measure.mask_probe import MaskProbe
from attncore.measure.placement import Placement
from attncore.measure.reference import reference
from attncore.measure.sample import Sample, some_groups, some_rows
from attncore.measure.values import Results, Values, random_values
from attncore.measure.verdict import Verdict, judge, non_finite

_SAME_MASK_TOLERANCE = 0.04


class Trials:
    def __init__(
        self, case: Case, contenders: list[Contender], places: dict[Contender, Placement]
    ) -> None:
        self.case, self.contenders, self._places = case, contenders, places
        self.device = places[contenders[0]].device
        self.values: Values

    def load(self, values: Values) -> None:
        self.values = values
        self.restore()

    def restore(self) -> None:
        for place in {self._places[c] for c in each(self.contenders)}:
            place.write(self.values)

    def on_timed_inputs(self, baseline: str) -> None:
        case = self.case
        sample = some_groups(case, self.device) if case.backward else None
        sample = sample or some_rows(case, self.device, trial=0)
        expected = reference(case, self.values, sample)
        checks = "float64 reference, fresh inputs after timing, mask probe"
        if case.dropout:
            checks += ", all at dropout 0; dropout's rate and scale checked statistically"
        kept: Tensor | None = None

        def look(c: Contender, results: Results) -> Verdict:
            nonlocal kept
            if c.choice.name == baseline:
                kept = results["out"].clone()
            if kept is not None:
                c.row["max_abs_diff"] = float((results["out"] - kept).abs_().max())
            verdict = judge(case, results, expected)
            c.row = verdict.figures | c.row | {"coverage": sample.coverage(case), "checks": checks}
            return verdict

        self._try(look)
        if case.dropout:
            self._try(lambda c, results: self._under_dropout(results), exact=False)

    def on_fresh_inputs(self) -> None:
        case, sample = self.case, some_rows(self.case, self.device, trial=1)
        values = random_values(case, self.device, "normal", trial=1)
        if values.do is not None:
            # With dO zero elsewhere, the sampled rows alone give every head's dK and dV.
            values.do.mul_(self._chosen(sample)[..., None])
            sample = replace(sample, has_key_gradients=True)
        self.load(values)
        expected = reference(case, values, sample)

        def look(c: Contender, results: Results) -> Verdict:
            verdict = judge(case, results, expected)
            c.row = verdict.figures | c.row
            problem = verdict.problem and f"right at first, but on fresh inputs {verdict.problem}"
            return replace(verdict, problem=problem)

        self._try(look)

    def on_mask_probe(self) -> None:
        probe = MaskProbe(self.case, self.device)
        self.load(probe.values())
        self._try(lambda c, results: probe.judge(results["out"]), forward_only=True)
        if self.case.dropout:
            self._try(lambda c, r: probe.judge_dropout(r["out"]), exact=False, forward_only=True)

    def _try(
        self,
        look: Callable[[Contender, Results], Verdict],
        exact: bool = True,
        forward_only: bool = False,
    ) -> None:
        for c in each(self.contenders):
            if c.verdict.problem:
                continue
            runner = c.exact if exact else c.timed
            with c.turn():
                results = runner.results(gated=True, forward_only=forward_only)
                verdict = look(c, results)
                runner.spoil(results)
                if verdict.problem and self.device.type == "cuda":
                    results = runner.results(gated=False, forward_only=forward_only)
                    verdict = self._blame_streams(verdict, look(c, results))
                    runner.spoil(results)
                c.record(verdict)
            if not c.running:
                self.restore()

    @staticmethod
    def _blame_streams(gated: Verdict, synchronised: Verdict) -> Verdict:
        if synchronised.problem:
            return synchronised
        why = "it is right only after a device-wide synchronisation, so it races or leaves work"
        return replace(gated, problem=f"{why} on another stream; without one, {gated.problem}")

    def _under_dropout(self, results: Results) -> Verdict:
        """The output is linear in V, so <O, dO> = <V, dV> if both passes drop the same weights."""
        for name, result in results.items():
            if verdict := non_finite(self.case, name, result):
                return verdict
        if self.values.do is None:
            return Verdict()
        terms = (results["out"].float() * self.values.do).unflatten(2, (self.case.heads_kv, -1))
        backward = (results["dv"].float() * self.values.v).sum(1)
        if (terms.sum((1, 3)) - backward).norm() > _SAME_MASK_TOLERANCE * terms.norm():
            return Verdict("dV does not use the dropout mask that the forward pass used")
        return Verdict()

    def _chosen(self, sample: Sample) -> Tensor:
        """[batch, slots, query heads], true for the sampled rows."""
        case = self.case
        chosen = torch.zeros(len(sample.groups), case.seq_len + 1, dtype=torch.bool)
        chosen[torch.arange(len(sample.groups))[:, None], torch.from_numpy(sample.rows)] = True
        by_head = chosen.to(self.device).view(case.batch, case.heads_kv, -1)[..., :-1]
        return by_head.repeat_interleave(case.group, dim=1).transpose(1, 2)
