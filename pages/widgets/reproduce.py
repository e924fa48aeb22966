"""The command that measures a result again, as the page shows it and on this machine."""

import streamlit as st

from attncore.analysis.views import baselines_of
from attncore.backends.choice import folder_kernels
from attncore.errors import InputError
from attncore.files import read_json
from attncore.report.reproduce import reproduce_command
from attncore.store.runs import Store
from attncore.store.schema import Row
from pages.server import access
from pages.widgets import data


def command_for(row: Row) -> str | None:
    store = Store()
    try:
        run = store.find(row["run_id"])
    except InputError:  # it was deleted just now
        return None
    rows = data.rows_of((run,), row["device"], row["workload"])
    able = baselines_of(rows) if len(rows) else [""]
    asked = st.query_params.get("baseline", "")
    kernels = {}
    if not access.read_only():  # visitors are not shown this machine's paths
        kernels = {kernel.name: str(kernel.kernel) for kernel in folder_kernels()}
        kernels |= read_json(store.kernels_path(run.id))
    return reproduce_command(row, asked if asked in able else able[0], kernels)
