"""Which backend of the old run each backend of the new run is compared with."""

from collections.abc import Collection, Iterable

import pandas as pd

from attncore.errors import InputError, unknown


def read_renames(
    texts: Iterable[str], old: Collection[str], new: Collection[str]
) -> dict[str, str]:
    """From `OLD_BACKEND=NEW_BACKEND`, the old name for each new one."""
    renames: dict[str, str] = {}
    for text in texts:
        for now, was in _read(text, old, new).items():
            if renames.setdefault(now, was) != was:
                raise InputError(f"--as: {now} is paired with both {renames[now]} and {was}")
    return renames


def renamed(before: pd.DataFrame, renames: dict[str, str], new: Collection[str]) -> pd.DataFrame:
    """The old run's rows under their new names. A name that the new run still has also stays."""
    gone = {*renames, *(was for was in renames.values() if was not in new)}
    moved = [before[before["backend"] == was].assign(backend=now) for now, was in renames.items()]
    return pd.concat([before[~before["backend"].isin(gone)], *moved], ignore_index=True)


def _read(text: str, old: Collection[str], new: Collection[str]) -> dict[str, str]:
    # A name with options has `=` in it too, so each one is tried as the divider.
    cuts = [at for at, character in enumerate(text) if character == "="]
    splits = [(text[:at].strip(), text[at + 1 :].strip()) for at in cuts]
    if not splits:
        raise InputError(f"--as {text}: write it as OLD_BACKEND=NEW_BACKEND")
    for was, now in splits:
        # A kernel's name without options stands for each of its series.
        suffixes = [name.removeprefix(was) for name in old if f"{name}:".startswith(f"{was}:")]
        if pairs := {now + suffix: was + suffix for suffix in suffixes if now + suffix in new}:
            return pairs
    for was, now in splits:
        if was in old:
            raise InputError(f"--as {text}: in the new run, {unknown('backend', now, new)}")
    was = next((was for was, now in splits if now in new), splits[0][0])
    raise InputError(f"--as {text}: in the old run, {unknown('backend', was, old)}")
