"""Giving a suite's cases a user's `mask_mod` and `score_mod`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from attncore.cases.case import Case
from attncore.cases.only import select
from attncore.errors import InputError

# It calls the functions on each case, and adds what they compute. None: they hide every key.
Identify = Callable[[Sequence[Case]], list[Case | None]]

HIDES_EVERY_KEY = "the mask hides every key"


@dataclass(frozen=True)
class FunctionNames:
    mask_mod: str | None = None
    score_mod: str | None = None

    def __bool__(self) -> bool:
        return bool(self.mask_mod or self.score_mod)

    def obstacle(self, case: Case) -> str | None:
        """Why a case cannot take these functions."""
        if self and case.kind.tiled:
            return "a video's tiles are its mask"
        if self and case.batch_invariant:
            return "a function may depend on a request's place in the batch"
        if self and case.pack_len:
            return "packed documents are a mask of their own"
        if self.score_mod and case.dropout:
            return "dropout cannot be checked under a score function"
        return None

    def given_to(self, case: Case) -> Case:
        return replace(case, mask_mod=self.mask_mod, score_mod=self.score_mod)


@dataclass(frozen=True)
class Selection:
    cases: dict[Case, Case]  # each as it is run, by the suite's own case
    left_out: list[str]  # a reason for each case that cannot take the functions


def select_with(
    names: FunctionNames, cases: Sequence[Case], only: Sequence[str], identify: Identify
) -> Selection:
    """A case's id depends on the functions, so `--only case_id` is applied last."""
    if not names:
        return Selection({case: case for case in select(cases, only)}, [])
    cases = select(cases, without_ids(only))
    able = [case for case in cases if not names.obstacle(case)]
    identified = identify([names.given_to(case) for case in able])
    kept = {case: found for case, found in zip(able, identified, strict=True) if found}
    left_out = [names.obstacle(case) or HIDES_EVERY_KEY for case in cases if case not in kept]
    if not kept:
        raise InputError(f"no case can take the function: {'; '.join(dict.fromkeys(left_out))}")
    chosen = set(select(list(kept.values()), only))
    return Selection({case: found for case, found in kept.items() if found in chosen}, left_out)


def without_ids(only: Sequence[str]) -> list[str]:
    return [condition for condition in only if condition.partition("=")[0].strip() != "case_id"]
