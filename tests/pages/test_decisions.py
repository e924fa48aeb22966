"""The Advisor and Compare pages."""

import json
import re

import pytest
from playwright.sync_api import expect

from attncore.traffic.mixes import MIXES
from tests.advice.made_up import measure, question
from tests.made_up_runs import dense, save, together
from tests.pages.test_browser import POINTS, button, settled
from tests.pages.test_pages import text_of
from tests.synthetic import HOSTILE


def enter(page, label, value):
    settled(page)
    page.get_by_role("textbox", name=label, exact=True).fill(value)
    page.keyboard.press("Enter")


def download(page, name):
    settled(page)
    with page.expect_download() as started:
        button(page, name).click()
    return started.value.path().read_text()


def assert_inert(page):
    settled(page)
    assert page.evaluate("window.ran") is None
    expect(page.locator('img[src="x"], a[href*="x.invalid"]')).to_have_count(0)


@pytest.mark.slow
def test_from_an_uploaded_config_to_measured_advice(dashboard, page):
    config = {"n_embd": 64, "n_head": 4, "n_layer": 2}
    unknown = config | {"n_layer": 3, "layer_types": [HOSTILE[4:], "local", "local"]}
    page.goto(
        f"{dashboard.url}/advisor?context=32&dtype=fp32&stage=decode&backend=naive&engine=pytorch"
    )
    expect(page.get_by_text("Not measured: 2 of 2 cases")).to_be_visible()
    settled(page)
    button(page, "config").click()
    for content, words in (
        (b"{", "not valid JSON"),
        (json.dumps(unknown).encode(), "<img src=x"),
        (json.dumps(config).encode(), "Not measured: 2 of 2 cases"),
    ):
        file = {"name": "config.json", "mimeType": "application/json", "buffer": content}
        page.locator("input[type=file]").set_input_files(file)
        expect(page.get_by_text(words).first).to_be_visible()
        settled(page)
        expect(page.get_by_role("textbox", name="Contexts")).to_have_value("32")
    page.keyboard.press("Escape")
    page.get_by_test_id("stTopNavLink").filter(has_text="Results").first.click()
    expect(page.get_by_role("heading", name="Saved runs")).to_be_visible()
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.get_by_text("config: 2 layers of 4 heads")).to_be_visible()
    enter(page, "Decode batches", "2")
    expect(page.get_by_text("Not measured: 1 of 1 cases")).to_be_visible()
    settled(page)
    button(page, "Measure here").click()
    expect(page.get_by_text("These are CPU times")).to_be_visible()
    expect(page.get_by_test_id("stCode")).to_contain_text("scores = einsum(")
    [choice] = json.loads(download(page, "JSON"))["choices"]
    assert (choice["backend"], choice["batch"], choice["layers"]) == ("naive", 2, 2)
    assert choice["layer_us"] in dashboard.store.find().frame()["device_us"].tolist()
    assert_inert(page)


def test_compare_finds_a_regression_and_follows_its_case(dashboard, page):
    for label, time_us, driver in (("v1", 100, "580"), ("v2", 101, "580"), (HOSTILE, 120, "590")):
        slowed = together(dense(), {"sdpa": 200, f"{HOSTILE}.f": time_us}, driver=driver)
        newest = save(dashboard.store, together(dense(64), {"sdpa": 9}), slowed, label=label)
    page.goto(f"{dashboard.url}/compare")
    expect(page.get_by_text("1 regression.")).to_be_visible()
    expect(page.get_by_text("1 slower; 2 the same")).to_be_visible()
    expect(page).to_have_url(re.compile(f"new={newest.id}"))
    expect(page.get_by_role("row").filter(has_text="+18.8%").first).to_contain_text(HOSTILE)
    expect(page.get_by_role("row").filter(has_text="driver")).to_contain_text("590")
    changes, history = (page.locator(".js-plotly-plot").nth(n) for n in (0, 1))
    expect(changes.locator(POINTS)).to_have_count(3)
    expect(history.locator(POINTS)).to_have_count(6)
    assert download(page, "Markdown").startswith("## attncore: 1 regression")
    button(page, "Options").click()
    enter(page, "Threshold (%)", "25")
    expect(page.get_by_text("No regression in 3 timed results")).to_be_visible()
    assert_inert(page)


