"""What SGLang makes of some flags: its parser and its resolution, then its backends' factories."""

# ruff: noqa: E402

import argparse
import logging
from types import SimpleNamespace

import torch
from pretend import answer, pretend_card

card = pretend_card("sgl_kernel", "sglang.srt.layers.attention.flashattention_backend")
torch.cuda.is_available = lambda: True

from sglang.srt.utils import device

device.get_nvgpu_memory_capacity = lambda: card.gib * 1024

from sglang.srt.arg_groups.model_override_base import attention_backends_of, resolved_view
from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS
from sglang.srt.server_args import ServerArgs

logging.disable(logging.WARNING)
PARSER = argparse.ArgumentParser()
ServerArgs.add_cli_args(PARSER)


def resolve(folder, flags, layers):
    arguments = ServerArgs.from_cli_args(PARSER.parse_args(["--model-path", folder, *flags]))
    arguments.resolve_once()
    view = resolved_view(arguments)
    if "fa3" in attention_backends_of(view):  # the one factory that checks the card
        ATTENTION_BACKENDS["fa3"](SimpleNamespace(use_mla_backend=bool(layers[0]["latent"])))
    graphs = view.cuda_graph_config.prefill
    backends = attention_backends_of(view)
    if layers[0]["top_k"]:
        assert set(backends) == {"dsa"}
        backends = view.dsa_prefill_backend, view.dsa_decode_backend
    return {
        "backends": backends,
        "page_size": view.page_size,
        "chunk_tokens": view.chunked_prefill_size,
        "has_window_pool": not view.disable_hybrid_swa_memory,
        "prefill_graph_tokens": 0 if graphs.backend == "disabled" else graphs.max_bs,
    }


answer(resolve, (ValueError, AssertionError))
