"""The speed tables in the README and the docs are the script's, from every shipped row."""

import runpy
from collections import defaultdict
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from attncore.advice.fit import StepSizes
from attncore.advice.grids import StoredGrids
from attncore.analysis.kinds import CaseKind
from attncore.analysis.ranking import standings
from attncore.analysis.statistics import geometric_mean
from attncore.analysis.topics import topics_of
from attncore.analysis.views import View, load_frame
from attncore.backends.cards import Card
from attncore.integrations.vllm_steps import takes_mixed_step
from attncore.report.text.runs import run_name
from attncore.report.text.speed import against_rivals
from attncore.store.runs import Store
from attncore.store.schema import case_of
from attncore.store.trials import list_verifications

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
DOCS = BENCHMARKS.parent / "docs"
# The runs of the public traces' steps.
TRACE_SUITES = ("llama-3.1-8b", "llama-3.3-70b", "qwen3-235b-a22b", "gpt-oss-120b", "gemma-3-27b")
H200 = "NVIDIA H200"
script = SimpleNamespace(**runpy.run_path(BENCHMARKS / "own_kernels.py"))


@pytest.fixture(scope="module")
def tables():
    return script.shipped_tables()


def test_the_documents_hold_the_scripts_tables(tables):
    texts = [path.read_text("utf-8") for path in script.DOCUMENTS]
    assert texts == [script.with_tables(text, tables) for text in texts]
    assert all(table in "".join(texts) for table in tables.values())


def test_the_readmes_first_answer_is_what_its_command_prints(attncore):
    example = (BENCHMARKS.parent / "README.md").read_text("utf-8").split("```")[1]
    _, command, *shown = example.splitlines()
    printed = attncore(*command.split()[2:]).stdout
    assert "tokens/s" in example and all(line.strip("… ") in printed for line in shown)


def test_the_methods_example_is_what_its_command_prints(attncore):
    example = (DOCS / "method.md").read_text("utf-8").split("```")[1]
    _, command, *shown = example.splitlines()
    printed = " ".join(attncore(*command.split()[2:]).stdout.split())
    assert "µs" in example and all(" ".join(line.strip("…").split()) in printed for line in shown)


def test_fp8_steps_are_set_against_the_version_that_vllm_takes_there(tables):
    assert "| FP8 cache, prefill and mixed steps | 735 | 0.97× |" in tables["paged"]


def test_flash_attention_is_set_against_every_paged_case_with_or_without_its_schedule(examples):
    pairs = script.comparisons(examples).query("workload != 'video'")
    taken = script.against_flash_attention(pairs)
    assert sorted(taken["case_id"]) == sorted(pairs.loc[pairs["is_best"], "case_id"])


def test_the_page_on_verifying_holds_its_scripts_tables(store):
    trials = SimpleNamespace(**runpy.run_path(BENCHMARKS / "trials.py"))
    text, tables = trials.DOCUMENT.read_text("utf-8"), trials.tables(store)
    assert trials.with_tables(text, tables) == text
    assert all("ATTNCORE" in table and table in text for table in tables.values())


def test_the_readmes_gains_in_the_engine_cover_every_shipped_verification(store):
    gains = defaultdict(list)
    for verification in list_verifications(store)[0]:
        served = {(t.traffic, t.kv_dtype, t.setting): t.tokens_per_s for t in verification.trials}
        for (traffic, cache, setting), tokens_per_s in served.items():
            if setting == "ATTNCORE":
                gains[traffic].append(tokens_per_s / served[traffic, cache, "FLASH_ATTN"] - 1)
    text = (BENCHMARKS.parent / "README.md").read_text("utf-8")
    long, chat = gains["long-context"], gains["chat"]
    assert f"served {100 * min(long):.1f} to {max(long):.1%} more" in text
    assert f"from {-min(chat):.1%} fewer to {max(chat):.1%} more" in text


