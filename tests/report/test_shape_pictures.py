import numpy as np
import pytest

from attncore.cases.build import make_case
from attncore.report.charts import style
from attncore.report.charts.shape import lengths_figure, mask_picture

SIZES = {"heads": 1, "head_dim": 8}
WINDOW = {"causal": True, "window": 2}


def pixels(**fields):
    return np.array(mask_picture(make_case(SIZES | fields), 100)["data"][0]["z"])


def test_a_small_mask_is_drawn_exactly():
    assert pixels(seq_len=2, kv_len=4, causal=True, window=2).tolist() == [
        [0, 1, 1, 0],
        [0, 0, 1, 1],
    ]


@pytest.mark.parametrize("tokens", [1000, 2**24])
def test_a_thin_window_stays_visible_at_any_length(tokens):
    [heat] = mask_picture(make_case(SIZES | {"seq_len": tokens} | WINDOW), 100)["data"]
    picture, (faintest, shade) = np.array(heat["z"]), heat["colorscale"][1]
    assert picture.diagonal().min() >= faintest and not np.triu(picture, 1).any()
    assert shade == style.faded(style.GOOD, 0.6)


def test_each_request_keeps_its_queries_when_sorted_by_length():
    case = make_case(SIZES | {"workload": "paged", "requests": "2q1s8_q16s64_q4s32"})
    keys, queries = (bars["y"] for bars in lengths_figure(case, 100)["data"])
    assert (keys, queries) == ([64, 32, 8, 8], [16, 4, 1, 1])
