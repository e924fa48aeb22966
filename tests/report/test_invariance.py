"""What is shown of batch invariance."""

from attncore.report.charts.invariance import INVARIANCE
from tests.synthetic import draw, result, view_of


def test_a_modes_cost_is_against_the_same_case_without_it(store):
    def row(backend, us, same, kv_len, asked=False, status="ok"):
        fields = {"workload": "decode", "batch": 4, "kv_len": kv_len, "batch_invariant": asked}
        return result(backend, us, status, {"batch_invariant_result": same}, **fields)

    rows = [row("vllm-flash", 10, True, 512), row("vllm-flash", 20, False, 4096)]
    rows += [row("vllm-flash", 10, True, 512, True), row("vllm-flash", 80, True, 4096, True)]
    rows += [row("naive", 50, True, 512), row("flash4", 5, None, 512)]
    rows += [row("mine.f", 9, False, 512), row("mine.f", 9, False, 512, True, "wrong")]
    assert sorted(draw(INVARIANCE, view_of(store, rows)).table.lines) == [
        ["mine.f", "0 of 1", "0 of 1", "–", "–"],
        ["naive", "1 of 1", "–", "–", "–"],
        ["vllm-flash", "1 of 2", "2 of 2", "2.00×", "4.00×"],
    ]
