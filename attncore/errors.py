"""The one exception that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and stands alone."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        return InputError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    hint = f"; choose from {', '.join(names)}" if names else ""
    return InputError(f"unknown {kind} {name!r}{hint}")
