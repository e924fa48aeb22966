"""The Run page's choice of backends and of the baseline, which starts from the suite's own."""

from dataclasses import replace

import streamlit as st

from attncore.backends.choice import choose_named, folder_kernels, kernels_in_folder
from attncore.backends.table import BACKENDS
from attncore.cases.suite import Suite
from attncore.errors import InputError
from attncore.jobs.probe import Machine
from attncore.selection import default_backends
from pages.widgets import query, text, url

_KEYS = ("backend", "baseline")


def keep_apart(source: str) -> None:
    """Each source of shapes has its own choice, which never carries over to another suite."""
    kept = st.session_state.setdefault("run_backends", {})
    last = query.visit().get("source", source)
    kept[last] = {key: query.get_all(key) for key in _KEYS}
    for key in _KEYS if source != last else ():
        if values := kept.get(source, {}).get(key):
            query.put(key, values)
        else:
            query.drop(key)
    query.visit()["source"] = source


def with_backends(suite: Suite, machine: Machine | None, uploaded: bool) -> Suite:
    """Untouched, an uploaded suite runs just as `attncore run` would run it."""
    if not suite.uses_its_list:
        text.small("Each case runs on the backends that the suite names for it.")
        return suite
    named = _spelt_alike([*filter(None, [suite.baseline]), *suite.backends])
    cases = suite.cases(machine.device_type if machine else "cuda")
    ready = [name for name in BACKENDS if not machine or machine.backends[name].ready]
    fitting = [name for name in default_backends(cases) if name in ready]
    quick = [name for name in default_backends(cases, slow_to_compile=False) if name in ready]
    usual = named if suite.backends else [*named, *(fitting if uploaded else quick)]
    own = [kernel.name for kernel in folder_kernels()]
    options = list(dict.fromkeys([*named, *fitting, *own, *_linked()]))
    hint = "The kernels to time. The Backends page says what each is."
    chosen = url.several("Backends", "backend", options, usual, wrap=True, help=hint)
    if not chosen:
        raise InputError("Choose at least one backend.")
    return replace(suite, backends=tuple(chosen), baseline=named[0] if named else None)


def with_baseline(suite: Suite) -> Suite:
    if not suite.uses_its_list:
        return suite
    hint = "Speedups are against this one."
    baseline = url.select("Baseline", "baseline", suite.backends, suite.baseline, help=hint)
    return replace(suite, baseline=baseline)


def _spelt_alike(names: list[str]) -> list[str]:
    """Raises for a name that is neither a backend nor a kernel in the folder."""
    kernels = kernels_in_folder(names)
    choices = [choose_named(name, kernels) for name in names]
    return [choice.spec.name_with_paths if choice.kernel else choice.name for choice in choices]


def _linked() -> list[str]:
    """A link may name a backend that is not offered here, such as one with options."""
    valid = []
    for name in filter(None, query.get_all("backend")):
        try:
            valid += _spelt_alike([name])
        except InputError as error:
            text.notice(f"The link names a backend that is left out: {error}", "warn")
    return valid