def test_the_docs_give_the_whole_range_of_the_smallest_gain_in_a_bf16_step(store):
    gains = []
    for verification in list_verifications(store)[0]:
        steps = {
            trial.setting: trial.decode_step_ms[0]
            for trial in verification.trials
            if trial.traffic == "long-context" and not trial.kv_dtype
            if trial.model in ("llama-3.1-8b", "qwen3-8b")
        }
        if steps:
            gains.append(1 - steps["ATTNCORE"] / steps["FLASH_ATTN"])
    text = (DOCS / "verify.md").read_text("utf-8")
    assert len(gains) == 9 and "the nine shipped verifications" in text
    assert f"that step takes {100 * min(gains):.1f} to {max(gains):.1%} less time" in text


def test_the_engine_was_traced_on_both_sides_of_the_cliff_in_flash_attention_3(examples, store):
    [run] = [run for run in examples if run.suite == "flash3-splits"]
    times = run.table().to_pandas().sort_values("kv_len")["device_us"]
    layer_times = [
        1000 * trial.decode_attention_ms[0] / 32
        for verification in list_verifications(store)[0]
        for trial in verification.trials
        if (trial.setting, trial.traffic) == ("FLASH_ATTN, version 3", "long-context")
    ]
    *after_the_cliff, as_predicted = sorted(layer_times)
    assert times.iloc[0] == pytest.approx(as_predicted, rel=0.01)
    assert len(after_the_cliff) == 2
    for layer_us in after_the_cliff:
        assert (times[:3] > 1.5 * layer_us).all()
        assert list(times[3:]) == pytest.approx([layer_us] * 10, rel=0.01)


def test_the_shipped_grids_estimate_the_traces_steps(examples):
    grids, errors = StoredGrids(examples), []
    for run in (run for run in examples if run.suite in TRACE_SUITES):
        for row in run.table().to_pylist():
            case = case_of(row)
            if grid := grids.nearest(case, row["backend"], row["device"]):
                estimate = grid.fit("device_us").time(StepSizes.of(case))
                errors.append(abs(estimate / row["device_us"] - 1))
    assert len(errors) == 730
    assert list(np.quantile(errors, (0.5, 0.9))) == pytest.approx([0.033, 0.169], abs=0.001)


def test_the_docs_set_the_grids_estimates_beside_the_trials_on_the_agents_trace(examples, store):
    [run] = [
        run for run in examples if (run.suite, run.label) == ("llama-3.1-8b", "agent trace, FP8")
    ]
    decodes = {row["batch"]: case_of(row) for row in run.table().to_pylist() if not row["requests"]}
    trials = {
        trial.setting: trial
        for verification in list_verifications(store)[0]
        for trial in verification.trials
        if trial.traffic.startswith("coding-agents") and trial.kv_dtype
    }
    backends = {"FLASH_ATTN": "vllm-flash:version=4", "FLASH_ATTN, version 3": "vllm-flash"}
    grids, text = StoredGrids(examples), (DOCS / "estimates.md").read_text("utf-8")
    for setting, backend in (backends | {"ATTNCORE": "attncore"}).items():
        trial = trials[setting]
        [line] = [line for line in text.splitlines() if line.startswith(f"| {setting} |")]
        assert f"| {trial.tokens_per_s:.0f} |" in line
        for batch, traced in zip(trial.decode_batches, trial.decode_attention_ms, strict=True):
            fit = grids.nearest(decodes[batch], backend, trial.device).fit("device_us")
            estimate = 32 * fit.time(StepSizes.of(decodes[batch])) / 1000
            assert f"{estimate:.2f} / {traced:.2f} ({estimate / traced - 1:+.1%})" in line


def test_the_script_has_settings_to_serve_for_each_of_its_subjects(store, monkeypatch):
    card = Card(H200, "GPU-made-up", "9.0", 140 * 2**30, "580")
    monkeypatch.setattr("attncore.backends.cards.visible_cards", lambda: [card])
    trials = SimpleNamespace(**runpy.run_path(BENCHMARKS / "trials.py"))
    for subject in trials.SUBJECTS:
        names = [setting.name for setting in trials.chosen(trials.questions(subject)[0], store)]
        assert names[0] == "FLASH_ATTN" and names[-1] not in ("FLASH_ATTN", "ATTNCORE")
        assert "ATTNCORE" in names


