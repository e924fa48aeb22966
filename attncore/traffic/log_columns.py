"""What the columns of a log of requests mean."""

from attncore.errors import InputError
from attncore.tables.table import Table, plain, some_of

# Where a log has two columns for one thing, the one in the earlier of these groups is read.
_GROUPS = (
    # What the server counted, which AIPerf writes beside its own counts.
    {"prompt": "usage_prompt_tokens", "output": "usage_completion_tokens"},
    {
        "prompt": "prompt_tokens prompt_len prompt_length input_tokens input_len input_lens "
        "input_length input_sequence_length context_tokens request_tokens num_prefill_tokens "
        "num_prompt_tokens isl",
        "output": "output_tokens output_len output_lens output_length output_sequence_length "
        "completion_tokens generated_tokens response_tokens num_decode_tokens "
        "num_output_tokens osl",
        "count": "count requests num_requests request_count",
        "cached": "cached_tokens num_cached_tokens cached_prompt_tokens "
        "usage_prompt_cache_read_tokens",
        "error": "error errors",
        "hashes": "hash_ids block_hashes",
    },
    # A bare word often heads the text itself, or a flag.
    {"prompt": "prompt input", "output": "output completion", "cached": "cached"},
    {"cached": "prompt_cache_hit_tokens cache_read_input_tokens"},
    {"written": "cache_creation_input_tokens"},
)
_MEANINGS = {
    plain(spelling): (rank, name)
    for rank, group in enumerate(_GROUPS)
    for name, spellings in group.items()
    for spelling in spellings.split()
}
NAMES = {spelling: name for spelling, (_, name) in _MEANINGS.items()}


def log_columns(log: Table) -> dict[str, str]:
    """The heading of each column that is read, by our name for it."""
    known = {
        plain(each): _MEANINGS[key] for each in log.headings if (key := column_key(each)) in NAMES
    }
    best_ranks = {name: rank for rank, name in sorted(known.values(), reverse=True)}
    chosen = {heading: name for heading, (rank, name) in known.items() if rank == best_ranks[name]}
    columns = log.columns(chosen)
    for name in ("prompt", "output"):
        if name not in columns:
            raise InputError(
                f"{log.source}: there is no column of {name} lengths among "
                f"{some_of(log.headings)}; name one {name}"
            )
    if "cached" in columns:
        columns.pop("hashes", None)
    if not counts_the_cache_apart(columns):
        columns.pop("written", None)
    return columns


def counts_the_cache_apart(columns: dict[str, str]) -> bool:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it."""
    keys = (column_key(columns["prompt"]), column_key(columns.get("cached", "")))
    return keys == ("inputtokens", "cachereadinputtokens")


def column_key(heading: str) -> str:
    """`usage.cached_tokens` is `cached_tokens`, but `retries.count` is not `count`."""
    whole, inner = plain(heading), plain(heading.rpartition(".")[2])
    # In OpenTelemetry, `cache_read.input_tokens` and its kin are parts of `input_tokens`.
    if usage := whole.partition("genaiusage")[2]:
        return "cachedtokens" if usage == "cachereadinputtokens" else usage
    return inner if whole not in _MEANINGS and inner.endswith(("tokens", "length")) else whole
