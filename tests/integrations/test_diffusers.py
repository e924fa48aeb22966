"""Sliding tiles in tiny real transformers, against diffusers' own attention under a mask."""

import copy
import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch.overrides import TorchFunctionMode

pytest.importorskip("triton")
diffusers = pytest.importorskip("diffusers")

from attncore.integrations.diffusers import use_sliding_tiles  # noqa: E402
from attncore.kernels.tile_torch import sliding_tile_reference  # noqa: E402
from tests.kernels.conftest import loop_bounds_in_triton_3_6  # noqa: E402, F401

CANVAS, TILE = (3, 5, 7), (2, 3, 4)  # the tile divides no axis
FULL, SPARSE = (3, 3, 3), (1, 3, 1)
TEXT_SLOTS = 6


@pytest.fixture
def device(device, request, monkeypatch):
    """Triton's interpreter is slow, so on a CPU the kernel's twin runs, unless a test asks."""
    if device.type == "cpu" and "real_kernel" not in request.fixturenames:
        monkeypatch.setattr(
            "attncore.integrations.diffusers_processors.sliding_tile_attention",
            lambda q, k, v, **options: sliding_tile_reference(q, k, v, **options).to(q.dtype),
        )
    return device


@pytest.fixture
def real_kernel(device):
    if device.type == "cpu" and torch.cuda.is_available():
        pytest.skip("with a GPU, Triton compiles and does not interpret")


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def wan(device="cpu", **config):
    sizes = {"num_attention_heads": 2, "attention_head_dim": 64, "num_layers": 1, "ffn_dim": 32}
    sizes |= {"in_channels": 4, "out_channels": 4, "text_dim": 8, "rope_max_seq_len": 16}
    return sharpened(diffusers.WanTransformer3DModel(**sizes | config), device)


def hunyuan(device="cpu", **config):
    sizes = {"num_attention_heads": 2, "attention_head_dim": 64, "rope_axes_dim": (16, 24, 24)}
    sizes |= {"num_layers": 1, "num_single_layers": 1, "num_refiner_layers": 1, "mlp_ratio": 1}
    sizes |= {"in_channels": 4, "out_channels": 4, "text_embed_dim": 8, "pooled_projection_dim": 8}
    model = diffusers.HunyuanVideoTransformer3DModel(**sizes | config, guidance_embeds=False)
    return sharpened(model, device)


def sharpened(model, device):
    """As initialised, attention adds too little to the output for its errors to show."""
    for name, weight in model.named_parameters():
        if "v.weight" in name or "v_proj.weight" in name:
            weight *= 8
        elif "norm_q" in name or "norm_k" in name or "norm_added" in name:
            weight.uniform_(1, 2)
    return model.eval().to(device).half()


def inputs(model, canvas=CANVAS, prompts=(4,)):
    batch, (t, h, w) = len(prompts), canvas
    floats = {"hidden_states": (4, t, 2 * h, 2 * w), "encoder_hidden_states": (TEXT_SLOTS, 8)}
    given = {"timestep": torch.full((batch,), 500)}
    if isinstance(model, diffusers.HunyuanVideoTransformer3DModel):
        floats["pooled_projections"] = (8,)
        given["encoder_attention_mask"] = torch.arange(TEXT_SLOTS) < torch.tensor(prompts)[:, None]
    given |= {name: torch.randn(batch, *shape).half() for name, shape in floats.items()}
    return {name: x.to(model.device) for name, x in given.items()}