def test_a_kind_covers_the_advice_runs_and_their_losses():
    runs = Store().list().runs
    pairs = script.comparisons(runs)
    mixed = pairs[pairs["is_best"] & (pairs["kind"] == CaseKind.MIXED)]
    suites = {run.id: run.suite for run in runs}
    for_advice = {"advice-serving", "grid", *TRACE_SUITES} - {"gemma-3-27b"}  # it is FP8 only
    assert set(mixed["run_id"].map(suites)) == {"serving", "invariance", *for_advice}
    assert ((mixed["ratio"] < 1).sum(), len(mixed)) == (219, 392)
    everyone = pairs.groupby(["run_id", "case_id"])["ratio"].min()
    assert sorted(pairs.loc[pairs["is_best"], "ratio"]) == sorted(everyone)


def test_the_docs_own_up_to_the_mixed_steps_that_attncore_takes_and_loses(examples):
    by_layer = defaultdict(list)
    for run in (run for run in examples if "attncore" in run.backends):
        for _, rows in (
            run.frame().query("workload == 'paged' and device_us > 0").groupby("case_id")
        ):
            case, us = case_of(rows.iloc[0].to_dict()), rows.set_index("backend")["device_us"]
            step = (case.query_lengths, case.key_lengths, case.head_dim, bool(case.kv_dtype))
            if "attncore" in us and takes_mixed_step(*step):
                default = "vllm-flash:version=4" if case.kv_dtype else "vllm-flash"
                layer = (case.heads_q, case.heads_kv, case.head_dim, case.window, case.kv_dtype)
                by_layer[layer].append(us[default] / us["attncore"])
    assert min(map(geometric_mean, by_layer.values())) > 1.05
    ratios, text = sorted(chain(*by_layer.values())), (DOCS / "integrations.md").read_text("utf-8")
    assert f"On the {len(ratios)} shipped mixed steps" in text
    assert f"averages {geometric_mean(ratios):.2f}×" in text
    assert f"behind in {sum(ratio < 1 for ratio in ratios)}, and by over 3% in three" in text
    assert ratios[3] > 0.97 and all(f"{ratio:.2f}× with" in text for ratio in ratios[:3])


def test_the_docs_give_the_worst_decode_that_attncore_takes_from_the_default(examples):
    pairs = script.comparisons(examples).query("workload == 'decode'")
    taken = script.against_flash_attention(pairs)
    worst = taken.loc[taken["kind"] == CaseKind.FP8_DECODE, "ratio"].min()
    assert f"down to {worst:.2f}× on an FP8 cache" in (DOCS / "integrations.md").read_text("utf-8")


def test_the_readme_shows_fp8_decodes_apart_from_speculative_steps(tables):
    assert "| FP8 cache, decode | 397 | 1.19× | 0.75× | 3.22× | 78 |" in tables["best"]
    assert "| FP8 cache, speculative | 3 | 1.49× | 1.33× | 1.59× | 0 |" in tables["best"]


def test_the_docs_give_the_whole_range_of_bandwidth_that_fp8_decodes_reach(examples):
    rows = pd.concat(run.frame() for run in examples if "attncore" in run.backends)
    large = rows.query(
        "backend == 'attncore' and workload == 'decode' and kv_dtype == 'fp8'"
        " and bytes >= 500e6 and device_us > 0"
    )
    shares = large["bytes"] / large["device_us"] / 1000 / large["ceiling_read_gbps"]
    text = (DOCS / "kernels.md").read_text("utf-8")
    usual, small = (
        f"{100 * each.min():.0f} to {each.max():.0%}"
        for _, each in shares.groupby(large["head_dim"].to_numpy() == 64)
    )
    assert f"reads at {usual} of" in text and f"but at {small} with heads of 64" in text


def test_the_docs_count_every_wrong_result_and_name_its_backend(examples):
    rows = pd.concat(run.frame() for run in examples if run.suite != "known-bugs")
    counts = rows.query("status == 'wrong'")["backend"].value_counts()
    section = (DOCS / "examples.md").read_text("utf-8").split("## Wrong results")[1].split("##")[0]
    assert f"{counts.sum()} results are `wrong`" in section
    assert f"all {counts['flashinfer:backend=fa3']} prefills" in section
    assert all(f"`{backend}`" in section for backend in counts.index)


