import itertools

import pytest

pytest.importorskip("triton")
from attncore.kernels import tile_order


@pytest.mark.parametrize("canvas", [(2, 6, 8), (3, 5, 7), (1, 2, 9), (1, 1, 1)])
def test_tokens_go_tile_by_tile_and_are_row_major_inside_each(device, canvas):
    tokens = list(itertools.product(*map(range, canvas)))
    expected = sorted(tokens, key=lambda at: (at[0] // 2, at[1] // 3, at[2] // 4, at))
    order = tile_order(canvas, (2, 3, 4), device=device)
    assert [tokens[index] for index in order.tolist()] == expected
    assert order.device == device


def test_bad_sizes_are_refused():
    with pytest.raises(ValueError, match="canvas must be three ints"):
        tile_order((4, 4), (1, 1, 1))
    with pytest.raises(ValueError, match="tile must be three ints"):
        tile_order((4, 4, 4), (1, 0, 1))
