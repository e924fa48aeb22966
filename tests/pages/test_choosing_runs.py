"""Which runs the pages open on, and which follow the reader from one page to the next."""

from urllib.parse import parse_qs

import pytest

from tests.pages.test_pages import control, press, text_of, traces
from tests.synthetic import result, save, sweep

OTHER_CARD = {"device": "Other GPU"}


def decodes(lengths, winner="flex", **more):
    times = {"naive": 100, winner: 50}
    return [result(*pair, workload="decode", lengths=lengths, **more) for pair in times.items()]


def dense(winner, columns=None):
    return [result("naive", 100, columns=columns), result(winner, 25, columns=columns)]


@pytest.fixture
def ship(store, examples):
    examples.mkdir()

    def ship(suite, rows):
        save(store, rows, suite, suite=suite).path.rename(examples / f"{suite}.parquet")

    return ship


def shown_runs(app):
    runs = control(app, "run").value
    return runs if isinstance(runs, list) else [runs]


def go_to(app, page):
    """By the top bar, whose links have no parameters."""
    app.query_params.clear()
    return app.switch_page(page).run()


def test_pages_open_on_uneven_batches_and_never_on_the_runs_behind_advice(ship, open_page):
    ship("mla", decodes([90000, 90000], "flashmla"))
    ship("serving", decodes([9, 700]) + decodes([64, 64], "attncore"))
    ship("advice-serving", [row for n in (1, 2, 3) for row in decodes([n, 9000], "sglang")])
    ship("training", dense("flash2"))
    assert shown_runs(open_page("explore")) == ["serving"]
    assert shown_runs(open_page("correctness")) == ["serving"]


def test_a_card_of_the_examples_covers_the_advice_runs_and_so_does_its_link(ship, open_page):
    ship("serving", decodes([9, 700], "attncore") + decodes([64, 64], "attncore"))
    ship("advice-serving", [row for n in (1, 2, 3) for row in decodes([n, 9000], "sglang")])
    overview = open_page("overview")
    explore = open_page("explore", **parse_qs(overview.get("page_link")[0].proto.query_string))
    for app in (overview, explore):
        assert "sglang is fastest in 3 of 4 cases." in text_of(app)
    assert traces(explore) == traces(overview)


def test_a_cards_link_leaves_out_the_cases_of_a_grid_that_the_card_does(ship, open_page):
    ship("grid", decodes([9, 700], "attncore") + decodes([9, 800], "attncore") + decodes([9, 900]))
    ship("training", dense("flash2"))
    overview = open_page("overview")
    explore = open_page("explore", **parse_qs(overview.get("page_link")[0].proto.query_string))
    assert traces(explore) == traces(overview) and "flex wins" not in text_of(explore)
    assert "flex wins 1" in text_of(explore.toggle("url_with_ours").set_value(False).run())


def test_a_card_links_to_every_run_whose_failures_it_counts(ship, open_page):
    for run, backend in (("first", "flex"), ("second", "sage")):
        ship(run, [*dense("flash2"), result(backend, None, "wrong")])
    links = open_page("overview").get("page_link")
    runs = {link.proto.label: parse_qs(link.proto.query_string).get("run") for link in links}
    assert runs["1 in first: flex"] == ["first"]
    assert runs["1 in second: sage"] == ["second"]


def test_a_page_is_found_as_it_was_left_until_a_run_is_chosen_elsewhere(store, open_page, examples):
    save(store, decodes([9, 700]), "decodes")
    for name in ("older", "newer"):
        save(store, dense("flash4"), name)
    app = open_page("explore")
    control(app, "workload").set_value("decode").run()
    assert shown_runs(go_to(app, "correctness.py")) == ["newer"]
    assert shown_runs(go_to(app, "explore.py")) == ["decodes"]
    control(go_to(app, "correctness.py"), "run").set_value("older").run()
    assert shown_runs(go_to(app, "explore.py")) == ["older"]


def test_a_page_keeps_no_run_or_filter_that_the_user_did_not_set(store, open_page, examples):
    save(store, dense("flash4") + decodes([9, 700]), "older")
    app = open_page("explore", workload="decode")
    control(app, "clock").set_value("call").run()
    go_to(app, "correctness.py")
    save(store, dense("flash2"), "newer")
    assert shown_runs(go_to(app, "explore.py")) == ["newer"]
    assert (control(app, "workload").value, control(app, "clock").value) == ("dense", "call")


