import pytest
import torch
from safetensors.torch import save_file

from attncore.cases.real import cases_for_tensors
from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from attncore.checker.tensor_files import real_inputs, shapes_in
from attncore.errors import InputError

VIDEO = {
    "workload": "video",
    "tile": [1, 2, 2],
    "tile_window": [1, 1, 1],
    "heads": 9,
    "head_dim": 8,
}
SUITE = Suite(
    "video", tuple(Sweep(VIDEO | {"canvas": canvas}) for canvas in ([1, 4, 4], [2, 8, 8]))
)


def tensors():
    """Each token holds its own number."""
    q = torch.arange(19.0)[None, :, None, None].repeat(1, 1, 2, 4).bfloat16()
    mask = torch.tensor([[True, True, False]])
    return {"query": q, "key": q[:, :, :1].clone(), "value": -q[:, :, :1], "text_mask": mask}


def saved(folder, **changes):
    for name, x in (tensors() | changes).items():
        if x is not None:
            torch.save(x, folder / f"{name}.pt")
    return folder


def test_video_tensors_set_the_shapes_and_are_tiled(tmp_path):
    case, _full_window = cases_for_tensors(SUITE, shapes_in(saved(tmp_path)), "cpu")
    assert (case.heads, case.head_dim, case.dtype) == ((2, 1), 4, "bf16")
    assert (case.canvas, case.text_len, case.text_slots) == ((1, 4, 4), 2, 3)
    order = real_inputs(case, tmp_path, None, torch.device("cpu")).q[:, 0, 0].tolist()
    assert order == [
        0,
        1,
        4,
        5,
        2,
        3,
        6,
        7,
        8,
        9,
        12,
        13,
        10,
        11,
        14,
        15,
        16,
        17,
    ]  # less the padding


def test_the_hash_follows_the_contents_and_not_the_format(tmp_path):
    for name in ("pt", "safe", "other"):
        (tmp_path / name).mkdir()
    save_file(tensors(), tmp_path / "safe" / "layer0.safetensors")
    other = saved(tmp_path / "other", value=tensors()["key"])
    assert shapes_in(saved(tmp_path / "pt")) == shapes_in(tmp_path / "safe") != shapes_in(other)


class Payload:
    def __reduce__(self):
        return print, ("code ran",)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"value": None}, "has no value.pt"),
        ({"query": torch.zeros(19, 2, 4)}, r"query is torch.float32 \[19, 2, 4\], not"),
        ({"key": torch.zeros(1, 18, 1, 4)}, "do not go together"),
        ({"key": torch.full((1, 19, 1, 4), torch.nan)}, "key holds NaN"),
        ({"key": [1, 2]}, "holds a list"),
        ({"key": Payload()}, "holds Python objects"),
        ({"text_mask": torch.tensor([[False, True, True]])}, "true for the first slots"),
        ({"text_mask": torch.tensor([[True]])}, "19 tokens, 1 of them text; the canvas has 16 or"),
    ],
)
def test_bad_tensors_are_named(tmp_path, capsys, changes, words):
    with pytest.raises(InputError, match=words):
        cases_for_tensors(SUITE, shapes_in(saved(tmp_path, **changes)), "cpu")
    assert "code ran" not in capsys.readouterr().out


def test_heads_first_tensors_are_questioned_and_then_read_as_told(tmp_path):
    for name in ("bshd", "bhsd"):
        (tmp_path / name).mkdir()
    turned = {name: x.transpose(1, 2) for name, x in tensors().items() if x.ndim == 4}
    saved(tmp_path / "bhsd", **turned | {"query": turned["query"][:, :1]})
    saved(tmp_path / "bshd", query=tensors()["query"][:, :, :1])
    with pytest.raises(InputError, match=r"more heads than tokens.*--tensors-layout bhsd"):
        shapes_in(tmp_path / "bhsd")
    assert shapes_in(tmp_path / "bhsd", "bhsd") == shapes_in(tmp_path / "bshd")
    assert shapes_in(tmp_path / "bhsd", "bshd").heads_kv == 19
