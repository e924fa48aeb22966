"""The search for one backend's failures: draw a case, check it, and shrink it if it fails.

It has no clock, so a seed always gives the same course. Its caller stops it, at any moment, by
raising an exception; what has been found until then stays in `drawn` and `findings`.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from attncore.cases.case import Case
from attncore.cases.only import meets
from attncore.errors import InputError
from attncore.fuzz.draw import Drawer
from attncore.fuzz.recipe import complexity, traits
from attncore.fuzz.shrink import shrink
from attncore.result import FAILURES, PASSED, Result, Status

_MOST_DRAWS = 4000  # in a row without a case that runs; then there is taken to be none left
_MOST_SKIPS = 50  # of cases in a row that are likely to teach nothing new
_REFUSALS_TO_LEARN = 4


@dataclass
class Finding:
    first: Case  # as it was drawn
    case: Case  # the simplest that is known to fail alike
    result: Result
    shrunk: bool = False  # shrinking came to its end
    intermittent: bool = False  # the case passed when it was checked again

    def may_explain(self, case: Case, result: Result) -> bool:
        return _symptom(result) == _symptom(self.result) and traits(self.case) <= traits(case)


@dataclass
class Search:
    drawer: Drawer
    refusal: Callable[[Case], str | None]  # what is known to be unsupported without asking
    check: Callable[[Case], Result]
    drawn: dict[Case, Result] = field(default_factory=dict)  # the drawn cases that were supported
    findings: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._numbers = itertools.count()
        self._results: dict[Case, Result] = {}
        self._tries_to_shrink = 0
        self._is_checking = False
        self._supported: set[str] = set()  # the traits of the cases that ran
        self._refused: Counter[str] = Counter()
        self._refusals: dict[str, tuple[int, str]] = {}  # by workload, that of its plainest case
        self._invalid: Counter[str] = Counter()  # why draws gave no case that the pins allow

    @property
    def obstacle(self) -> str | None:
        """The likeliest reason why no case ran."""
        if self._is_checking and len(self._results) < _MOST_SKIPS:
            return None  # it was stopped early on, in what may have been its first case
        if self._refusals:
            reasons = (f"{name}: {why}" for name, (_, why) in self._refusals.items())
            return f"Even the plainest cases were refused ({'; '.join(reasons)})"
        for reason, _ in self._invalid.most_common(1):
            return f"No case could be drawn: {reason}"
        return None

    @property
    def passed(self) -> bool:
        """Whether the backend passed some case, and failed none."""
        return not self.findings and any(each.status in PASSED for each in self.drawn.values())

    def step(self) -> bool:
        """Checks one more case, and shrinks it if it fails. False if no case is left to draw."""
        if not (case := self._run_a_new_case()):
            return False
        if (result := self.drawn[case]).status in FAILURES:
            self._follow_up(case, result)
        return True

    def _run_a_new_case(self) -> Case | None:
        skips = 0
        for number in itertools.islice(self._numbers, _MOST_DRAWS):
            try:
                case = self.drawer.case(number)
            except InputError as error:
                self._invalid[str(error)] += 1
                continue
            if case in self.drawn:
                continue
            if not meets(case, self.drawer.pins):
                self._invalid["the fields in --only do not go together"] += 1
            elif reason := self.refusal(case):
                self._note_refusal(case, reason)
            elif self._is_unpromising(case) and skips < _MOST_SKIPS:
                skips += 1
            elif (result := self._result(case)).status == Status.UNSUPPORTED:
                self._learn_from_refusal(case, result)
                skips = 0
            else:
                self._supported |= traits(case)
                self.drawn[case] = result
                return case
        return None

    def _is_unpromising(self, case: Case) -> bool:
        """Whether it will probably be refused, or crash or hang in a way that is known."""
        has = traits(case)
        if any(self._refused[trait] >= _REFUSALS_TO_LEARN for trait in has - self._supported):
            return True
        costly = (found for found in self.findings if found.result.status != Status.WRONG)
        return any(traits(found.case) and traits(found.case) <= has for found in costly)

    def _note_refusal(self, case: Case, reason: str) -> None:
        refusal = len(traits(case)), reason
        self._refusals[case.workload] = min(refusal, self._refusals.get(case.workload, refusal))

    def _learn_from_refusal(self, case: Case, result: Result) -> None:
        self._note_refusal(case, result.reason or "it is unsupported")
        if len(untried := traits(case) - self._supported) == 1:
            self._refused.update(untried)

    def _result(self, case: Case) -> Result:
        if case not in self._results:
            self._is_checking = True
            self._results[case] = self.check(case)
            self._is_checking = False
        return self._results[case]

    def _follow_up(self, case: Case, result: Result) -> None:
        """Shrinks a failure, and keeps it unless it ends as one that is known."""
        finding = Finding(case, case, result)
        earlier = list(self.findings)
        if not any(known.may_explain(case, result) for known in earlier):
            self.findings.append(finding)  # now, since the time may run out while it shrinks
        elif result.status != Status.WRONG or self._tries_to_shrink >= 2 * len(self.drawn):
            return  # wrong outputs all look alike, so those are shrunk when there is time to spare
        self._shrink(finding)
        for at, known in enumerate(earlier):
            same_traits = traits(known.case) == traits(finding.case)
            if same_traits and _symptom(known.result) == _symptom(result):
                earlier[at] = min(known, finding, key=lambda found: complexity(found.case))
                self.findings = earlier
                return
        self.findings = [*earlier, finding]
        if result.status == Status.WRONG:
            finding.intermittent = self.check(finding.case).status not in FAILURES

    def _shrink(self, finding: Finding) -> None:
        def allowed(case: Case) -> bool:
            return meets(case, self.drawer.pins) and not self.refusal(case)

        def fails_alike(case: Case) -> bool:
            self._tries_to_shrink += case not in self._results
            return _symptom(self._result(case)) == _symptom(finding.result)

        for case in shrink(finding.case, allowed, fails_alike):
            finding.case, finding.result = case, self._results[case]
        finding.shrunk = True


def _symptom(result: Result) -> tuple[Status, str]:
    """Which check finds a wrong output varies with the size, but a crash keeps its message."""
    message = (result.reason or "") if result.status == Status.CRASHED else ""
    return result.status, re.sub(r"0x[\da-f]+|\d+", "N", message)