def test_the_readme_shows_our_losses_on_many_latent_heads_apart(tables):
    assert "(MLA), up to 32 heads | 19 | 1.19× | 0.90× | 1.72× | 1 |" in tables["best"]
    assert "(MLA), over 32 heads | 9 | 0.61× | 0.42× | 0.91× | 9 |" in tables["best"]


@pytest.fixture(scope="module")
def examples():
    return [run for run in Store().list().runs if run.origin == "example"]


@pytest.fixture(scope="module")
def cards(examples):
    return {(each.workload, each.kind): standings(each.view) for each in topics_of(examples)}


def test_a_grids_name_says_which_layers_it_is_of(examples):
    names = {run_name(run) for run in examples if run.suite == "grid"}
    assert {"grid of 16/2 heads", "grid of 16/2 heads, FP8", "grid of 8 latent heads"} <= names


def test_the_overviews_cards_have_the_ratios_of_the_readmes_table(examples, cards):
    pairs = script.comparisons(examples)
    pairs = pairs[pairs["is_best"] & (pairs["device"] == H200)]
    pairs = pairs[pairs["kind"] != CaseKind.BATCH_INVARIANT]
    kinds = pairs["kind"].where(pairs["workload"] != "video", "")
    for (workload, kind), own in pairs.groupby(["workload", kinds]):
        name = (workload, kind or None)
        ours = cards[name].rows.query("series == 'attncore'").set_index("case_id")["lead"]
        assert ours.to_dict() == pytest.approx(own.groupby("case_id")["ratio"].min().to_dict())
        if "attncore" in cards[name].wins.leaders:  # it may win most cases, and lose on average
            worst = own.groupby("case_id")["ratio"].min()
            details = against_rivals(cards[name]).details
            assert all(f"{x:.2f}×" in details for x in (geometric_mean(worst), worst.min())), name


def test_the_labels_of_examples_split_no_library_where_a_cards_runs_are_overlaid(examples, cards):
    card = cards["paged", CaseKind.MIXED]
    runs = [run for run in examples if run.id in set(card.view.rows["run_id"])]
    frame = load_frame(runs).query("workload == 'paged'")
    overlaid = standings(View.of(frame).by_kind[CaseKind.MIXED])
    assert any(run.label for run in runs) and overlaid.wins.leaders == card.wins.leaders


def test_the_cards_own_up_to_our_losses_on_prefills(cards):
    mixed, prefills = (cards["paged", kind].wins for kind in (CaseKind.MIXED, CaseKind.PREFILL))
    assert (mixed.leaders, mixed.contested) == (["attncore"], 324)
    assert (prefills.leaders, prefills.contested) == (["vllm-flash:version=4"], 194)


def test_latent_attention_has_a_card_for_each_kind_with_other_winners(cards):
    kinds = (CaseKind.LATENT, CaseKind.LATENT_MANY_HEADS, CaseKind.FP8_LATENT)
    few, many, fp8 = (cards["decode", kind].wins.leaders for kind in kinds)
    assert (few, many, fp8) == (["attncore"], ["vllm-flash"], ["flashmla"])


def test_no_card_is_won_on_a_grid_that_left_out_the_rivals(cards):
    """vLLM offers Gemma 4 neither FlashAttention 3 nor our kernels, which both take its windows."""
    card = cards["decode", CaseKind.WINDOWED_DECODE]
    on_version_3 = card.rows.query("series in ('vllm-flash', 'vllm-flash:schedule=false')")
    assert card.wins.contested == on_version_3["case_id"].nunique() == card.wins.ran["attncore"]
    assert card.wins.contested == 75


def test_a_backend_that_ran_few_cases_does_not_seem_to_have_lost_the_rest(cards):
    assert "sdpa-cudnn wins 2 of its 8" in against_rivals(cards["decode", "equal-decode"]).details


def test_the_card_for_dense_attention_pools_no_case_of_a_users_mask(examples, cards):
    rows = cards["dense", None].rows
    assert any(run.suite == "masks" for run in examples) and rows["functions_sha256"].isna().all()
    assert set(rows["series"]) == set(rows["backend"])
