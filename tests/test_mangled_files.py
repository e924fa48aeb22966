"""However a file is damaged, reading it gives a result or an InputError, and nothing else."""

import contextlib
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attncore.cases.describe import describe
from attncore.cases.suite import parse_suite
from attncore.errors import InputError
from attncore.exchange.importing import read_results
from attncore.models.config import parse_config
from attncore.store.schema import to_table
from attncore.tables.text import decode_text
from attncore.traffic.logs import parse_traffic
from tests.synthetic import result

SUITE = """name = "mine"
backends = ["sdpa"]
[[sweep]]
workload = "paged"
requests = "2q4s1k"
heads = [[8, 2], [4, 4]]
head_dim = 64
window = 128
calls = 3
[[sweep]]
workload = "video"
canvas = [4, 8, 8]
tile = "2x4x4"
head_windows = [[1, 1, 1], [1, 3, 3]]
heads = 2
head_dim = 64
"""
SHAPES = 'workload,lengths,heads,kv_heads,dim,causal,scale\nvarlen,"5, 90",8,2,64,true,0.5\n'
TIMES = "backend,n,h,d,mask,mode,fwd_ms,peak_mem_mb,status\na,512,4,32,causal,fwd,1.5,40,ok\n"
VLLM = "backend,batch_spec,num_layers,mean_time,heads,head_dim\nMLA,8q1s1k,4,3e-05,8,64\n"
TRITONBENCH = "(Batch, Heads, SeqLen, Dhead);a-latency\n(2, 4, 512, 32) Causal;0.7\n"
WRAPPED = '{"meta": {"gpu": "X"}, "rows": [{"n": 512, "h": 4, "d": 32, "causal": true, "ms": 1.5}]}'
_ROW = to_table([result("a", 1.5, workload="varlen", lengths=[5, 9]) | {"run_id": "r"}]).to_pylist()
EXPORT = json.dumps([{k: v for k, v in _ROW[0].items() if v is not None}], default=str)
CONFIG = """{"model_type": "gemma3_text", "num_hidden_layers": 2, "hidden_size": 512,
"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64, "sliding_window": 128,
"layer_types": ["sliding_attention", "full_attention"], "max_position_embeddings": 4096,
"rope_scaling": {"factor": 8}, "torch_dtype": "bfloat16", "attn_logit_softcapping": 50.0}"""
TRACE = """{"input_length": 600, "output_length": 9, "hash_ids": [0, 1], "error": null}
{"input_length": 900, "output_length": 20, "hash_ids": [0, 2], "usage": {"cost": 3}}"""
BENCH = '{"input_lens": [600, 900], "output_lens": [9, 0], "errors": ["", "timed out"]}'


def read_suite(content, name):
    suite = parse_suite(content, name)
    return [*map(describe, suite.cases()), suite.calls(), suite.own_backend_names]


def read_import(content, name):
    return read_results(content, name).preview()


FILES = {
    "suite.toml": (SUITE, read_suite),
    "shapes.csv": (SHAPES, read_suite),
    "traffic.csv": ("prompt,output,count\n1000,250,3\n", parse_traffic),
    "trace.jsonl": (TRACE, parse_traffic),
    "bench.json": (BENCH, parse_traffic),
    "times.csv": (TIMES, read_import),
    "vllm.csv": (VLLM, read_import),
    "tritonbench.csv": (TRITONBENCH, read_import),
    "wrapped.json": (WRAPPED, read_import),
    "export.json": (EXPORT, read_import),
    "config.json": (CONFIG, parse_config),
}
STRAYS = [
    *('"', ",", ";", "|", "\n", "\0", "[", "]", "{", "}", "=", ".", "#", "µ", "²", "\ufeff", ""),
    *("0", "-1", "1.5", "1e999", "nan", "inf", "9" * 30, "null", "true", "[]", "{}", "[[0]]"),
    *('""', '"x"', '"\\ud800"', '{"a": 1}', "2026-01-02", "[null]", "1e-320"),
]


def words(text):
    return re.findall(r'"[^"\n]*"|[\w.]+|.', text, re.DOTALL)


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=150)
@given(data=st.data())
def test_a_mangled_file_gives_a_result_or_a_message(name, data):
    text, read = FILES[name]
    parts = words(text)
    filled = [place for place, part in enumerate(parts) if part.strip(" ,:=\n[]{};")]
    places = st.sampled_from(filled) | st.integers(0, len(parts) - 1)
    for place in data.draw(st.lists(places, min_size=1, max_size=3)):
        parts[place] = data.draw(st.sampled_from(STRAYS) | st.sampled_from(parts))
    with contextlib.suppress(InputError):
        assert read("".join(parts).encode(), name)


@pytest.mark.parametrize("name", FILES)
def test_the_files_are_read_before_they_are_mangled(name):
    text, read = FILES[name]
    assert read(text.encode(), name)


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=20)
@given(start=st.sampled_from([b"", b"PK\x03\x04", b"PAR1", b"\xff\xfe"]), rest=st.binary())
def test_any_bytes_give_a_message(name, start, rest):
    with pytest.raises(InputError):
        FILES[name][1](start + rest, name)


def test_a_key_dotted_3000_deep():
    with pytest.raises(InputError, match="nested too deeply"):
        read_suite((SUITE + ".".join("a" * 3000) + " = 1").encode(), "suite.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@given(
    notes=st.lists(st.sampled_from(["µs", "é", "×", "–", "→", "中文", "😀", "=@#$"]), max_size=4)
)
def test_text_comes_back_as_it_was_written(encoding, notes):
    content = (SHAPES + " ".join(notes)).encode(encoding, "replace")
    assert decode_text(content) == content.decode(encoding)
