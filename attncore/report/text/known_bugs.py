"""Known bugs, and whether they showed, in words."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from html import escape

from attncore.analysis.known_bugs import Answer, BugResult
from attncore.cases.bugs import Bug
from attncore.report.text import Line
from attncore.report.units import count

_LINK_ATTRIBUTES = 'target="_blank" rel="noopener noreferrer" style="color: inherit"'
_ANSWERS = {
    Answer.SHOWED: Line("showed", "bad"),
    Answer.NOT_TRIED: Line("could not be tried", "warn"),
    Answer.DID_NOT_SHOW: Line("did not show", "good"),
}


def summary(found: list[BugResult]) -> str:
    """A bug showed if it did on any backend, and did not show only if it was tried on all."""
    answers: dict[Bug, set[Answer]] = defaultdict(set)
    for result in found:
        answers[result.bug].add(result.answer)
    counts = Counter(map(min, answers.values()))
    partly = {Answer.NOT_TRIED, Answer.DID_NOT_SHOW} in answers.values()
    return (
        f"Of {count(len(answers), 'known bug')}, {counts[Answer.SHOWED]} showed, "
        f"{counts[Answer.DID_NOT_SHOW]} did not show and {counts[Answer.NOT_TRIED]} could not be "
        f"tried{' on every backend' if partly else ''}."
    )


def for_terminal(found: list[BugResult]) -> Iterator[Line]:
    if found:
        yield Line(f"\n{summary(found)}", "title")
    for bug, results in itertools.groupby(found, lambda result: result.bug):
        yield Line("\n".join(["", *filter(None, (bug.about, bug.link))]))
        for result in results:
            answer, tone = _ANSWERS[result.answer]
            why = f" ({result.failure})" if result.failure else ""
            yield Line(f"  {result.backend}: {answer}{why}", tone)


def html_table(found: list[BugResult]) -> str:
    """All of a row's text stays text, except a link that is a web address."""
    lines = ["<th>known bug</th><th>backend</th><th>in this run</th><th>result</th>"]
    for result in found:
        bug, link = result.bug, escape(result.bug.link)
        if bug.has_web_link:
            link = f'<a href="{link}" {_LINK_ATTRIBUTES}>{link}</a>'
        about = "<br>".join(filter(None, (escape(bug.about), link)))
        answer = _ANSWERS[result.answer].text
        answer = f"<b>{answer}</b>" if result.answer == Answer.SHOWED else answer
        lines.append(
            f'<td class="whole">{about}</td><td class="short">{escape(result.backend)}</td>'
            f'<td class="short">{answer}</td>'
            f'<td class="whole">{escape(result.failure or "correct")}</td>'
        )
    return f'<table class="facts stacked">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'
