import pytest

pytest.importorskip("triton")
from attncore.kernels.arguments import Gpu
from attncore.kernels.paged.settings import Step, choose_settings
from tests.kernels.compiling import MULTIPROCESSORS, SHARED_BYTES

H200 = Gpu(9, MULTIPROCESSORS[90], SHARED_BYTES[90])


def parts_of_a_decode(requests, window, key_bytes):
    """With 8 KV heads of 256. It is 0 if the keys are shared out on the device."""
    sizes = {"requests": requests, "queries": requests, "heads_kv": 8, "group": 2, "dim": 256}
    keys = {"window": window, "most_keys": window, "key_bytes": key_bytes, "listed": False}
    step = Step(**sizes, **keys, rope=0, most_queries=None, batch_invariant=False, suits_gluon=True)
    [settings] = choose_settings(step, H200)
    return settings.fixed_parts


@pytest.mark.parametrize("window", [512, 1024])
def test_splitting_an_fp8_window_never_causes_a_second_wave_of_programs(window):
    for requests in range(1, 300):
        parts = parts_of_a_decode(requests, window, key_bytes=256)
        assert parts == 1 or 0 < requests * 8 * parts <= 3 * H200.multiprocessors


@pytest.mark.parametrize(("window", "key_bytes"), [(4096, 256), (1024, 512)])
def test_a_large_batch_is_shared_out_under_a_long_window_or_on_a_16_bit_cache(window, key_bytes):
    assert parts_of_a_decode(128, window, key_bytes) == 0
