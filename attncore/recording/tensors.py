"""Saving one call's Q, K and V, with a suite of that call, for `attncore run --tensors`."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from attncore.cases.suite import to_toml
from attncore.files import write_atomically
from attncore.recording.patterns import Flags
from attncore.recording.reading import Reading


class TensorSaver:
    def __init__(self, folder: Path, layer: int) -> None:
        self._folder, self._layer = folder, layer
        self._calls = 0
        self.why_not: str | None = f"there was no call number {layer}, counting from 0"

    def offer(self, reading: Reading) -> None:
        self._calls += 1
        if self._calls - 1 != self._layer:
            return
        try:
            self._save(reading)
            self.why_not = None
        except Exception as error:  # the call itself is still counted
            self.why_not = str(error)

    def _save(self, reading: Reading) -> None:
        from safetensors.torch import save

        if reading.tensors is None:
            raise NotImplementedError("that call read flash-attn's KV cache")
        batch, (q, k, v) = reading.call.batch, reading.tensors
        query_places, key_places = reading.pattern.places or (None, None)
        tensors = {
            "query": _valid_first(q, query_places, batch.queries, batch.query_slots),
            "key": _valid_first(k, key_places, batch.keys, batch.key_slots),
            "value": _valid_first(v, key_places, batch.keys, batch.key_slots),
        }
        suite = {"name": f"layer-{self._layer}", "sweep": [reading.call.sweep("fwd")]}
        write_atomically(self._folder / "qkv.safetensors", save(tensors))
        write_atomically(self._folder / "suite.toml", to_toml(suite).encode())


def _valid_first(x: Tensor, places: Flags | None, lengths: tuple[int, ...], slots: int) -> Tensor:
    """[requests, slots, heads, dim], with any padding after a request's tokens, as in a case."""
    x = x.detach().cpu()
    if places is not None:
        x = x[:, : places.shape[1]][torch.tensor(places, device="cpu")]
    elif x.ndim == 4 and len(x) == len(lengths):
        return x[:, :slots].clone(memory_format=torch.contiguous_format)
    requests = x.flatten(end_dim=-3)[: sum(lengths)].split(list(lengths))
    rows = pad_sequence(list(requests), batch_first=True)
    return pad(rows, (0, 0, 0, 0, 0, slots - rows.shape[1])).contiguous()
