"""The one exception that users are meant to see."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and stands alone."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Starts the message of an InputError with the place, such as a row, that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def reporting_os_errors(failure: str) -> Iterator[None]:
    """Turns an OSError into an InputError. `failure` is such as "cannot read a.csv"."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {error.strerror}") from None


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        return InputError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    hint = f"; choose from {', '.join(names)}" if names else ""
    return InputError(f"unknown {kind} {name!r}{hint}")
