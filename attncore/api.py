"""`attncore.run` and `attncore.load`. Each imports the engine only when it is called."""

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from attncore.cases.suite import Suite
    from attncore.store.runs import Run

Pathish = str | PathLike[str]


def run(
    suite: Pathish | Mapping[str, Any],
    *,
    backends: str | Iterable[str] = (),
    kernels: str | Iterable[str] = (),
    tensors: Pathish | None = None,
    tensors_layout: str | None = None,
    only: str | Iterable[str] = (),
    label: str = "",
    check_only: bool = False,
    device: str = "auto",
    timeout: float = 300,
    force: bool = False,
    ray: str | None = None,
    results: Pathish | None = None,
) -> "pd.DataFrame":
    """Checks and times a suite as `attncore run` does, saves the run, and returns it like `load`.

    `suite` is a built-in name, a file, or a dict: a whole suite, or the fields of one sweep.
    A kernel that fails is a row with its `status`; bad input raises ValueError.
    """
    from pathlib import Path

    from attncore.jobs.launch import launch
    from attncore.jobs.request import Request
    from attncore.store.runs import Store

    request = Request(
        _suite(suite),
        backends=_texts("backends", backends, "sdpa"),
        kernels=_texts("kernels", kernels, "mine.py:attention"),
        tensors=str(Path(tensors).resolve()) if tensors else None,
        tensors_layout=tensors_layout,
        only=_texts("only", only, "batch=1"),
        label=str(label),
        check_only=check_only,
        device=str(device),
        timeout_s=timeout,
        force=force,
        ray=ray,
    )
    with launch(request, Store(fspath(results) if results else None)) as (_, carry_out):
        return _frame(carry_out(lambda progress: None))


def load(run: Pathish | None = None, *, results: Pathish | None = None) -> "pd.DataFrame":
    """A run by its id, the start of its id, or its parquet file; by default, your newest.

    One row for each case and backend: the file's columns, and for `ok` and `approximate` rows
    `speedup` (over the run's baseline), `tflops` and `gbps`, all by device time.
    """
    from attncore.errors import InputError
    from attncore.store.runs import Store

    store = Store(fspath(results) if results else None)
    found = store.find(fspath(run) if run else None)
    if not run and found.origin == "example":  # which a script would take for its own numbers
        raise InputError(f"there are no runs in {store.root}; {found.id} is a shipped example")
    return _frame(found)


def _suite(source: Pathish | Mapping[str, Any]) -> "Suite":
    from attncore.cases.suite import load_suite, suite_from_data

    if not isinstance(source, Mapping):
        return load_suite(fspath(source))
    data = dict(source) if "sweep" in source else {"sweep": [dict(source)]}
    return suite_from_data({"name": "python"} | data)


def _texts(name: str, given: str | Iterable[str], example: str) -> tuple[str, ...]:
    from attncore.errors import InputError

    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(text, str) for text in texts) or isinstance(given, Mapping):
        raise InputError(f"{name}: takes text such as {example!r}, not {given!r}")
    return texts


def _frame(saved: "Run") -> "pd.DataFrame":
    from attncore.report.speedups import with_speedups
    from attncore.result import PASSED

    frame = saved.frame()
    rated, passed = with_speedups(frame), frame["status"].isin(PASSED)
    return frame.assign(
        **{name: rated[name].where(passed) for name in ("speedup", "tflops", "gbps")}
    )
