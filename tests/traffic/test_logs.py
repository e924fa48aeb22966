"""Logs of requests, as servers and benchmarks write them."""

import gc
import gzip
import json

import pandas as pd
import pytest

from attncore.errors import InputError
from attncore.report.charts.traffic import traffic_figure
from attncore.store.parquet import check_limits
from attncore.tables.limits import Limits
from attncore.traffic.logs import load_traffic, parse_traffic
from attncore.traffic.mixes import MIXES

TWO = ((700, 30, 1), (2000, 90, 1))


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(text, name="log.csv"):
    return parse_traffic(text.encode(), name)


def facts(traffic, kind):
    return next((dict(each.facts) for each in traffic.caveats if each.kind == kind), None)


def aiperf(prompt, output, cached):
    figures = {
        "input_sequence_length": prompt - 9,
        "output_sequence_length": output,
        "usage_prompt_tokens": prompt,
        "usage_prompt_cache_read_tokens": cached,
    }
    metrics = {name: {"value": value, "unit": "tokens"} for name, value in figures.items()}
    return {"metadata": {"turn_index": 0}, "metrics": metrics, "error": None}


def openai(prompt, output, cached):
    details = {"prompt_tokens_details": {"cached_tokens": cached} if cached else None}
    usage = {"prompt_tokens": prompt, "completion_tokens": output} | details
    return {"prompt": "Hello", "output": "Hi", "response": {"usage": usage}}


def anthropic(prompt, output, cached):
    usage = {"input_tokens": 3, "output_tokens": output, "cache_read_input_tokens": cached}
    return {"usage": usage | {"cache_creation_input_tokens": prompt - cached - 3}}


def open_telemetry(prompt, output, cached):
    usage = {"input_tokens": prompt, "output_tokens": output, "reasoning.output_tokens": 5}
    usage |= {"cache_read.input_tokens": cached, "cache_creation.input_tokens": 50}
    return {"attributes": {f"gen_ai.usage.{name}": count for name, count in usage.items()}}


def litellm(prompt, output, cached):
    usage = {"prompt_tokens": prompt, "completion_tokens": output}
    return usage | {"cache_read_input_tokens": cached, "cache_creation_input_tokens": 50}


@pytest.mark.parametrize("record", [aiperf, openai, anthropic, litellm, open_telemetry])
@pytest.mark.parametrize(
    "save",
    [
        lambda records: lines(*records),
        lambda records: json.dumps(records, indent=2),
        lambda records: json.dumps({"model": "m", "requests": records}),
    ],
)
def test_each_way_of_counting_the_cache_gives_the_same_requests(record, save):
    traffic = read(save([record(700, 30, 0), record(2000, 90, 1350)]), "log.json")
    assert (traffic.requests, traffic.cached) == (TWO, (0, 1350))
    assert (traffic.request_count, traffic.mean_prompt, traffic.mean_output) == (2, 1350, 60)
    assert traffic.cached_share == 0.5
    assert (facts(traffic, "cache_counted_apart") is not None) == (record is anthropic)


@pytest.mark.parametrize(
    ("name", "text", "row"),
    [
        ("burst.csv", "Request tokens,Response tokens\n700,30\n0,0\n2000,90\n", 3),
        ("gaps.csv", "prompt,output\n700,30\n2000,90\n512,\n", 4),
        ("errors.csv", "isl,osl,error\n5,1,timed out\n700,30,None\n2000,90,FALSE\n", 2),
        (
            "bench.json",
            lines(
                {"input_lens": [700, 5, 2000], "output_lens": [30, 0, 90], "errors": ["", "x", ""]}
            ),
            2,
        ),
        (
            "profile.jsonl",
            lines(
                aiperf(700, 30, 0), aiperf(2000, 90, 0), aiperf(50, 1, 0) | {"error": {"code": 500}}
            ),
            3,
        ),
    ],
)
def test_a_failed_request_is_counted_and_skipped(name, text, row):
    traffic = read(text, name)
    assert traffic.requests == TWO
    assert facts(traffic, "failed_requests") == {"requests": 1, "row": row}


