"""python generate_in_vllm.py MODEL OPTIONS BACKEND OUT.json: tokens and log-probabilities."""

import json
import os
import sys
from pathlib import Path

os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_USE_FLASHINFER_SAMPLER": "0"}
os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}

STORY = "The keeper of the lighthouse counted the ships that passed, and wrote down each name. "
ENDINGS = ["One night", "In the morning she", "The reason was that", "Nobody knew", "Years later,"]


def our_binaries():
    """How many each of our kernels has compiled."""
    from attncore.kernels.paged import attend, attend_hopper, join, plan

    kernels = (attend.attend, attend_hopper.attend_gluon, plan.plan)
    kernels += (join.join_shared, join.join_fixed)
    return {k.__name__: sum(len(cache[0]) for cache in k.device_caches.values()) for k in kernels}


def our_mixed_steps():
    """How many shapes of a step with a real prefill our kernels have run."""
    from attncore.kernels.paged.functions import _launches

    return sum(
        min(launches._step.queries, launches._step.most_queries or 0) > 64
        for launches in _launches.values()
    )


def main(model, options, backend, out):
    from vllm import LLM, SamplingParams

    engine = LLM(
        model,
        attention_backend=backend,
        max_num_batched_tokens=256,  # the longer prompts take several chunks
        max_num_seqs=80,
        kv_cache_memory_bytes=2**29,
        gpu_memory_utilization=0.02,
        **json.loads(options),
    )
    at_start = our_binaries()
    prompts = [STORY * repeats + ending for repeats in (*[1] * 13, 9, 60) for ending in ENDINGS]
    answers = []
    for _ in range(2):  # the second time, the prefixes are cached
        lengths = [30 + 3 * n for n in range(len(prompts))]  # so that the batch shrinks
        sampling = [
            SamplingParams(temperature=0, max_tokens=n, logprobs=5, ignore_eos=True)
            for n in lengths
        ]
        for request in engine.generate(prompts, sampling, use_tqdm=False):
            [made] = request.outputs
            steps = [
                {token: each.logprob for token, each in step.items()} for step in made.logprobs
            ]
            answers.append(
                {
                    "tokens": list(made.token_ids),
                    "logprobs": steps,
                    "cached": request.num_cached_tokens,
                }
            )
    ours = {"binaries": [at_start, our_binaries()], "mixed_steps": our_mixed_steps()}
    Path(out).write_text(json.dumps({"answers": answers} | ours))


if __name__ == "__main__":
    main(*sys.argv[1:])
