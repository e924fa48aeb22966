"""From a recording's findings to a suite, with the notes that say what it leaves out."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from attncore.cases.build import make_case
from attncore.errors import InputError
from attncore.recording.findings import Findings, calls_text
from attncore.recording.patterns import BIAS, BY_HEAD, OTHER_MASK
from attncore.recording.tally import Counted


def suite_data(findings: Findings) -> dict[str, Any]:
    """What the suite's file holds. Its name is left to the file."""
    findings = replace(findings, left_out=findings.left_out.copy())
    kept: list[Counted] = []
    for counted in findings.tally.counted(findings.ranks):
        try:
            make_case(counted.call.sweep(counted.phase))
            kept.append(counted)
        except InputError as error:
            findings.leave_out(f"a suite cannot describe them ({error})", counted.calls)
    capture = {
        "device": ", ".join(sorted(findings.devices)),
        "gpu_share": findings.trusted_share and round(findings.trusted_share, 4),
        "notes": [*_counting(findings), *_share(findings), *_remarks(kept), *_grouping(kept)],
        "through": dict(findings.through.most_common()),
        "incomplete": findings.has_unseen_calls or any(map(_lacks_its_mask, kept)),
    }
    return {
        "baseline": "sdpa",
        "capture": {key: value for key, value in capture.items() if value},
        "sweep": [{"calls": each.calls} | each.call.sweep(each.phase) for each in kept],
    }


def _lacks_its_mask(counted: Counted) -> bool:
    return bool({OTHER_MASK, BIAS, BY_HEAD} & set(counted.call.layer.remarks))


def _counting(findings: Findings) -> list[str]:
    notes = sorted(findings.notes)
    notes += [f"Left out {calls_text(n)}: {reason}." for reason, n in findings.left_out.items()]
    if missing := findings.missing_ranks:
        notes.append(f"The calls of {missing:,} of the launch's ranks are not in this file.")
    if findings.ranks > 1:
        notes.append(f"Counts are one GPU's: the mean over {findings.ranks:,} ranks, rounded.")
    return notes


def _share(findings: Findings) -> list[str]:
    if findings.devices <= {"cpu"}:
        return []
    if findings.trusted_share is None:
        reason = "some calls were left out" if findings.left_out else findings.why_no_share
        reason = "some attention may have run unseen" if findings.has_unseen_calls else reason
        return [f"Attention's share of GPU time was not measured, since {reason}."]
    if (timed := findings.timed_calls) < (made := findings.through.total()):
        return [f"The share of GPU time is of the first {timed:,} of {made:,} calls."]
    return []


def _remarks(kept: list[Counted]) -> list[str]:
    numbers: dict[str, list[int]] = defaultdict(list)
    for number, counted in enumerate(kept, 1):
        for remark in counted.call.layer.remarks:
            numbers[remark].append(number)
    notes = []
    for remark, sweeps in numbers.items():
        calls = calls_text(sum(kept[number - 1].calls for number in sweeps))
        where = f"sweep{'s' if sweeps[1:] else ''} {', '.join(map(str, sweeps))}"
        notes.append(f"The {calls} of {where} {remark}.")
    return notes


def _grouping(kept: list[Counted]) -> list[str]:
    in_suite = [float(each.calls * each.call.work) for each in kept]
    in_program = [each.work for each in kept]
    if in_suite == in_program:
        return []
    return [
        "Calls of similar lengths are grouped, and one real call stands for each group. Their "
        f"queries × keys add up to {sum(in_suite) / sum(in_program):.0%} of the program's."
    ]