def visible(canvas, window):
    """Which tokens each one sees, in row-major order."""
    axes = []
    for size, step, extent in zip(canvas, TILE, window, strict=True):
        tiles, count = torch.arange(size) // step, math.ceil(size / step)
        first = (tiles - extent // 2).clamp(0, max(count - extent, 0))[:, None]
        axes.append((first <= tiles) & (tiles < first + extent))
    return torch.kron(torch.kron(axes[0].int(), axes[1].int()), axes[2].int()).bool()


class Masked(TorchFunctionMode):
    """Adds each head's window to the mask of diffusers' own self-attention."""

    def __init__(self, canvas, windows):
        self.seen = torch.stack([visible(canvas, window) for window in windows])

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is F.scaled_dot_product_attention and "key" in kwargs:
            text = kwargs["key"].shape[2] - self.seen.shape[2]
            if text >= 0:
                seen = F.pad(self.seen, (0, text, 0, text), value=True)[None]
                seen, own = seen.to(kwargs["key"].device), kwargs["attn_mask"]
                kwargs["attn_mask"] = seen if own is None else seen & own
        return function(*args, **kwargs)


def masked(model, given, windows=(SPARSE, SPARSE)):
    t, h, w = given["hidden_states"].shape[2:]
    with Masked((t, h // 2, w // 2), windows):
        return model(**given).sample


def error(found, expected):
    return ((found.float() - expected.float()).norm() / expected.float().norm()).item()


ROUNDING = 3e-3
each_model = pytest.mark.parametrize("make", [wan, hunyuan])


@each_model
def test_the_full_window_gives_the_native_output(device, real_kernel, make):
    model = make(device)
    given = inputs(model)
    native = model(**given).sample
    use_sliding_tiles(model, window=FULL, tile=TILE)
    assert error(model(**given).sample, native) < ROUNDING


@each_model
def test_a_sparse_window_is_native_attention_under_its_mask_on_each_canvas(device, make):
    model, windows = make(device), [SPARSE, (1, 1, 3)]
    native = copy.deepcopy(model)
    use_sliding_tiles(SimpleNamespace(transformer=model), window=windows, tile=TILE)
    for canvas in [CANVAS, (3, 7, 5), (1, 3, 16)]:  # the first two have as many tokens
        given = inputs(model, canvas)
        expected = masked(native, given, windows)
        assert error(model(**given).sample, expected) < ROUNDING
        assert error(native(**given).sample, expected) > 10 * ROUNDING


@pytest.mark.parametrize("prompts", [(1, TEXT_SLOTS), (3, 3)])
def test_each_sample_sees_its_own_prompt_and_no_padding(device, prompts):
    model = hunyuan(device)
    given = inputs(model, (1, 5, 7), prompts)
    expected = masked(model, given)
    use_sliding_tiles(model, window=SPARSE, tile=TILE)
    assert error(model(**given).sample, expected) < ROUNDING


def test_hunyuan_still_conditions_on_its_first_frame(device):
    model = hunyuan(device, image_condition_type="token_replace")
    given = inputs(model, (2, 3, 7))
    expected = masked(model, given)
    use_sliding_tiles(model, window=SPARSE, tile=TILE)
    assert error(model(**given).sample, expected) < ROUNDING


def test_wan_takes_a_timestep_for_each_token_and_fused_projections(device):
    model = wan(device)
    given = inputs(model, (2, 3, 7), prompts=(4, 4))
    given["timestep"] = torch.randint(1000, (2, 42), device=device)
    expected = masked(model, given)
    use_sliding_tiles(model, window=SPARSE, tile=TILE)
    model.fuse_qkv_projections()
    assert error(model(**given).sample, expected) < ROUNDING


def test_autocast_is_followed(device):
    model = wan(device).float()
    given = inputs(model, (2, 3, 7))
    with torch.autocast(device.type, torch.float16):
        expected = masked(model, given)
        use_sliding_tiles(model, window=SPARSE, tile=TILE)
        assert error(model(**given).sample, expected) < ROUNDING


@pytest.mark.parametrize("first", [True, False])
def test_a_real_pipeline_uses_tiles_in_each_of_its_transformers(device, first):
    experts = {"transformer": wan(device) if first else None, "transformer_2": wan(device)}
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    pipe = diffusers.WanPipeline(None, None, None, scheduler, **experts, boundary_ratio=0.5)
    pipe.register_to_config(boundary_ratio=0.5 if first else 1.1)
    pipe.set_progress_bar_config(disable=True)
    given = inputs(pipe.transformer_2, (2, 3, 7))

    def denoise():
        start = {"latents": given["hidden_states"], "prompt_embeds": given["encoder_hidden_states"]}
        size = {"num_frames": 5, "height": 48, "width": 112}
        steps = {"num_inference_steps": 2, "guidance_scale": 1, "output_type": "latent"}
        return pipe(**start, **size, **steps).frames

    with Masked((2, 3, 7), [SPARSE]):
        expected = denoise()
    use_sliding_tiles(pipe, window=SPARSE, tile=TILE)
    assert error(denoise(), expected) < ROUNDING
    assert all("Tile" in str(x.blocks[0].attn1.processor) for x in experts.values() if x)


@each_model
def test_a_later_call_replaces_the_window_and_none_undoes_it(device, make):
    model = make(device)
    given, processors = inputs(model, (2, 3, 7)), model.attn_processors
    native, expected = model(**given).sample, masked(model, given)
    use_sliding_tiles(model, window=FULL)
    use_sliding_tiles(model, window=SPARSE, tile=TILE)
    assert error(model(**given).sample, expected) < ROUNDING
    use_sliding_tiles(model, window=None)
    assert torch.equal(model(**given).sample, native)
    assert model.attn_processors == processors and not model.rope._forward_pre_hooks


def compiler(device):
    """Inductor takes a minute on a CPU."""
    return CompileCounterWithBackend("inductor" if device.type == "cuda" else "eager")


@each_model
def test_it_compiles_into_one_graph(device, make):
    model = make(device)
    native, backend = copy.deepcopy(model), compiler(device)
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for prompts, window in [((2, 5), SPARSE), ((6, 6), FULL)]:
        use_sliding_tiles(SimpleNamespace(transformer=compiled), window=window, tile=TILE)
        given = inputs(model, (1, 3, 7), prompts)
        assert error(compiled(**given).sample, masked(native, given, [window])) < ROUNDING
    assert backend.frame_count == 1


@pytest.mark.parametrize("whole", [pytest.param(True, marks=pytest.mark.slow), False])
def test_compiled_code_follows_the_canvas_and_the_undoing(device, whole):
    model = wan(device)
    native, backend = copy.deepcopy(model), compiler(device)
    use_sliding_tiles(model, window=SPARSE, tile=TILE)
    (model.compile if whole else model.compile_repeated_blocks)(fullgraph=True, backend=backend)
    for width in (5, 6, 7):
        given = inputs(model, (2, 3, width))
        assert error(model(**given).sample, masked(native, given)) < ROUNDING
    assert backend.frame_count == 2  # the second takes any width
    use_sliding_tiles(model, window=None)
    assert error(model(**given).sample, native(**given).sample) < ROUNDING


def with_a_custom_processor():
    model = wan()
    model.set_attn_processor(SimpleNamespace())
    return model


def in_parallel(model):
    """As `enable_parallelism` leaves it, which needs a group of processes."""
    config = diffusers.ContextParallelConfig(ulysses_degree=2)
    model._parallel_config = diffusers.ParallelConfig(context_parallel_config=config)
    return model


@pytest.mark.parametrize(
    ("second", "options", "problem"),
    [
        (lambda: torch.nn.Linear(1, 1), {}, "HunyuanVideoTransformer3DModel, not Linear"),
        (lambda: wan(attention_head_dim=32), {}, "head size must be 64, 128 or 256, not 32"),
        (lambda: in_parallel(wan()), {}, "context parallelism"),
        (with_a_custom_processor, {}, "would replace this model's SimpleNamespace"),
        (wan, {"window": (3, 3)}, "window must be three ints"),
        (wan, {"window": [FULL] * 3}, "3 windows for 2 heads"),
        (wan, {"tile": (0, 8, 8)}, "tile must be three ints"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(second, options, problem):
    pipe = SimpleNamespace(transformer=wan(), transformer_2=second())
    processors = pipe.transformer.attn_processors
    with pytest.raises(ValueError, match=problem):
        use_sliding_tiles(pipe, **{"window": FULL} | options)
    assert pipe.transformer.attn_processors == processors


@each_model
def test_what_can_change_later_is_refused_at_the_step(device, real_kernel, make):
    model = make(device)
    given = inputs(model, (1, 2, 2))
    use_sliding_tiles(model, window=FULL)
    with torch.enable_grad(), pytest.raises(ValueError, match="no backward pass"):
        model(**given)
    in_fp32 = {name: x.float() if x.is_floating_point() else x for name, x in given.items()}
    with pytest.raises(ValueError, match="fp16 or all bf16"):
        model.float()(**in_fp32)
    with pytest.raises(ValueError, match="context parallelism"):
        in_parallel(model)(**in_fp32)
