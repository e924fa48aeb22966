"""Links that people have shared. Entries are added here, and never changed or removed."""

from urllib.parse import parse_qs, urlsplit

import pytest

from tests.synthetic import result, save, sweep

# Each parameter has a value that is not its default, and must reach the control of that name.
LINKS = [
    "/overview?run=old",
    "/run?shapes=suite&suite=padded&backend=sdpa&backend=naive&baseline=sdpa&label=v2&force=True",
    "/run?shapes=sweep&workload=varlen&dtype=bf16&phase=bwd&varlen.seq_len=64&varlen.batch=3"
    "&varlen.heads=2&varlen.head_dim=8&varlen.causal=no&varlen.min_len=5&varlen.dropout=0.1"
    "&varlen.row_pad=8&varlen.packed_qkv=yes&varlen.inputs=outliers&varlen.seed=1",
    "/run?shapes=sweep&dense.kv_len=9&dense.window=4",
    "/run?shapes=sweep&workload=decode&decode.kv_len=9&decode.batch=2&decode.lengths=9,3"
    "&decode.page_size=4&decode.page_order=sequential",
    "/run?shapes=sweep&workload=video&video.canvas=2x8x8&video.tile=2x2x2&video.tile_window=1x1x1"
    "&video.text_len=1&video.text_slots=2",
    "/run?shapes=model&model=qwen3-8b&tp=2&stage=decode&context=1k&batch=4",
    "/run?shapes=table&ray=local",
    "/run?shapes=file",
    "/explore?run=old&workload=decode&baseline=flash2&clock=call&backend=naive&view=trend"
    "&metric=gbps&x=batch&facet=none&kv_len=64",
    "/explore?run=old&run=new&view=winners&of=new&x=phase&y=none&seq_len=512",
    "/explore?view=ranking&phase=bwd",
    "/explore?view=roofline",
    "/explore?workload=decode&view=skew",
    "/explore?run=uneven&batches=uneven",
    "/explore?view=table",
    "/explore?run=cards&device=Second",
    "/correctness?run=old&workload=decode&view=bounds",
    "/correctness?view=speed",
    "/correctness?view=approximate",
    "/video?view=quality",
    "/correctness?run=cards&view=verdicts&from=31",
    "/correctness?run=cards&view=where&result=failure-2",
    "/video?view=measured&run=old&baseline=flash2&clock=call",
    "/video?view=mask&mask.canvas=4x4x4&mask.tile=1x1x1&mask.tile_window=1x1x1&mask.text_len=0"
    "&t=0&h=1&w=3",
    "/advisor?model=qwen3-8b&tp=2&context=1k&batch=2&decode=8&dtype=fp16&page_size=1&stage=decode"
    "&backend=flash4&clock=call&engine=pytorch",
    "/advisor?model=llama-3-8b&card=NVIDIA H100 80GB HBM3&snippet=2&engine=pytorch",
    "/advisor?model=qwen3-8b&engine=sglang&traffic=speculative&kv_dtype=fp8",
    "/compare?old=new&new=old&threshold=7&drift=2&verdict=not run&case={case_id}",
    "/results?run=old",
    "/backends",
    "/explore?run=uneven&view=rivals&kind=uneven-decode",
    "/video?view=efficiency",
    "/video?view=theory",
    "/explore?workload=decode%2Bmla",
]
LAST_CASE = sweep()[-2]["case_id"]


@pytest.fixture(autouse=True)
def runs(store):
    cards = [result("naive", 9, batch=batch) for batch in range(1, 41)]
    for n in (1, 2):
        cards.append(result("flash2", 9, "wrong", {"measurement_id": f"failure-{n}"}, batch=n))
    save(store, [*cards, result("naive", 9, columns={"device": "Second"})], "cards")
    batches = (result("naive", 9, workload="decode", lengths=[n, 8]) for n in (4, 8))
    save(store, list(batches), "uneven")
    latent = {"workload": "decode", "mla": True, "head_dim": 576, "head_dim_v": 512}
    save(store, [result("naive", 9, **latent, heads="16/1", kv_len=8)], "latent")
    save(store, sweep(), "old")
    save(store, sweep(), "new")


@pytest.mark.parametrize("link", LINKS)
def test_a_link_restores_its_view(open_page, link):
    url = urlsplit(link.format(case_id=LAST_CASE))
    query = parse_qs(url.query)
    app = open_page(url.path.strip("/"), **query)
    for name, wanted in query.items():
        shown = app.session_state[f"url_{name}"]
        assert (shown if isinstance(shown, list) else [str(shown)]) == wanted, name


def test_a_link_opens_one_result(open_page):
    app = open_page("explore", run="cards", point="failure-2")
    assert any("it is wrong" in element.proto.body for element in app.get("html"))