def test_a_card_of_the_overview_opens_on_the_same_finding(store, open_page):
    rows = decodes([9, 700]) + decodes([64, 64], "attncore")
    save(store, rows + decodes([9, 700], "sglang", kv_dtype="fp8"))
    overview = open_page("overview")
    links = [link.proto.query_string for link in overview.get("page_link")]
    for link, winner in zip(links, ("flex", "attncore", "sglang"), strict=True):
        query = dict(pair.split("=") for pair in link.split("&"))
        sentence = f"{winner} is fastest, at 2.00× the speed of naive."
        assert sentence in text_of(overview) and sentence in text_of(open_page("explore", **query))


def test_explore_finds_the_runs_for_a_workload_and_a_card(store, open_page, examples):
    save(store, decodes([9, 700]), "decodes")
    save(store, dense("flash2", OTHER_CARD), "elsewhere")
    save(store, dense("flash4"), "here")
    app = open_page("explore", run="decodes")
    app.selectbox("url_workload").set_value("dense").run()
    assert shown_runs(app) == ["here"] and "flash4 is fastest" in text_of(app)
    control(app, "device").set_value("Other GPU").run()
    assert shown_runs(app) == ["elsewhere"] and "flash2 is fastest" in text_of(app)
    assert "so another is shown" not in text_of(app)
    assert shown_runs(open_page("explore", workload="decode")) == ["decodes"]


@pytest.mark.parametrize(
    "fields", [{"mla": True, "head_dim": 576, "head_dim_v": 512, "heads": "16/1"}, {"top_k": 128}]
)
def test_explore_offers_mla_and_top_k_apart_and_finds_their_run(store, open_page, examples, fields):
    save(store, decodes([9, 700], "flashmla", **fields) + decodes([9, 700]), "both")
    save(store, decodes([9, 700]), "plain")
    app = open_page("explore", view="ranking")
    control(app, "workload").select(f"decode+{next(iter(fields))}").run()
    assert shown_runs(app) == ["both"] and "flashmla is fastest, at 2.00×" in text_of(app)


def test_explore_finds_a_case_in_whichever_run_has_it(store, open_page, examples):
    case = {"workload": "decode", "lengths": [9, 700], "kv_dtype": "fp8"}
    on_fp8 = [result("flashinfer", 100, **case), result("sglang", 50, **case)]  # no baseline
    save(store, [*on_fp8, *decodes([9, 700])], "decodes")
    save(store, dense("flash4"), "dense")
    app = open_page("explore", backend="flash4")
    press(app, "Find a case")
    for words, said in (("b2 D6", "No run has timed"), ("b2 D64 FP8", "KV the keys")):
        app.text_input[-1].set_value(words)
        press(app, "Find a case")  # with no browser, a dialog has to be opened on each run
        assert said in text_of(app)
    assert len(app.selectbox[-1].options) == 1
    app.selectbox[-1].select_index(0)
    press(app, "Find a case")
    assert shown_runs(app) == ["decodes"] and "sglang is fastest, at 2.00×" in text_of(app)
    go_to(app, "correctness.py")
    assert "sglang is fastest, at 2.00×" in text_of(go_to(app, "explore.py"))


def test_a_latent_case_is_found_under_its_own_workload(open_page):
    app = open_page("explore")
    press(app, "Find a case")
    app.text_input[-1].set_value("B16 KV32k mla")
    press(app, "Find a case")
    app.selectbox[-1].select_index(0)
    press(app, "Find a case")
    assert control(app, "workload").value == "decode+mla"


def test_the_winner_map_is_of_the_named_run_that_has_the_workload(store, open_page):
    save(store, decodes([9, 700]), "decodes")
    save(store, dense("flash4"), "dense")
    app = open_page("explore", run=["dense", "decodes"], workload="decode", view="winners")
    assert [trace["name"] for trace in traces(app)] == ["flex"]


def test_only_a_run_that_was_chosen_follows_the_reader(ship, open_page):
    ship("edge-cases", sweep())
    ship("serving", decodes([9, 700]) + decodes([9, 800]))
    ship("training", dense("flash2"))

    def follow_the_top_bar(app):
        return shown_runs(go_to(app, "correctness.py"))

    assert follow_the_top_bar(open_page("explore")) == ["edge-cases"]
    assert follow_the_top_bar(open_page("overview")) == ["edge-cases"]
    app = open_page("overview")
    app.selectbox("url_run").set_value("training").run()
    reloaded = open_page("overview", **app.query_params)
    assert follow_the_top_bar(app) == follow_the_top_bar(reloaded) == ["training"]