def test_a_table_as_a_trace_has_it():
    content = "TIMESTAMP;ContextTokens;GeneratedTokens\n09:00;1.200;30\n09:01;4k;0\n"
    traffic = parse_traffic(content.encode("utf-16"), "trace.csv")
    assert (traffic.requests, traffic.cached) == (((1200, 30, 1), (4096, 0, 1)), ())
    assert traffic.source.facts == {
        "file": "trace.csv",
        "requests": 2,
        "prompt": 2648,
        "output": 15,
    }
    assert load_traffic(" Long Context") is MIXES["long-context"]


def test_a_histogram_counts_each_row_as_often_as_it_says():
    traffic = read("isl,osl,num_requests\n0,0,0\n100,10,9\n500,50,0\n1100,110,1\n")
    assert (traffic.request_count, traffic.mean_prompt, traffic.mean_output) == (10, 200, 20)
    assert not traffic.caveats
    prompts, outputs = traffic_figure(traffic)["data"]
    assert [prompts["x"][percent] for percent in (0, 90, 91, 100)] == [100, 100, 1100, 1100]
    assert outputs["x"][50] == 10


def test_every_column_that_is_not_read_is_named():
    traffic = read("when,prompt,prompt_tokens,output,hits\n1,Hello,700,30,600\n")
    assert facts(traffic, "unread_log_columns") == {"columns": ["when", "prompt", "hits"]}
    traffic = read(lines({"isl": 5, "osl": 6, "retries": {"count": 2}}), "log.jsonl")
    assert traffic.request_count == 1
    assert facts(traffic, "unread_log_columns") == {"columns": ["retries.count"]}


@pytest.mark.parametrize("block", [512, 16])
@pytest.mark.parametrize("name", ["log.jsonl", "log.tsv"])
def test_blocks_that_an_earlier_prompt_had_are_cached(block, name):
    prompts = [(3 * block, [7, 8, 9]), (2 * block + 5, [7, 1, 9]), (3 * block, [7, 8, 9])]
    records = [{"input_length": n, "output_length": 4, "hash_ids": ids} for n, ids in prompts]
    table = "".join(f"{n}\t4\t{ids}\n" for n, ids in prompts)
    text = lines(*records) if name == "log.jsonl" else "input\toutput\thash_ids\n" + table
    traffic = read(text, name)
    # A hit ends at the first block that is new, and a prompt's last token is always computed.
    assert traffic.cached == (0, block, 3 * block - 1)
    assert facts(traffic, "hashed_prefixes") == {"tokens": block}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.csv.gz", "prompt,output\n700,30\n2000,90\n"),
        ("LOG.JSONL.GZ", '{"isl": 700, "osl": 30}\r\n\r\n{"isl": "2000", "osl": 90.0}'),
    ],
)
def test_a_packed_log(name, text):
    packed = gzip.compress(text.encode("utf-8-sig"))
    assert parse_traffic(packed, name).requests == TWO
    with pytest.raises(InputError, match="not a readable gzip file"):
        parse_traffic(packed[:-12], name)


@pytest.mark.parametrize("record", [aiperf, openai, anthropic, litellm, open_telemetry])
def test_a_parquet_log_is_read_as_its_json_is(record):
    frame = pd.DataFrame([record(700, 30, 0), record(2000, 90, 1350)], index=[7, 3])
    traffic = parse_traffic(frame.to_parquet(), "log.parquet")
    assert (traffic.requests, traffic.cached) == (TWO, (0, 1350))
    assert "__index" not in str(traffic.caveats)


def test_a_parquet_log_with_a_failed_request_and_hashes():
    """One missing length makes pandas store all of them as floats."""
    columns = {"isl": [32, 40, 48], "osl": [4, None, 4], "hash_ids": [[7, 8], [], [7, 8, 9]]}
    content = pd.DataFrame(columns).to_parquet()
    traffic = parse_traffic(content, "log.parquet")
    assert (traffic.requests, traffic.cached) == (((32, 4, 1), (48, 4, 1)), (0, 32))
    assert facts(traffic, "failed_requests") == {"requests": 1, "row": 2}
    with pytest.raises(InputError, match="not a readable parquet file"):
        parse_traffic(content[:-20], "log.parquet")


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (Limits(rows=2), "2 rows"),
        (Limits(cells=5), "5 cells"),
        (Limits(file_bytes=2**20), "limit of 1 MB, once unpacked"),
    ],
)
def test_a_parquet_log_that_is_too_large_is_refused_from_its_footer(limits, message):
    content = pd.DataFrame({"isl": [1, 2, 3], "text": ["a" * 2**21, "", ""]}).to_parquet()
    check_limits(content, "log.parquet", Limits())
    with pytest.raises(InputError, match=message):
        check_limits(content, "log.parquet", limits)


