"""Recognising causal, padding, window and block-diagonal masks from what each query sees."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from attncore.recording.call import Batch

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

OTHER_MASK = (
    "had a mask that is not causal, padding or a window. The suite has the plain or causal "
    "attention that covers it, so a backend that is fast there may not take this mask. To time "
    "the mask itself, run the suite with --mask"
)
BIAS = (
    "added a bias to the scores, such as ALiBi or relative positions, or changed them otherwise. "
    "The suite leaves that out, unless it is run with --score-mod"
)
BY_HEAD = "had a mask that differs between heads. The suite has the keys that any head sees"


@dataclass(frozen=True)
class Rows:
    """A mask in brief. The first three are [requests, queries]."""

    first: Ints  # key that the query sees
    last: Ints
    count: Ints
    valid_keys: Flags  # [requests, keys]: whether any query sees it


@dataclass(frozen=True)
class Pattern:
    batch: Batch
    causal: bool = False
    window: int | None = None
    remarks: tuple[str, ...] = ()
    # Which slots hold the queries and the keys, as [requests, slots]. None: they come first.
    places: tuple[Flags, Flags] | None = None

    def remarking(self, *remarks: str) -> "Pattern":
        return replace(self, remarks=(*self.remarks, *remarks))


def recognise(rows: Rows) -> Pattern:
    return _padding(rows) or _band(rows) or _blocks(rows) or _covering(rows)


def padded(queries: Flags, keys: Flags, causal: bool = False, window: int | None = None) -> Pattern:
    lengths = (tuple(valid.sum(axis=1).tolist()) for valid in (queries, keys))
    batch = Batch(next(lengths), next(lengths), queries.shape[1], keys.shape[1])
    return Pattern(batch, causal, window, places=(queries, keys))


def _padding(rows: Rows) -> Pattern | None:
    """Every query sees all of its request's keys, or none."""
    keys, sees_any = rows.valid_keys, rows.count > 0
    if (rows.count != keys.sum(axis=1, keepdims=True))[sees_any].any():
        return None
    # In self-attention the padded queries are often left unmasked, and their output is unused.
    is_self_attention = sees_any.shape == keys.shape and sees_any[keys].all()
    return padded(keys if is_self_attention else sees_any, keys)


def _band(rows: Rows) -> Pattern | None:
    """Query i sees the valid keys from i + low to i + high."""
    keys, sees_any = rows.valid_keys, rows.count > 0
    query_slots, key_slots = sees_any.shape[1], keys.shape[1]
    index = np.arange(query_slots)
    low = int((rows.first - index)[sees_any].min())
    high = int((rows.last - index)[sees_any].max())
    if causal := 0 <= high <= key_slots - query_slots:  # there are `high` keys in the cache
        queries, window = keys[:, high : high + query_slots], high - low + 1
    elif query_slots == key_slots:
        high = max(high, -low)
        queries, window, low = keys, high + 1, -high
    else:
        return None
    keys_before = np.pad(keys.cumsum(axis=1), ((0, 0), (1, 0)))
    start, stop = (np.clip(index + edge, 0, key_slots) for edge in (low, high + 1))
    expected = keys_before[:, stop] - keys_before[:, start]
    # No query sees a key outside the band, so equal counts mean equal sets.
    if not queries.any() or (rows.count != expected)[queries].any():
        return None
    hides_old_keys = (keys_before[:, start] > 0)[queries].any()
    return padded(queries, keys, causal, window if hides_old_keys or not causal else None)


def _blocks(rows: Rows) -> Pattern | None:
    """The tokens are cut into blocks, and each sees its own: whole, causally or by a window."""
    if rows.count.shape != rows.valid_keys.shape:
        return None
    index = np.broadcast_to(np.arange(rows.count.shape[1]), rows.count.shape)
    begins = (rows.first == index).ravel()
    if not begins[:: index.shape[1]].all():
        return None
    lengths = np.diff(np.flatnonzero(begins), append=begins.size)
    first = np.repeat(index.ravel()[begins], lengths).reshape(index.shape)
    end = first + np.repeat(lengths, lengths).reshape(index.shape) - 1
    causal = np.array_equal(rows.last, index)
    last, window = index if causal else end, None
    if causal and rows.count.max() < lengths.max():
        window = int(rows.count.max())
        first = np.maximum(first, index - window + 1)
    found, expected = (rows.first, rows.last, rows.count), (first, last, last - first + 1)
    if not np.array_equal(found, expected):
        return None
    return Pattern(Batch.documents(tuple(lengths.tolist()), index.shape[1]), causal, window)


def _covering(rows: Rows) -> Pattern:
    (requests, queries), keys = rows.count.shape, rows.valid_keys.shape[1]
    ahead = rows.last - np.arange(queries) > keys - queries
    causal = not ahead[rows.count > 0].any()
    return Pattern(Batch.dense(requests, queries, keys), causal, remarks=(OTHER_MASK,))
