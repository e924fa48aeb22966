"""Runs with chosen numbers, saved through the real writer."""

import uuid
from datetime import UTC, datetime

from attncore.cases.build import make_case
from attncore.store.schema import case_columns
from attncore.store.writer import RunWriter

CARD = {"device": "Made-up GPU", "device_type": "cuda", "torch": "2.11", "driver": "580"}


def dense(seq_len=1024):
    return make_case({"seq_len": seq_len, "heads": 8, "head_dim": 64})


def sitting(case, results, **columns):
    """`results` maps a backend to its device time, its status, or a dict of its columns."""
    shared = case_columns(case) | CARD | {"sitting_id": uuid.uuid4().hex}
    shared |= {"measured_at": datetime.now(UTC)} | columns
    rows = []
    for backend, result in results.items():
        if not isinstance(result, dict):
            result = {"status": result} if isinstance(result, str) else {"device_us": result}
        row = {"backend": backend, "status": "ok", "measurement_id": uuid.uuid4().hex}
        if time_us := result.get("device_us"):
            row |= {"timing_method": "graph", "converged": True}
            for clock, us in (("device", time_us), ("call", result.get("call_us", time_us))):
                row |= {f"{clock}_us": us, f"{clock}_low_us": us * 0.995}
                row[f"{clock}_high_us"] = us * 1.005
        rows.append(row | shared | result)
    return rows


def save(store, *sittings, label=None):
    writer = RunWriter(store, "made-up", {"label": label, "baseline": sittings[0][0]["backend"]})
    writer.append([row for rows in sittings for row in rows])
    return writer.finish()
