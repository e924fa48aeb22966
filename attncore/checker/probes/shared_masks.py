"""Heads, requests or rows whose dropout masks go together, as from a generator's wrong offset.

On the mask probe, an output counts the marks that were kept. Its surplus over the usual count is
noise, which only a shared mask makes alike in two places.
"""

import numpy as np
import torch
from torch import Tensor

from attncore.checker.probes.mask import MaskProbe
from attncore.checker.tokens import first_tokens

_ENOUGH_DROPS = 200  # for two independent masks never to look alike
_ALIKE = 0.4  # a correlation, which is many times what chance gives
_VALUES = {"cuda": 2**25, "cpu": 2**22}  # that are compared at once
_MOST_STREAMS = 2048  # a stream is one head of one request


def sharing_a_mask(probe: MaskProbe, out: Tensor, rate: float) -> str | None:
    """`rate` is the share of all marks that were dropped."""
    case, p = probe.case, probe.case.dropout
    least = _ENOUGH_DROPS / min(p, 1 - p)
    room = max(_VALUES[out.device.type] // out[0].numel(), 2)
    starts, lengths = first_tokens(case.query_lengths), np.array(case.query_lengths)

    def surplus(tokens: np.ndarray) -> Tensor:
        seen, due = probe.marks(out, torch.from_numpy(tokens).to(out.device))
        return seen - due * (1 - rate) / (1 - p)

    # The same rows of each request, as [requests, heads, rows × channels]. A short one has zeros.
    requests = min(case.batch, max(_MOST_STREAMS // case.heads_q, 2), room)
    rows = np.arange(min(room // requests, lengths[:requests].max()))
    is_real = rows < lengths[:requests, None]
    tokens = (starts[:requests, None] + rows)[is_real]
    streams = out.new_zeros(*is_real.shape, *out.shape[1:], dtype=torch.float32)
    streams[torch.from_numpy(is_real).to(out.device)] = surplus(tokens)
    streams = streams.transpose(1, 2).flatten(2)

    if pair := _first_alike(streams.transpose(0, 1).flatten(1), least):
        return "heads {} and {}".format(*pair)
    if pair := _first_alike(streams.flatten(1), least):
        return "requests {} and {}".format(*pair)
    if pair := _first_alike(streams.flatten(0, 1), least):
        places = (divmod(stream, case.heads_q) for stream in pair)
        return " and ".join(f"head {head} of request {request}" for request, head in places)
    longest = int(lengths.argmax())
    tokens = starts[longest] + np.arange(lengths[longest])
    # With fewer channels, all of its rows fit.
    step = max(len(tokens) // room, 1)
    pieces = np.array_split(tokens, step)
    by_row = torch.cat([surplus(piece).flatten(1)[:, ::step].contiguous() for piece in pieces])
    distance = _first_period(by_row, least)
    return f"rows {distance} apart" if distance else None


def _first_alike(vectors: Tensor, least: float) -> tuple[int, int] | None:
    sizes, counted = vectors.norm(dim=1), (vectors != 0).float()
    is_alike = vectors @ vectors.T > _ALIKE * sizes * sizes[:, None]
    pairs = (is_alike & (counted @ counted.T > least)).triu(1).nonzero()
    return (int(pairs[0, 0]), int(pairs[0, 1])) if len(pairs) else None


def _first_period(by_row: Tensor, least: float) -> int | None:
    """The least distance at which rows are alike."""
    rows = len(by_row)

    def products(x: Tensor) -> Tensor:
        """For each distance from 1, the sum of the products of rows so far apart."""
        power = torch.fft.rfft(x, 2 * rows, dim=0).abs().square_().sum(1, dtype=torch.float64)
        sums: Tensor = torch.fft.irfft(power, 2 * rows)[1:rows]
        return sums

    before = by_row.square().sum(1, dtype=torch.float64).cumsum(0)
    sizes = (before[:-1].flip(0) * (before[-1] - before[:-1])).sqrt()
    is_alike = (products(by_row) > _ALIKE * sizes) & (products((by_row != 0).float()) > least)
    return int(is_alike.nonzero()[0]) + 1 if is_alike.any() else None
