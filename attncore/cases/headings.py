"""What people call the fields of a case in their tables, and what to say of other headings."""

import difflib
import re
from collections.abc import Iterable, Mapping

from attncore.cases.case import SUITE_FIELDS
from attncore.tables.table import Table, plain, spellings

# Other names for a field's column. A table has a column for each of the two head counts, and the
# usual columns come first, since an error message names the first few.
_OTHER_NAMES = {
    "batch": "b bs bsz batch_size",
    "seq_len": "s n seq seq_length sequence_length seqlen_q q_len q_seqlen q_tokens s_qo n_ctx "
    "total_q length",
    "heads_q": "h hq heads nheads num_heads nheads_q num_heads_q q_heads num_q_heads query_heads "
    "num_attention_heads num_qo_heads n_head",
    "heads_kv": "hkv hk kv_heads nheads_kv nheads_k num_heads_kv num_kv_heads num_key_value_heads "
    "n_kv_heads",
    "head_dim": "d dim hdim head_size d_head head_dimension head_dim_qk",
    "causal": "is_causal",
    "dtype": "data_type q_dtype precision",
    "kv_len": "seqlen_k seqlen_kv kv_seqlen s_kv total_kv kv_length context_len context_length",
    "phase": "mode pass profile_pass direction",
    "head_dim_v": "v_head_dim head_dim_vo d_v dv hdim_v",
    "kv_dtype": "kv_cache_dtype",
    "window": "window_size sliding_window sliding_window_size",
    "chunk": "attention_chunk_size",
    "top_k": "index_topk",
    "deterministic": "deterministic_bwd",
    "dropout": "dropout_p",
    "requests": "batch_spec",
    "page_size": "block_size",
    "scale": "softmax_scale sm_scale",
    "softcap": "logit_cap logits_soft_cap attn_logit_softcapping",
    "sinks": "has_sink",
}
_COLUMNS = [*_OTHER_NAMES, *(name for name in SUITE_FIELDS if name != "heads")]
SHAPE_COLUMNS = spellings({name: _OTHER_NAMES.get(name, "") for name in _COLUMNS})
_REMARK = re.compile(r"(model|config)?name|label|model|id|description|(note|remark|comment)s?")
_OF_A_CASE = re.compile(
    "batch|seq|len|token|head|dim|size|shape|mask|caus|window|local|spars|bias|alibi|type|prec|"
    "quant|page|cache|chunk|sink|cap|scale|drop|layout|pass|phase|mode|group|attn"
)
_FLAG_OR_MASK = re.compile(r"true|false|yes|no|.*(causal|mask|window|fp\d|bf16|float|wd).*")
_CLOSE = 0.82  # difflib's ratio. `casual` is 0.83 from `causal`, and `models` 0.8 from `mode`.


def says_nothing(table: Table, heading: str) -> bool:
    """Whether a column is empty, marked as ignored, or a name for its rows."""
    is_marked = heading.startswith(("#", "Unnamed: "))
    return is_marked or bool(_REMARK.fullmatch(plain(heading))) or not table.values(heading)


def may_change_case(table: Table, heading: str) -> bool:
    """Whether leaving a column out might read its rows as other cases than they are."""
    values = {str(value).strip().lower() for value in table.values(heading)}
    return bool(
        _OF_A_CASE.search(plain(heading))
        or nearest_name(heading, SHAPE_COLUMNS)
        or all(re.fullmatch(r"[-\d\s,x×()\[\]/]+[km]?(\.0+)?", value) for value in values)
        or any(_FLAG_OR_MASK.fullmatch(value) for value in values)
    )


def nearest_name(heading: str, names: Mapping[str, str]) -> str | None:
    """A slip of the hand keeps the first letter: `patch_size` is not `batch_size` misspelt."""
    word = plain(heading)
    alike = [name for name in names if name[0] == word[:1]]
    nearest = difflib.get_close_matches(word, alike, n=1, cutoff=_CLOSE)
    return names[nearest[0]] if nearest else None


def unknown_columns(headings: Iterable[str], names: Mapping[str, str]) -> str:
    """Names them all, each with the known column that it is close to, if there is one."""
    parts = []
    for heading in headings:
        nearest = nearest_name(heading, names)
        parts.append(f"{heading!r} (did you mean {nearest!r}?)" if nearest else repr(heading))
    return f"unknown column{'s' if parts[1:] else ''} {', '.join(parts)}"
