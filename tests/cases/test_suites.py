import pytest

from attncore.backends.choice import choose_backend
from attncore.cases.build import given_fields, make_case
from attncore.cases.describe import describe
from attncore.cases.only import select
from attncore.cases.suite import built_in_suites, load_suite, parse_suite
from attncore.errors import InputError
from attncore.store.schema import case_columns, case_of

BASE = {"seq_len": 128, "heads": [4, 2], "head_dim": 64}


def suite(lines):
    return parse_suite(f"[[sweep]]\nhead_dim = 64\n{lines}".encode(), "mine.toml")


@pytest.mark.parametrize("name", built_in_suites())
def test_a_built_in_suite_survives_every_round_trip(name):
    loaded = load_suite(name)
    cases = loaded.cases()
    assert all(map(choose_backend, loaded.backends))
    assert parse_suite(loaded.to_toml().encode(), "again.toml") == loaded
    assert [make_case(given_fields(case)) for case in cases] == cases
    assert [case_of(case_columns(case)) for case in cases] == cases
    assert len(set(map(describe, cases))) == len({case.id for case in cases}) == len(cases)


def test_built_in_suites_have_their_stated_sizes():
    sizes = {name: len(load_suite(name).cases()) for name in ("gqa", "training", "flash3-paper")}
    assert sizes == {"gqa": 209, "training": 36, "flash3-paper": 48}
    plain = select(load_suite("decode").cases(), ["page_size=1", "page_order=shuffled"])
    assert sum(not case.lengths for case in plain) == 84


def test_spelling_and_defaults_do_not_change_an_id():
    other = {"seq_len": "128", "kv_len": 128.0, "heads": "4/2", "head_dim": 64, "dtype": "Half"}
    assert make_case(other | {"causal": "no", "dropout": 0}).id == make_case(BASE).id
    assert make_case(BASE | {"seed": 1}).id != make_case(BASE).id


def test_lists_sweep_and_tuples_do_not():
    assert len(suite("heads = [4, 2]\nseq_len = [1, 2, 2]").cases()) == 2
    assert len(suite("heads = [[4, 2], [4, 4]]\nseq_len = [1, 2]").cases()) == 4


def test_a_video_sweep_adds_its_full_window_once():
    video = 'workload = "video"\nheads = 1\ncanvas = [2, 4, 8]\ntile = [1, 2, 2]\ntile_window = '
    assert [c.tile_window for c in suite(video + "[1, 1, 1]").cases()] == [(1, 1, 1), (2, 2, 4)]
    assert len(suite(video + "[[1, 1, 1], [9, 9, 9]]").cases()) == 2


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("seq_len = 8\nheads = [6, 4]", "heads: 6 query heads do not divide"),
        ("seq_len = 8\nheads = 4\ncasual = true", "'casual'; did you mean 'causal'"),
        ("heads = 4", "seq_len: missing"),
        ("heads = 4\nseq_len = []", "seq_len: the list is empty"),
        ("heads = 4\nseq_len = 1.5", "seq_len: 1.5 is not a whole number"),
        ("heads = 4\nseq_len = 8\npage_size = 4", "page_size: belongs to decode"),
        ('workload = "decode"\nheads = 4\nkv_len = 8\nphase = "bwd"', "phase: decode has no"),
        ('workload = "varlen"\nheads = 4\nseq_len = 8\nlengths = [9]', "lengths: 9 is more"),
        (
            'workload = "video"\nheads = 1\ncanvas = [2, 4, 8]\ntile = [1, 3, 2]\n'
            "tile_window = [1, 1]",
            "tile_window: .* must be three sizes",
        ),
        ("heads = ", "not valid TOML"),
        ("heads = " + "[" * 5000, "TOML|nested"),
    ],
)
def test_a_bad_suite_names_the_field(lines, words):
    with pytest.raises(InputError, match=words):
        suite(lines).cases()


def test_a_billion_cases_are_refused_without_being_built(monkeypatch):
    monkeypatch.setattr("attncore.cases.sweep.make_case", None)
    thousand = list(range(1, 1001))
    with pytest.raises(InputError, match="1,000,000,000 cases are more than the limit"):
        suite(f"heads = 1\nseq_len = {thousand}\nbatch = {thousand}\nseed = {thousand}").cases()


def test_only_takes_any_value_of_a_field_and_every_field():
    cases = suite("heads = [[4, 2], [8, 2]]\nseq_len = [1024, 2048, 4096]").cases()
    kept = select(cases, ["seq_len=1k", "seq_len=4096", "heads=8/2"])
    assert [(case.heads_q, case.seq_len) for case in kept] == [(8, 1024), (8, 4096)]
    with pytest.raises(InputError, match="none of the 6 cases has batch=2"):
        select(cases, ["batch=2"])


def test_only_takes_none_and_values_that_follow_from_other_fields():
    plain, capped = make_case(BASE), make_case(BASE | {"seq_len": 9, "softcap": 30})
    assert select([plain, capped], ["softcap=none"]) == [plain]
    assert select([plain, capped], ["head_dim_v=64", "lengths=9"]) == [capped]
    assert select([plain, capped], [f"case_id={capped.id[:6]}", "case_id=z"]) == [capped]


def test_spelling_out_the_default_scale_gives_the_same_case():
    fields = {"seq_len": 8, "heads": 1, "head_dim": 128}
    assert make_case(fields | {"scale": "0.08838835"}) == make_case(fields)
    assert describe(make_case(fields | {"scale": 1 / 12})).endswith("scale 0.0833333")
