"""Text without folders, host names and user names, since results get mailed around."""

import contextlib
import getpass
import os
import platform
import re
from collections.abc import Mapping
from typing import Any

_FREE_TEXT = ("reason", "note", "detail", "baseline_note")
_ORDINARY_WORDS = ("root", "user")  # as names, they give nobody away
# The folders of a path that leads out of the working folder.
FOLDERS = re.compile(
    r"""
      (?<=["']) (?:~\w*|\.\.)? / [^"'\n]* / (?=[^"'/\n]*["'])  # in quotes, it may hold spaces
    | (?: (?<![\w.>)\]/]) (?:~\w*|\.\.)? | (?<=-[IL]) | (?<=file:)// )  # bare, -I/x or file:///x
      / (?:[^\s/"':,()]+/)+
    """,
    re.VERBOSE,
)


def anonymous_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Only the machine that made a row knows which names to look for."""
    return {**row, **{name: _anonymous(row[name]) for name in _FREE_TEXT if row.get(name)}}


def without_names(text: str) -> str:
    """With HOST and USER for this machine's name, short or in full, and its user's."""
    host = platform.node()
    names = [(host, "HOST"), (host.partition(".")[0], "HOST")]
    with contextlib.suppress(KeyError, OSError):
        names.append((getpass.getuser(), "USER"))
    for name, stand_in in names:
        if len(name) > 1 and name not in _ORDINARY_WORDS:
            spellings = f"{re.escape(name)}|{re.escape(name.lower())}"
            text = re.sub(rf"(?<![^\W_])(?:{spellings})(?![^\W_])", stand_in, text)
    text = re.sub(r"\bHOST(?:\.[\w-]+){2,}", "HOST", text)
    return re.sub(r"(?<![\w.-])[\w.-]+@HOST\b|\bUSER@[\w-]+(?:\.[\w-]+)*", "USER@HOST", text)


def _anonymous(text: str) -> str:
    text = text.replace(os.path.expanduser("~") + "/", "/home/")  # it may hold spaces
    return without_names(FOLDERS.sub(".../", text)).encode(errors="replace").decode()
