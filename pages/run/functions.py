"""The Run page's choice of a mask function and a score function, from the folder of kernels."""

from dataclasses import replace

import streamlit as st

from attncore.backends.user.functions import FunctionFiles, functions_in_folder
from attncore.cases.case import Case
from attncore.jobs.functions import with_picture
from attncore.jobs.plan import Plan
from pages.widgets import url

_NONE = "none"
_HINT = "A function in $ATTNCORE_KERNELS, as FlexAttention takes it. Every case is given it."


def choose() -> FunctionFiles:
    """A link can name only what is in the folder, so it never brings code of its own."""
    chosen = []
    with st.container(horizontal=True, gap="xsmall"):
        for prefix, label in (("mask", "Mask function"), ("score", "Score function")):
            found = functions_in_folder(prefix)
            name = url.select(label, f"{prefix}_mod", [_NONE, *found], help=_HINT) if found else ""
            chosen.append(found.get(name))
    return FunctionFiles(*chosen)


def ready_to_draw(case: Case, plan: Plan) -> Case:
    """A preview's cases have only the names of their functions."""
    if not case.mask_mod:
        return case
    files = replace(plan.request.functions, score_mod=None)
    return _drawn(case, files, plan.code_hashes[case.mask_mod])


@st.cache_data(max_entries=64, show_spinner="Drawing the mask…", hash_funcs={Case: repr})
def _drawn(case: Case, files: FunctionFiles, code_hash: str) -> Case:
    return with_picture(case, files)