def test_a_text_that_parquet_stores_once_counts_in_every_row():
    content = pd.DataFrame({"isl": [5] * 2000, "system": "a" * 1000}).to_parquet()
    with pytest.raises(InputError, match="limit of 1 MB, once unpacked"):
        check_limits(content, "log.parquet", Limits(file_bytes=2**20))


def test_a_log_that_is_too_large_is_refused_before_it_is_all_read(monkeypatch):
    monkeypatch.setattr("attncore.traffic.log_files.MAX_FILE_BYTES", 2**20)
    with pytest.raises(InputError, match="once unpacked, is larger than the limit of 1 MB"):
        parse_traffic(gzip.compress(bytes(2**21)), "log.csv.gz")
    monkeypatch.setattr("attncore.traffic.log_files.Limits.rows", 2)
    with pytest.raises(InputError, match="limit of 2 requests"):
        read(lines(*[{"isl": 5, "osl": 6}] * 3) + "never read", "log.jsonl")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "prompt,output\n5,many", "row 2, output: 'many' is not a whole number"),
        ("a.csv", "prompt,output\n5,6\n-1,6", "row 3, prompt: '-1' is outside the range"),
        ("a.csv", "prompt,output,note\n5,,x", "no request has a prompt, an output and no error"),
        ("a.csv", "prompt,output,count\n5,6,", "row 2: it lacks a length or its count"),
        ("a.csv", "prompt,output,count\n5,6,7\n5,,900", "row 3: it lacks a length"),
        ("a.csv", "prompt,count\n5,6", "no column of output lengths among prompt, count"),
        ("a.csv", "a,b\n5,6", "no header row with columns such as prompt, .*, error$"),
        ("a.csv", "isl,input_len,osl\n5,6,7", "'isl' and 'input_len' both mean prompt"),
        ("a.csv", "prompt,output,cached\n5,6,7", "row 2: more tokens are cached than its prompt"),
        ("a.csv", "prompt,output,cached\n5,6,1\n5,6,0", "cached must count tokens"),
        ("a.csv", "prompt,output,cached\n50,6,0.96", "cached: '0.96' is not a whole number"),
        ("a.csv", "prompt,output,count,hash_ids\n500,6,2,[1]", "row 2: a row with hashes must"),
        ("a.csv", "prompt,output,hash_ids\n5000,6,[1]", "hash_ids: no size of block fits"),
        ("a.json", "", "holds no requests"),
        ("a.json", "[1, 2]", "must hold an object for each request, not 1"),
        ("a.json", '{"total_input_tokens": 9, "completed": 1}', "--save-detailed"),
        ("a.json", '{"input_lens": [1, 2], "output_lens": [3]}', "output_lens has 1 of the 2"),
        ("a.jsonl", '{"isl": 5, "osl": 6}\n{"isl": 5, "os', "not valid JSON: .* line 2"),
        ("a.jsonl", '{"isl": [5], "osl": 6}', r"row 1, isl: \[5\] is not a whole number"),
    ],
)
def test_a_bad_log_names_its_fault(name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name)


def test_the_garbage_collector_runs_again_after_a_log_is_refused():
    with pytest.raises(InputError, match="not a whole number"):
        read("prompt,output\n1,2\n3,many\n")
    assert gc.isenabled()


@pytest.mark.parametrize("record", [openai, anthropic, open_telemetry])
def test_a_table_with_only_dotted_headings_gives_the_requests_of_its_json(record):
    table = pd.json_normalize([record(700, 30, 0), record(2000, 90, 1350)]).filter(like=".")
    traffic = read(table.to_csv(index=False))
    assert (traffic.requests, traffic.cached) == (TWO, (0, 1350))
