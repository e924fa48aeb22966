"""A library's error or output as plain text. It needs no torch, so the supervisor uses it too."""

import re

from rich.text import Text

_MAX_REASON = 300
# Rules and frames at the ends of a line, drawn with punctuation or with box characters.
# The repeats are possessive, or a long rule in the middle of a line would take for ever.
_FRAME = r"(?:[-=*#~_+!]{3,}+|[\u2500-\u259f]|\s)++"
_ONLY_A_HEADING = re.compile(r"\W*(?:\w+ )?\w*(?:error|exception)\W*|.*:", re.I)


def without_colour(text: str) -> str:
    """Without a terminal's escape codes."""
    if "\x1b" not in text:
        return text
    return "\n".join(Text.from_ansi(line).plain.replace("\x1b", "") for line in text.splitlines())


def excerpt(text: str, most: int = 6000) -> str:
    """The start and the end of a long output, where its cause and its last words are."""
    if len(text) <= most:
        return text
    left_out = f"[{len(text) - most:,} characters are left out]"
    return f"{text[: most // 3]}\n{left_out}\n{text[most // 3 - most :]}"


def summary(error: BaseException) -> str:
    """The first line that says something. A heading such as `Error:` takes the next with it."""
    lines: list[str] = []
    for line in without_colour(str(error)).splitlines():
        line = re.sub(f"^{_FRAME}|{_FRAME}$", "", line[: 2 * _MAX_REASON])
        line = line.removeprefix(f"{type(error).__name__}:").strip()
        if any(character.isalnum() for character in line):
            lines.append(line)
            if not _ONLY_A_HEADING.fullmatch(line):
                break
    return ": ".join(line.removesuffix(":") for line in lines)[:_MAX_REASON]


def summary_with_type(error: BaseException) -> str:
    return f"{type(error).__name__}: {summary(error)}".removesuffix(": ")