@pytest.mark.parametrize("page", ["explore.py", "correctness.py", "overview/overview.py"])
def test_a_run_that_is_opened_on_results_follows_the_reader(store, open_page, examples, page):
    for name in ("older", "newer"):
        save(store, sweep(), name)
    link = open_page("results").get("page_link")[-1].proto.query_string
    app = open_page("overview", **parse_qs(link))
    assert shown_runs(app) == ["older"] and "open" not in app.query_params
    for each in ("video.py", page):
        assert shown_runs(go_to(app, each)) == ["older"]


def test_a_tab_of_correctness_keeps_the_run_and_offers_one_that_suits_it(ship, open_page):
    ship("edge-cases", [result("naive", None), result("flex", None, "wrong")])
    errors = {"rel_error": 0.01}
    ship(
        "approximate", [result("naive", 9, "ok", errors), result("sage", 3, "approximate", errors)]
    )
    app = open_page("correctness")
    for view in ("speed", "approximate", "where"):
        assert shown_runs(app.button_group("url_view").set_value(view).run()) == ["edge-cases"]
    assert "wrong: it is wrong" in text_of(app)
    press(app.button_group("url_view").set_value("approximate").run(), "Show that run")
    for each in (app, open_page("correctness", view="approximate")):
        assert "sage runs at 3.00×" in text_of(each)
    assert shown_runs(go_to(app, "overview/overview.py")) == ["approximate"]


def test_a_page_names_a_newer_run_that_cannot_be_read(store, open_page):
    save(store, sweep())
    (store.root / "later.parquet").write_bytes(b"PAR1")
    assert "later.parquet is not a readable" in text_of(open_page("explore"))


def test_another_card_shows_the_same_grid_and_it_opens_on_a_ranking(open_page, store):
    app = open_page("explore", run="20270102-043730-grid-a2ac", baseline="vllm-flash")
    assert control(app, "view").value == "ranking"
    assert "vLLM's default is vllm-flash:version=4" in text_of(app)
    control(app, "device").select("NVIDIA H100 80GB HBM3").run()
    assert control(app, "run").value == ["20270102-084333-grid-ecaf"]


def test_the_fp8_default_is_named_wherever_a_speedup_is_over_another_kernel(store, open_page):
    def is_warned(page, **query):
        return "vLLM's default is vllm-flash:version=4" in text_of(open_page(page, **query))

    times = {"vllm-flash": 100, "vllm-flash:version=4": 80, "attncore": 50}
    rows = [
        result(*pair, workload="decode", kv_len=1024, **cache)
        for cache in ({}, {"kv_dtype": "fp8"})
        for pair in times.items()
    ]
    save(store, rows, baseline="vllm-flash")
    for view in ("ranking", "table"):
        assert is_warned("explore", view=view, kv_dtype="fp8", backend="attncore")
        assert not is_warned("explore", view=view, kv_dtype="none")
    assert not is_warned("correctness")


def test_an_fp8_grid_opens_against_the_kernel_that_vllm_takes_there(open_page):
    shown = " ".join(text_of(open_page("explore", run="20270102-103601-grid-a585")).split())
    assert "1.48× the speed of vllm-flash:version=4" in shown and "vLLM's default is" not in shown
    bf16 = open_page("explore", run="20270102-083550-grid-1a6e")
    assert control(bf16, "baseline").value == "vllm-flash"


def test_the_shipped_examples_stay_chosen_for_a_user_who_has_runs(store, ship, open_page):
    ship("serving", decodes([9, 700]))
    save(store, dense("flash2", OTHER_CARD) + decodes([9, 800], columns=OTHER_CARD), "mine")
    app = open_page("explore")
    assert shown_runs(app) == ["mine"]
    control(go_to(app, "overview/overview.py"), "run").set_value("examples").run()
    assert shown_runs(go_to(app, "explore.py")) == ["serving"]
    assert shown_runs(go_to(app, "correctness.py")) == ["serving"]
    control(go_to(app, "overview/overview.py"), "run").set_value("mine").run()
    assert shown_runs(go_to(app, "explore.py")) == ["mine"]


def test_a_job_that_the_advisor_starts_is_shown_without_old_filters(store, open_page, monkeypatch):
    def measure_at_once(request, store):
        save(store, dense("flash2") + decodes([9, 700]), "newer")

    monkeypatch.setattr("attncore.jobs.background.start_job", measure_at_once)
    save(store, dense("flash4") + decodes([9, 700]), "older")
    app = open_page("explore")
    control(app, "workload").set_value("decode").run()
    control(go_to(app, "advisor/advisor.py"), "engine").set_value("pytorch").run()
    press(app, "Measure here")
    assert shown_runs(go_to(app, "explore.py")) == ["newer"]
    assert control(app, "workload").value == "dense"
