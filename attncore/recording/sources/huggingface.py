"""transformers' attention interface, which every `attn_implementation` goes through, eager too.

Here K and V still have the model's own number of heads, and a bias is still apart from the mask.
"""

from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from attncore.recording.call import Batch
from attncore.recording.masks import read_block_mask, read_mask, unmasked
from attncore.recording.patterns import BIAS, Pattern, padded
from attncore.recording.reading import Reading, describe, lengths_between
from attncore.recording.recorder import Function, Recorder
from attncore.recording.sources.flash import windowed

MODULE = "transformers.modeling_utils"

Sizes = tuple[int, int, int]  # requests, queries, keys


def intercept(recorder: Recorder, module: ModuleType) -> None:
    interface: Any = getattr(module, "AttentionInterface", None)
    if not hasattr(interface, "get_interface"):
        recorder.findings.notes.add("Eager attention in transformers before 5 could not be seen.")
        return
    original = interface.get_interface

    def get_interface(self: Any, attn_implementation: str | None, default: Function) -> Any:
        function = original(self, attn_implementation, default)
        if torch.compiler.is_dynamo_compiling():
            note_compiled()
            return function
        name = attn_implementation or "eager"
        return recorder.wrap(f"transformers:{name}", function, partial(_read, recorder, name))

    note_compiled = recorder.compile_notice()
    recorder.patches.enter_context(patch.object(interface, "get_interface", get_interface))


def _read(
    recorder: Recorder,
    implementation: str,
    /,
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any = None,
    *_: object,
    **options: Any,
) -> Reading:
    if any(options.get(name) is not None for name in ("cache", "block_table")):
        raise NotImplementedError("they belong to transformers' continuous batching")
    sizes = (query.shape[0], query.shape[2], key.shape[2])
    causal = options.get("is_causal")
    causal = bool(getattr(module, "is_causal", True) if causal is None else causal)
    read_once = partial(recorder.read_once, key=(sizes, causal), layer=module)
    mask = attention_mask
    if "flash" in implementation or (isinstance(mask, Tensor) and mask.ndim == 2):
        pattern = _flash_pattern(mask, sizes, causal, options, read_once)
    elif isinstance(mask, Tensor):
        pattern = read_once(mask, lambda: read_mask(mask, sizes))
    elif mask is not None:
        pattern = read_once(mask, lambda: read_block_mask(mask, sizes))
    else:  # eager and flex attention are causal only through their mask
        obeys_flag = implementation not in ("eager", "flex_attention")
        pattern = unmasked(sizes, causal and obeys_flag and sizes[1] > 1)
    if options.get("position_bias") is not None and BIAS not in pattern.remarks:
        pattern = pattern.remarking(BIAS)
    device = query.device.type
    autocasts = torch.is_autocast_enabled(device)
    return describe(
        query.transpose(1, 2),
        key.transpose(1, 2),
        value.transpose(1, 2),
        pattern,
        dtype=torch.get_autocast_dtype(device) if autocasts else query.dtype,
        scale=options.get("scaling"),
        dropout=float(options.get("dropout") or 0),
        softcap=options.get("softcap") or None,
        sinks=options.get("s_aux") is not None,
    )


def _flash_pattern(
    mask: Tensor | None, sizes: Sizes, causal: bool, options: dict[str, Any], read_once: Any
) -> Pattern:
    """flash-attn is told of padding, packing and the window by separate arguments."""
    offsets: list[Any] = [options.get("cu_seq_lens_q"), options.get("cu_seq_lens_k")]
    positions = options.get("position_ids")
    if mask is not None:
        tokens = read_once(mask, lambda: _from_padding(mask, sizes, causal))
    elif all(x is not None for x in offsets):
        lengths = [read_once(x, partial(lengths_between, x)) for x in offsets]
        is_one_sequence = lengths[0] == lengths[1] and sizes == (1, *[sum(lengths[0])] * 2)
        batch = Batch.documents(lengths[0], sizes[1]) if is_one_sequence else Batch.packed(*lengths)
        tokens = Pattern(batch)
    elif positions is not None and sizes[0] == 1 and 1 < sizes[1] == sizes[2] == positions.numel():
        tokens = read_once(positions, lambda: _from_positions(positions))
    else:
        tokens = Pattern(Batch.dense(*sizes))
    window = options.get("sliding_window") or 0
    sides = window if isinstance(window, tuple) else (window - 1, window - 1)
    return replace(windowed(tokens.batch, causal, sides), places=tokens.places)


def _from_padding(mask: Tensor, sizes: Sizes, causal: bool) -> Pattern:
    requests, query_slots, _ = sizes
    keys = mask.bool().cpu().numpy()
    if causal or query_slots == keys.shape[1]:
        return padded(keys[:, -query_slots:], keys)
    return padded(np.ones((requests, query_slots), dtype=bool), keys)


def _from_positions(positions: Tensor) -> Pattern:
    """In a packed sequence, each document counts its positions from the start again."""
    flat = positions.flatten().cpu().numpy()
    starts = np.union1d([0], np.flatnonzero(flat == flat.min()))
    lengths = tuple(np.diff(starts, append=len(flat)).tolist())
    return Pattern(Batch.documents(lengths, len(flat)))
