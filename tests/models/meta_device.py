"""The attention calls that a library's own model makes, with its weights on the meta device."""

from collections import Counter
from dataclasses import replace
from unittest import mock

import torch
import transformers
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from attncore.models.model import Latent, Layer

TOKENS = 48
# The modules that scale Q, or both Q and K, before the call, and by how much.
SCALED_BEFORE = {
    "EsmSelfAttention": lambda module: module.attention_head_size**-0.5,
    "OPTAttention": lambda module: module.scaling,
    "OpenAIPrivacyFilterAttention": lambda module: module.scaling**2,
    "WhisperAttention": lambda module: module.scaling,
}


class RealMasks(TorchFunctionMode):
    """Whatever does not depend on a weight, such as a position or a mask, keeps its values."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if name in ("to", "type_as"):
            dtypes = [getattr(each, "dtype", each) for each in (*args[1:], kwargs.get("dtype"))]
            return args[0].to(next((d for d in dtypes if isinstance(d, torch.dtype)), None))
        if str(kwargs.get("device")) == "meta":
            kwargs["device"] = None if name.endswith("_like") else "cpu"
        if name == "__getitem__" and args[0].is_meta:  # a real mask may select rows
            return function(*args)
        if any(torch.is_tensor(each) and each.is_meta for each in tree_leaves((args, kwargs))):
            args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
        return function(*args, **kwargs)


def mask_fields(module, mask, tokens):
    """The causality, window and chunk of an additive mask, and whether they give all of it."""
    if mask is None:
        return {"causal": False}, True
    if mask.is_meta or mask.shape[-1] != tokens:  # an indexer selects the keys, or more are pooled
        return {
            "causal": module.is_causal,
            "window": getattr(module, "sliding_window", None),
        }, False
    seen = mask if mask.dtype == torch.bool else mask == 0
    seen = seen.reshape(-1, *seen.shape[-2:])[0].expand(tokens, tokens)
    if not seen.any():  # an indexer was to fill it in
        return {"causal": module.is_causal}, False
    row, column = torch.arange(tokens)[:, None], torch.arange(tokens)
    left, right, back = int(seen[:, 0].sum()), int(seen[0].sum()), row - column
    if torch.equal(seen, (back >= 0) & (row // left == column // left)) and left < tokens:
        return {"chunk": left}, True
    assert torch.equal(seen, (back < left) & (-back < right)), "this mask is not a band"
    if right == 1:
        return {"window": left if left < tokens else None}, True
    window = (left + right + 1) // 2 if left < tokens else None
    return {"causal": False, "window": window}, abs(left - right) <= 1


def scale_of(module, scaling):
    before = SCALED_BEFORE.get(type(module).__name__)
    return scaling * before(module) if before else scaling


def latent_of(module):
    if not hasattr(module, "kv_b_proj"):
        return None
    channels = module.kv_b_proj.in_features
    return Latent(channels + module.qk_rope_head_dim, channels)


def transformers_calls(config):
    """The calls of a forward pass as layers, and whether those say all that the calls do.

    Of an encoder-decoder, the encoder is run.
    """
    calls, exact = [], []

    def attend(module, query, key, value, attention_mask=None, scaling=None, **options):
        batch, heads, queries, size = query.shape
        mask, is_exact = mask_fields(module, attention_mask, queries)
        if not is_exact and config.model_type in ("deepseek_v32", "glm_moe_dsa"):
            mask, is_exact = mask | {"top_k": config.index_topk}, True
        exact.append(is_exact and options.get("position_bias") is None)
        call = Layer(
            count=1,
            heads=(heads, key.shape[1]),
            head_dim=size,
            head_dim_v=value.shape[-1],
            sinks=options.get("s_aux") is not None,
            softcap=options.get("softcap"),
            scale=scale_of(module, scaling),
            latent=latent_of(module),
            **mask,
        )
        calls.append(call)
        return query.new_empty(batch, queries, heads, value.shape[-1]), None

    model = build(config)
    for module in model.modules():  # rotary sections, which must add up to half of a head
        if hasattr(module, "mrope_section") and hasattr(module, "inv_freq"):
            third = module.inv_freq.shape[-1] // 3
            module.mrope_section = [third, third, module.inv_freq.shape[-1] - 2 * third]
    model = model.get_encoder() if config.is_encoder_decoder else model
    spy = mock.patch.object(transformers.AttentionInterface, "get_interface", lambda *_: attend)
    with spy, torch.no_grad(), RealMasks():
        model(**inputs_of(model))
    return calls, all(exact)


def build(config):
    # The eager implementation is the one that always gets its mask in full.
    options = {"attn_implementation": "eager", "experts_implementation": "batched_mm"}
    with torch.device("meta"):
        return getattr(transformers, config.architectures[0])._from_config(config, **options).eval()


def inputs_of(model):
    config, name = model.config, model.main_input_name
    if name == "pixel_values":
        return {name: torch.zeros(1, config.num_channels, config.image_size, config.image_size)}
    if name == "input_features":
        return {name: torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)}
    if name == "input_values":
        samples = torch.ones(1, 320 * TOKENS)
        return {name: samples, "attention_mask": samples.long()}
    if name == "input_ids":
        return {"input_ids": torch.full((1, TOKENS), 5)}
    raise NotImplementedError(name)


def tally(layers):
    """How many calls there are of each kind, with every default spelt out."""
    counts = Counter()
    for layer in layers:
        spelt = {"head_dim_v": layer.head_dim_v or layer.head_dim}
        counts[replace(layer, count=1, scale=round(layer.softmax_scale, 4), **spelt)] += layer.count
    return dict(counts)
