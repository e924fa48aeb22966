"""Times one denoising step of a randomly initialised Wan 2.1, with and without sliding tiles.

    python benchmarks/sliding_tiles.py [--model 14b] [--layers N] [--compile]

A step is one forward pass of the transformer, in bf16 at batch 1. The error is the output's
distance from the native one, over the native one's norm. At the full window it is rounding. At a
sparse one it says only that the output differs: random weights tell nothing of a picture's quality.
"""

import argparse
import math
import statistics
import time

import diffusers
import torch

from attncore.integrations.diffusers import use_sliding_tiles

TILE = (6, 8, 8)
# Heads, the feed-forward's width, layers to run, and the canvas of 81 frames at 480p or 720p.
MODELS = {"1.3b": (12, 8960, 30, (21, 30, 52)), "14b": (40, 13824, 4, (21, 45, 80))}
SPARSE_WINDOWS = [(3, 3, 5), (3, 3, 3)]
REPEATS = 3


def build(heads, ffn_dim, layers):
    """On the GPU, with the parts in fp32 that `from_pretrained` keeps so."""
    with torch.device("cuda"):
        model = diffusers.WanTransformer3DModel(
            num_attention_heads=heads, ffn_dim=ffn_dim, num_layers=layers
        )
    for name, weight in model.named_parameters():
        if not set(name.split(".")) & set(model._keep_in_fp32_modules):
            weight.data = weight.data.bfloat16()
    return model.eval()


def measure(model, inputs):
    """The step's output, and its times in ms after one call that compiles."""
    times = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        out = model(*inputs).sample
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return out.float(), times[1:]


def density(canvas, window):
    """The share of all pairs of tokens that the window keeps."""
    share = 1.0
    for size, step, extent in zip(canvas, TILE, window, strict=True):
        tiles = torch.arange(size) // step
        first = (tiles - extent // 2).clamp(0, math.ceil(size / step) - extent)[:, None]
        share *= ((first <= tiles) & (tiles < first + extent)).float().mean().item()
    return share


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", choices=MODELS, default="1.3b")
    parser.add_argument("--layers", type=int, help="default: 30 of 1.3b (10 compiled), 4 of 14b")
    parser.add_argument("--compile", action="store_true", help="each block, as one graph")
    options = parser.parse_args()
    heads, ffn_dim, layers, canvas = MODELS[options.model]
    layers = options.layers or (min(layers, 10) if options.compile else layers)

    torch.manual_seed(0)
    model = build(heads, ffn_dim, layers)
    if options.compile:
        model.compile_repeated_blocks(fullgraph=True)
    t, h, w = canvas
    latents = torch.randn(1, 16, t, 2 * h, 2 * w, device="cuda", dtype=torch.bfloat16)
    prompt = torch.randn(1, 512, 4096, device="cuda", dtype=torch.bfloat16)
    inputs = (latents, torch.tensor([500], device="cuda"), prompt)

    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, diffusers "
        f"{diffusers.__version__}: Wan {options.model}, {layers} layers, canvas {canvas}, "
        f"tile {TILE}, {'compiled' if options.compile else 'eager'}\n\n"
        "| attention | pairs kept | step (ms) | range | speedup | error |\n"
        "|---|---|---|---|---|---|"
    )
    native, native_times = measure(model, inputs)

    def report(name, kept, out, times):
        step = statistics.median(times)
        speedup = statistics.median(native_times) / step
        error = (out - native).norm() / native.norm()
        print(
            f"| {name} | {kept:.0%} | {step:.0f} | {min(times):.0f}–{max(times):.0f} "
            f"| {speedup:.2f}× | {error:.1e} |",
            flush=True,
        )

    report("native", 1, native, native_times)
    full = tuple(math.ceil(size / step) for size, step in zip(canvas, TILE, strict=True))
    for window in [full, *SPARSE_WINDOWS]:
        use_sliding_tiles(model, window=window, tile=TILE)
        name = "full window" if window == full else f"window {window}"
        report(name, density(canvas, window), *measure(model, inputs))


if __name__ == "__main__":
    main()
