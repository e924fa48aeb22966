"""The kinds of attention problem. Other code asks for these properties, and never for the name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    packed: bool = False  # libraries take the requests end to end, with their offsets
    paged: bool = False  # K and V are a cache of pages, and there is no backward pass
    one_query: bool = False  # each request has a single query, which comes last
    tiled: bool = False  # the tokens are a video's canvas, tile by tile, and then its text


_ALL = (
    Workload("dense", "Dense attention"),
    Workload("varlen", "Variable lengths", packed=True),
    Workload("decode", "Paged decode", paged=True, one_query=True),
    Workload("paged", "A server's step", packed=True, paged=True),
    Workload("video", "Sliding-tile video", tiled=True),
)
WORKLOADS = {workload.name: workload for workload in _ALL}
TILED = tuple(workload.name for workload in _ALL if workload.tiled)
STEPS = tuple(workload.name for workload in _ALL if workload.packed and workload.paged)
