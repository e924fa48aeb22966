"""Merging what the ranks of one launch recorded, as under torchrun.

Each rank leaves its findings in a folder beside the suite. Ranks may end in any order, or be
killed, so none waits for another: each writes the suite from all the findings that are there.
"""

import os
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from attncore.files import read_json, write_json
from attncore.recording.call import Batch, Call, Layer
from attncore.recording.findings import Findings
from attncore.recording.tally import per_rank

Part = dict[str, Any]  # one rank's findings, as JSON


@dataclass(frozen=True)
class Rank:
    number: int
    world_size: int
    launch: str  # tells apart launches that run at the same time; a later one may have the same
    started_at: float


def own_rank() -> Rank | None:
    """None unless this process is one of several that were launched together."""
    number, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if not (number.isdecimal() and world_size.isdecimal()) or int(world_size) < 2:
        return None
    launch = [os.environ.get(name) for name in ("TORCHELASTIC_RUN_ID", "MASTER_PORT", "WORLD_SIZE")]
    return Rank(int(number), int(world_size), str(launch), psutil.Process().create_time())


@contextmanager
def merged_with_other_ranks(findings: Findings, rank: Rank, suite: Path) -> Iterator[Findings]:
    """The findings of this launch so far. No other rank adds its own until the block ends."""
    folder = suite.with_name(f".{suite.name}.ranks")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        stamp = {"launch": rank.launch, "saved_at": time.time()}
        write_json(folder / f"{rank.number}.json", stamp | _to_part(findings))
        parts = [
            part
            for part in map(read_json, sorted(folder.glob("*.json")))
            # Ranks start together, so what was saved before this one began is an earlier launch's.
            if part.get("launch") == rank.launch and part["saved_at"] > rank.started_at
        ]
        yield _merged(parts, rank.world_size)


def _to_part(findings: Findings) -> Part:
    return vars(findings) | {
        "tally": [asdict(counted) for counted in findings.tally.counted()],
        "devices": list(findings.devices),
        "notes": list(findings.notes),
    }


def _merged(parts: list[Part], world_size: int) -> Findings:
    """Counts are those of an average rank, since advice is about one GPU's time."""
    ranks = max(sum(bool(part["tally"]) for part in parts), 1)

    def mean_counts(name: str) -> Counter[str]:
        totals = sum((Counter(part[name]) for part in parts), Counter[str]())
        return Counter({key: per_rank(total, ranks) for key, total in totals.items()})

    shares = [part["gpu_share"] for part in parts if part["gpu_share"] is not None]
    merged = Findings(
        through=mean_counts("through"),
        left_out=mean_counts("left_out"),
        devices={name for part in parts for name in part["devices"]},
        notes={note for part in parts for note in part["notes"]},
        timed_calls=per_rank(sum(part["timed_calls"] for part in parts), len(shares) or 1),
        gpu_share=statistics.fmean(shares) if shares else None,
        why_no_share=next((part["why_no_share"] for part in parts if part["tally"]), ""),
        ranks=ranks,
        missing_ranks=world_size - len(parts),
    )
    for part in parts:
        for counted in part["tally"]:
            layer, batch = (_with_tuples(counted["call"][name]) for name in ("layer", "batch"))
            call = Call(Layer(**layer), Batch(**batch))
            merged.tally.add(call, counted["phase"], counted["calls"], counted["work"])
    return merged


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