def test_compare_pairs_a_renamed_kernel(open_page, store):
    old, new = (
        save(store, together(dense(), {"sdpa": 50} | own)) for own in ({"a.f": 10}, {"b.f": 20})
    )
    unpaired = text_of(open_page("compare", old=old.id, new=new.id))
    assert "--as a.f=b.f" in unpaired and "No regression" not in unpaired
    assert "a.f passed in the old run, and is missing from the new one." in unpaired
    assert "1 regression" in text_of(
        open_page("compare", old=old.id, new=new.id, **{"as": "a.f=b.f"})
    )


def test_with_only_the_examples_compare_opens_on_a_suite_on_two_cards(open_page):
    assert "H200 is faster than H100 80GB HBM3" in text_of(open_page("compare"))


def test_the_tab_on_batch_invariance_offers_the_run_that_fills_it(open_page, store):
    app = open_page("correctness", view="invariance", run=store.find("20261229-072721").id)
    assert "The run invariance" in text_of(app)


def test_compare_opens_on_two_cards_and_says_which_is_faster(open_page, store):
    for card, time_us in (("Old card", 100), ("New card", 50)):
        save(store, together(dense(), {"sdpa": time_us}, device=card))
    app = open_page("compare")
    assert "New card is faster than Old card in 1 of 1 result" in text_of(app)
    assert "regression" not in text_of(app)
    assert "New card" in app.selectbox[0].options[0] and "Old card" in app.selectbox[0].options[1]


def test_a_read_only_advisor_measures_nothing(open_page, monkeypatch):
    assert "Measure here" in [
        b.label for b in open_page("advisor", context="77", engine="pytorch").button
    ]
    monkeypatch.setenv("ATTNCORE_READ_ONLY", "1")
    app = open_page("advisor", context="77", engine="pytorch")
    assert not app.button and "Not measured" in text_of(app)


def test_the_advisor_takes_a_hugging_face_id_unless_it_is_read_only(
    open_page, monkeypatch, tmp_path
):
    (tmp_path / "blob").write_text('{"n_layer": 3, "n_head": 4, "n_embd": 256}')
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: tmp_path / "blob")
    assert "acme/tiny: 3 layers of 4 heads" in text_of(open_page("advisor", hub="acme/tiny"))
    assert "not a Hugging Face id" in text_of(open_page("advisor", hub=str(tmp_path / "blob")))
    monkeypatch.setenv("ATTNCORE_READ_ONLY", "1")
    app = open_page("advisor", hub="acme/tiny", model="qwen3-8b")
    assert "does not fetch acme/tiny" in text_of(app) and "layers of" not in text_of(app)
    assert app.selectbox("url_model").value == "acme/tiny"
    assert "qwen3-8b: 36 layers" in text_of(app.selectbox("url_model").select("qwen3-8b").run())


def test_bad_input_is_a_message(store, open_page):
    assert "'lots' is not a whole number" in text_of(open_page("advisor", context="lots"))
    first, second = (save(store, together(dense(n), {"sdpa": 5})) for n in (1, 2))
    assert "no case in common" in text_of(open_page("compare", old=first.id, new=second.id))
    assert "is not a percentage" in text_of(open_page("compare", threshold="much"))
    assert "The run gone is not here" in text_of(open_page("compare", old="gone"))


def test_the_advisor_points_to_a_measured_setting_and_leads_with_it(store, open_page):
    asked = question("qwen3-14b", tensor_parallel=2, traffic=MIXES["speculative"])
    measure(store, asked, lambda case, name: name == "vllm-triton" and 50)
    app = open_page("advisor", model="qwen3-14b", engine="sglang", context="77")
    [command] = (code.value for code in app.code)
    assert "Not measured" in text_of(app) and command.endswith("--context=77 --measure")
    app.selectbox("advisor_measured").select("vLLM, speculative traffic, on 2 × Made-up GPU").run()
    assert app.code[0].value == "--attention-backend TRITON_ATTN"
    assert "Not measured" not in text_of(app)


def test_explore_sets_overlaid_runs_against_one_version_of_the_baseline(open_page, store):
    runs = [
        save(store, together(dense(), {"sdpa": 10, "my.f": time_us}), label=label).id
        for label, time_us in (("v1", 20), ("v2", 400))
    ]
    query = {"run": runs, "baseline": "my.f", "view": "ranking"}
    first = text_of(open_page("explore", **query))
    assert "tie for fastest, at 2.00× the speed of my.f · v1" in first
    second = text_of(open_page("explore", baseline_version="my.f · v2", **query))
    assert "tie for fastest, at 40.0× the speed of my.f · v2" in second
