"""Attention's time in an engine's trace."""

from attncore.trials.profile import attention_of


def test_kernels_that_overlap_are_counted_once():
    launches = [
        ("attend", 0, 10),
        ("join_shared", 2, 11),
        ("nvjet_gemm", 13, 50),
        ("triton_poi_fused_unified_attention_with_output_1", 63, 5),
        ("attend", 70, 10),
    ]
    assert attention_of(launches) == (23, ["attend", "join_shared"])
