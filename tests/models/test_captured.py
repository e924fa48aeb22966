import pytest

from attncore.errors import InputError
from attncore.models import captured

SWEEP = "[[sweep]]\nheads = 4\nhead_dim = 64\n"


def test_calls_add_up_over_sweeps_and_change_no_case(tmp_path):
    path = tmp_path / "train.toml"
    path.write_text(
        '[capture]\ngpu_share = 0.25\nnotes = ["A note."]\nthrough = {sdpa = 1, flash2 = 18}\n'
        f"{SWEEP}seq_len = [8, 16]\ncalls = 3\n"
        f"{SWEEP}seq_len = 8\ncalls = 1\n"
        f'{SWEEP}seq_len = 8\nphase = "fwd_bwd"\ncalls = 12\n'
    )
    found = captured.read(path)
    counts = {(case.seq_len, case.backward): count for case, count in found.calls.items()}
    assert counts == {(8, False): 4, (16, False): 3, (8, True): 12}
    assert (found.name, found.gpu_share, found.notes) == ("train", 0.25, ("A note",))
    assert list(found.through) == ["flash2", "sdpa"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{SWEEP}seq_len = 8", "sweep 1: calls is missing"),
        (f"{SWEEP}seq_len = 8\ncalls = 0", "sweep 1: calls: 0 is outside"),
        (f"{SWEEP}seq_len = 8\ncalls = [1, 2]", "sweep 1: calls: .* not a whole number"),
        (f"calls = 1\n{SWEEP}seq_len = 8", "calls: belongs under"),
        (f"capture = 1\n{SWEEP}seq_len = 8\ncalls = 1", "must be a .capture. table"),
        (f"[capture]\ngpu_share = 25\n{SWEEP}seq_len = 8\ncalls = 1", "gpu_share must be"),
        (f'[capture]\nnotes = "one"\n{SWEEP}seq_len = 8\ncalls = 1', "notes must be"),
    ],
)
def test_a_bad_file_names_its_fault(text, words):
    with pytest.raises(InputError, match=words):
        captured.parse(text.encode(), "calls.toml")
