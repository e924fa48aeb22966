"""Made-up results of whole cases, saved in order through the real writer."""

import uuid
from contextlib import closing
from datetime import UTC, datetime

from attncore.cases.build import given_fields, make_case
from attncore.result import METHOD_VERSION, USUAL_CHECKS
from attncore.store.writer import RunWriter
from tests.synthetic import result

CARD = {"device": "Made-up GPU", "torch": "2.11", "driver": "580"}
TODAY = {"method_version": METHOD_VERSION, "checks": ", ".join(USUAL_CHECKS)}


def dense(seq_len=1024):
    return make_case({"seq_len": seq_len, "heads": 8, "head_dim": 64})


def together(case, results, **columns):
    """`results` maps a backend to its device time, its status, or a dict of its columns."""
    shared = (
        CARD | TODAY | {"sitting_id": uuid.uuid4().hex, "measured_at": datetime.now(UTC)} | columns
    )
    rows = []
    for backend, own in results.items():
        if not isinstance(own, dict):
            own = {"status": own} if isinstance(own, str) else {"device_us": own}
        time_us, status = own.get("device_us"), own.get("status", "ok")
        rows.append(result(backend, time_us, status, shared | own, **given_fields(case)))
    return rows


def save(store, *cases, label=None, suite="made-up"):
    writer = RunWriter(store, suite, {"label": label, "baseline": cases[0][0]["backend"]})
    writer.append([row for rows in cases for row in rows])
    with closing(writer):
        return writer.finish()
