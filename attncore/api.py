"""The functions of `attncore`. Each imports the engine only when it is called."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attncore.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from attncore.advice.advice import Advice
    from attncore.cases.suite import Suite
    from attncore.recording.session import Calls
    from attncore.store.runs import Store

Pathish = str | PathLike[str]
Sizes = int | str | Iterable[int | str]


def run(
    suite: Pathish | Mapping[str, Any],
    *,
    backends: str | Iterable[str] = (),
    kernels: str | Iterable[str] = (),
    tensors: Pathish | None = None,
    tensors_layout: str | None = None,
    mask: str | None = None,
    score_mod: str | None = None,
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
    from attncore.backends.user.functions import FunctionFiles
    from attncore.jobs.launch import launch
    from attncore.jobs.request import Request

    for name, given in (("mask", mask), ("score_mod", score_mod)):
        if not isinstance(given, str | None):
            raise InputError(f"{name}: takes text such as 'mine.py:{name}'; check takes a function")
    request = Request(
        _suite(suite),
        backends=_texts("backends", backends, "sdpa"),
        kernels=_texts("kernels", kernels, "mine.py:attention"),
        tensors=str(Path(_path("tensors", tensors)).resolve()) if tensors else None,
        tensors_layout=tensors_layout,
        functions=FunctionFiles.find(mask, score_mod),
        only=_texts("only", only, "batch=1"),
        label=str(label),
        check_only=check_only,
        device=str(device),
        timeout_s=timeout,
        force=force,
        ray=ray,
    )
    with launch(request, _store(results)) as (_, carry_out):
        return _with_rates(carry_out(lambda progress: None).frame())


def check(
    fn: Callable[..., Any],
    suite: Pathish | Mapping[str, Any] = "edge-cases",
    *,
    mask: Callable[..., Any] | None = None,
    score_mod: Callable[..., Any] | None = None,
    only: str | Iterable[str] = (),
    device: "str | torch.device" = "auto",
) -> "pd.DataFrame":
    """Checks a function on a suite's cases, in this process. Nothing is timed or saved.

    Returns a row for each case, as `run` does. Raises AssertionError, with the reasons, if the
    function is wrong, crashes or runs out of memory on any case, or if it runs none. Bad input
    raises ValueError. `mask` and `score_mod` are as FlexAttention takes them, for every case.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line and the reasons, not this code
    from attncore.cases.masks.function import Functions
    from attncore.jobs.in_process import check_function, complaint
    from attncore.store.schema import to_table

    if not callable(fn):
        hint = "; attncore.run(..., kernels=...) takes a file" if isinstance(fn, str) else ""
        raise InputError(f"check: takes a function of q, k and v, not a {type(fn).__name__}{hint}")
    for name, given in (("mask", mask), ("score_mod", score_mod)):
        if given is not None and not callable(given):
            raise InputError(f"{name}: takes a function, not a {type(given).__name__}")
    conditions = _texts("only", only, "batch=1")
    rows = check_function(fn, _suite(suite), Functions(mask, score_mod), conditions, str(device))
    if message := complaint(rows):
        raise AssertionError(message)
    return _with_rates(to_table(rows).to_pandas())


