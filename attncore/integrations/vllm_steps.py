"""The steps on which ATTNCORE runs our kernels. Advice asks here too, so it imports no vLLM."""

HEAD_SIZES = (64, 128, 256)
LEAST_PREFILL_QUERIES = 65  # from here on, the number does not change which kernels run
LARGEST_PREFILL_HEAD = 128
# Our gain on a mixed step is in its decodes, so it needs many requests.
LEAST_MIXED_REQUESTS = 64
# On an FP8 cache the default computes a prefill in FP8, and wins once the prefill is long.
_MOST_FP8_QUERIES_FOR_A_REQUEST = 24


def takes_mixed_step(
    requests: int, queries: int, most_queries: int, head_size: int, fp8_cache: bool
) -> bool:
    """`queries` counts those of all requests, and `most_queries` those of the longest prefill."""
    return (
        requests >= LEAST_MIXED_REQUESTS
        and most_queries >= LEAST_PREFILL_QUERIES
        and head_size <= LARGEST_PREFILL_HEAD
        and (not fp8_cache or queries <= _MOST_FP8_QUERIES_FOR_A_REQUEST * requests)
    )
