"""Caveats in words, from the templates in caveats.toml."""

import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from string import Formatter
from typing import Any

from attncore.caveat import Caveat, Severity
from attncore.models.samples import Sample
from attncore.report import units
from attncore.report.text.fields import VERDICT_TITLES
from attncore.report.units import listed

_TEMPLATES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def _sample(sample: Sample) -> str:
    size, text = "×".join(map(str, sample.resolution)), sample.patching.text_tokens
    words = f"an image of {size}"
    if sample.frames:
        words = f"a clip of {units.count(sample.frames, 'frame')} at {size}"
    if text is None:
        return words
    return f"{words}, with {text} text tokens" if text else f"{words}, with no text"


# What may follow the colon in a field, beside Python's own formats.
_FORMATS: dict[str, Callable[[Any], str]] = {
    "and": lambda words: listed(words, 12),
    "or": " or ".join,
    "case": lambda count: units.count(count, "case"),
    "request": lambda count: units.count(count, "request"),
    "result": lambda count: units.count(count, "result"),
    "sample": _sample,
    "family": lambda name: f"The family {name}" if name else "This config names no family, so it",
    "times": units.times,
    "share": units.share,
    "verdict": VERDICT_TITLES.__getitem__,
    "counts": lambda counts: ", ".join(f"{n:,} {name}" for name, n in counts.items()),
    "cases": lambda counts: ", ".join(f"{k} ({units.count(n, 'case')})" for k, n in counts.items()),
    "errors": lambda errors: listed([f"{units.share(e)} for {k}" for k, e in errors.items()]),
}


class _Wording(Formatter):
    def __init__(self, quote: Callable[[str], str]) -> None:
        quoting = {"name": quote, "names": lambda names: ", ".join(map(quote, names))}
        self.formats: dict[str, Any] = _FORMATS | quoting

    def format_field(self, value: Any, format_spec: str) -> Any:
        own_format = self.formats.get(format_spec)
        return own_format(value) if own_format else format(value, format_spec)


def sentence(caveat: Caveat, quote: Callable[[str], str] = str) -> str:
    return _Wording(quote).format(_TEMPLATES[caveat.kind], **caveat.facts)


def sentences(caveats: Iterable[Caveat], quote: Callable[[str], str] = str) -> list[str]:
    return list(dict.fromkeys(sentence(caveat, quote) for caveat in caveats))


def warnings(caveats: Iterable[Caveat]) -> list[str]:
    """What a reader must see beside the figures."""
    return sentences(caveat for caveat in caveats if caveat.severity > Severity.DETAIL)


def small_print(caveats: Iterable[Caveat]) -> list[str]:
    return sentences(caveat for caveat in caveats if caveat.severity == Severity.DETAIL)