def advise(
    model: Pathish,
    *,
    engine: str | None = None,
    traffic: Pathish | None = None,
    tp: int | None = None,
    dtype: str | None = None,
    kv_dtype: str | None = None,
    page_size: int | None = None,
    contexts: Sizes = (),
    batches: Sizes = (),
    decode_batches: Sizes = (),
    resolution: str | None = None,
    frames: int | None = None,
    stages: str | Iterable[str] = (),
    backends: str | Iterable[str] = (),
    card: str | None = None,
    eager: bool = False,
    measure: bool = False,
    grid: bool = False,
    verify: bool = False,
    engine_python: Pathish | None = None,
    device: str = "auto",
    ray: str | None = None,
    results: Pathish | None = None,
) -> "Advice":
    """What to set for a model, as `attncore advise` says it, whose options these are.

    `model` is a preset, a Hugging Face id or config, or a captured suite. Bad input raises
    ValueError.
    """
    from attncore.advice.advice import answer
    from attncore.advice.question import ask
    from attncore.cases.case import parse_field
    from attncore.jobs.advice_run import advice_request, check_measuring_options
    from attncore.jobs.launch import launch
    from attncore.models import captured
    from attncore.models.presets import load_model
    from attncore.traffic.logs import load_traffic
    from attncore.traffic.usage import Usage, frame_count, resolution_of, sizes, stage_names
    from attncore.trials import verify as trials

    if not isinstance(tp, int | None):
        raise InputError(f"tp: takes a whole number, not {tp!r}")
    name = _path("model", model)
    usage = Usage(
        tensor_parallel=tp,
        dtype=dtype,
        page_size=None if page_size is None else parse_field("page_size", page_size),
        contexts=sizes("context", contexts),
        batches=sizes("batch", batches),
        decode_batches=sizes("batch", decode_batches),
        stages=stage_names(_texts("stages", stages, "decode")),
        kv_dtype=kv_dtype,
        traffic=load_traffic(_path("traffic", traffic)) if traffic else None,
        eager=eager,
        resolution=resolution_of(resolution),
        frames=frame_count(frames),
    )
    question = ask(
        captured.read(name) if name.lower().endswith(".toml") else load_model(name),
        engine and str(engine).strip().lower(),
        usage,
        _texts("backends", backends, "sdpa"),
    )
    store = _store(results)
    python = _path("engine_python", engine_python) if engine_python else None
    check_measuring_options(measure, grid, verify, python, card, device, ray)
    if measure:
        with launch(advice_request(question, str(device), ray, grid), store) as (_, carry_out):
            card = carry_out(lambda progress: None).devices[0]
    if verify:
        card = trials.verify(question, store, python)
    return answer(question, store, card)


def capture(
    *, save_tensors: Pathish | None = None, layer: int = 0
) -> "AbstractContextManager[Calls]":
    """Records the attention calls of a `with` block, without changing their results.

    Afterwards, what it yielded has `suite`, `notes`, `gpu_share` and `save(path)`. With
    `save_tensors`, that folder gets Q, K and V of call number `layer`, counting from 0.
    """
    from attncore.recording.session import recording

    folder = Path(_path("save_tensors", save_tensors)).absolute() if save_tensors else None
    return recording(folder, layer)


def load(run: Pathish | None = None, *, results: Pathish | None = None) -> "pd.DataFrame":
    """A run by its label, its id or the start of it, or its file; by default, your newest.

    One row for each case and backend: the file's columns, and for `ok` and `approximate` rows
    `speedup` (over the run's baseline), `tflops` and `gbps`, all by device time.
    """
    store = _store(results)
    found = store.find(_path("run", run) if run else None)
    if not run and found.origin == "example":  # which a script would take for its own numbers
        raise InputError(f"there are no runs in {store.root}; {found.id} is a shipped example")
    return _with_rates(found.frame())


def _store(results: Pathish | None) -> "Store":
    from attncore.store.runs import Store

    return Store(_path("results", results) if results else None)


def _suite(source: Pathish | Mapping[str, Any]) -> "Suite":
    from attncore.cases.suite import load_suite, suite_from_data

    if not isinstance(source, Mapping):
        return load_suite(_path("suite", source))
    data = dict(source) if "sweep" in source else {"sweep": [dict(source)]}
    return suite_from_data({"name": "python"} | data)


def _path(name: str, given: object) -> str:
    if not isinstance(given, str | PathLike):
        raise InputError(f"{name}: takes a name or a path, not {given!r:.60}")
    return str(fspath(given))


def _texts(name: str, given: str | Iterable[str], example: str) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(text, str) for text in texts) or isinstance(given, Mapping):
        raise InputError(f"{name}: takes text such as {example!r}, not {given!r}")
    return texts


def _with_rates(frame: "pd.DataFrame") -> "pd.DataFrame":
    from attncore.analysis.speedups import with_speedups
    from attncore.result import PASSED

    rated, passed = with_speedups(frame), frame["status"].isin(PASSED)
    return frame.assign(
        **{name: rated[name].where(passed) for name in ("speedup", "tflops", "gbps")}
    )
