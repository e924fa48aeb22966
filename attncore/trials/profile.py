"""The time that an engine's profile shows in attention, and in all kernels."""

import re
from collections import Counter
from collections.abc import Sequence

# The names of attention kernels in FlashAttention, FlashInfer, TensorRT-LLM, vLLM and attncore.
_ATTENTION = re.compile(
    r"flash_?(attn|fwd|attention|mla)|fmha|kernel_mha|xqa|(Decode|Prefill)With\w*KVCache|MergeStates"
    r"|kernel_unified_attention|reduce_segments|merge_attn_states|_fwd_\w*kernel_stage"
    r"|mla_?(decode|combine)|prepare_varlen_num_blocks|^(attend|join_fixed|join_shared)$",
    re.IGNORECASE,
)
_NAME_LENGTH = 120

Launch = tuple[str, float, float]  # a kernel's name, its start and its duration, in µs


def attention_of(launches: Sequence[Launch]) -> tuple[float, list[str]]:
    """The µs in which an attention kernel ran, and their names, the longest first."""
    by_name = _busy_ns([each for each in launches if _ATTENTION.search(each[0])])
    return by_name.total() / 1000, [name for name, _ in by_name.most_common()]


def busy_us(launches: Sequence[Launch]) -> float:
    """The time in which any kernel ran."""
    return _busy_ns(launches).total() / 1000


def _busy_ns(launches: Sequence[Launch]) -> Counter[str]:
    """A kernel may start while the one before it runs, so durations are not simply added."""
    by_name: Counter[str] = Counter()
    busy_until = 0.0
    for name, start, duration in sorted(launches, key=lambda launch: launch[1]):
        by_name[name[:_NAME_LENGTH]] += round(
            1000 * max(start + duration - max(start, busy_until), 0)
        )
        busy_until = max(busy_until, start + duration)
    return by_name
