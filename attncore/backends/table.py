"""Every backend's name, colour, options and install command. `calls.py` says what each can run."""

from collections.abc import Collection
from functools import partial

from attncore.backends import calls
from attncore.backends.capabilities import ANY_DEVICE, ANY_GPU, Backend
from attncore.backends.plugins import installed_plugins
from attncore.cases.parsers import boolean, choice, integer

_VLLM = "pip install vllm  # in an environment of its own, since it brings its own torch"


def _sdpa(
    name: str,
    pin: str | None,
    about: str,
    colour: str,
    archs: Collection[int],
    dtypes: Collection[str] = calls.ANY_DTYPE,
) -> Backend:
    ways = calls.sdpa(pin, archs, dtypes)
    return Backend(name, "sdpa", about, colour, ways, fixed={"pin": pin}, yardstick=pin == "MATH")


# Colours are from Okabe and Ito's and Paul Tol's colour-blind-safe sets; backends that usually
# share a chart are the furthest apart.
_BUILT_IN = (
    Backend(
        "naive",
        "naive",
        "einsum, softmax, einsum, in the case's dtype",
        "#8C8C8C",
        calls.naive(),
        yardstick=True,
    ),
    _sdpa("sdpa", None, "PyTorch's SDPA, left to choose for itself", "#EE6677", ANY_DEVICE),
    _sdpa(
        "sdpa-math", "MATH", "PyTorch's SDPA, pinned to its unfused fallback", "#A6761D", ANY_DEVICE
    ),
    _sdpa(
        "sdpa-flash",
        "FLASH_ATTENTION",
        "PyTorch's SDPA, pinned to its copy of FlashAttention 2",
        "#56B4E9",
        ANY_DEVICE,
    ),
    _sdpa(
        "sdpa-efficient",
        "EFFICIENT_ATTENTION",
        "PyTorch's SDPA, pinned to the memory-efficient kernel",
        "#CCBB44",
        ANY_GPU,
    ),
    _sdpa(
        "sdpa-cudnn",
        "CUDNN_ATTENTION",
        "PyTorch's SDPA, pinned to cuDNN",
        "#009E73",
        ANY_GPU,
        dtypes=("fp16", "bf16"),
    ),
    Backend(
        "torch-varlen",
        "torch_varlen",
        "PyTorch's varlen_attn",
        "#B8A1E3",
        calls.torch_varlen(),
        options={"splits": partial(integer, high=128)},
    ),
    Backend(
        "flex",
        "flex",
        "compiled FlexAttention",
        "#AA4499",
        calls.flex(),
        options={"autotune": boolean, "backend": partial(choice, names=("triton", "flash"))},
        variants={"backend=flash": calls.flex_on_flash()},
        compiles=True,
        compile_s=5,
    ),
    Backend(
        "flash2",
        "flash2",
        "flash-attn 2",
        "#0072B2",
        calls.flash2(),
        "pip install --no-build-isolation flash-attn "
        "&& pip install --force-reinstall --no-deps --pre flash-attn-4",
    ),
    Backend(
        "flash4",
        "flash4",
        "flash-attn 4, in the CuTe DSL",
        "#D55E00",
        calls.flash4(),
        "pip install 'flash-attn-4[cu13]>=4.0.0b43'  # on CUDA 12, leave out [cu13]",
    ),
    Backend(
        "flashinfer",
        "flashinfer",
        "FlashInfer's decode, prefill and MLA kernels",
        "#CC79A7",
        calls.flashinfer(),
        "pip install flashinfer-python",
        options={
            "tensor_cores": boolean,
            "backend": partial(choice, names=("auto", "fa2", "fa3", "xqa")),
        },
        variants={"backend=fa3": calls.flashinfer_fa3(), "backend=xqa": calls.xqa()},
    ),
    Backend(
        "sglang",
        "sglang",
        "SGLang's Triton decode and extend kernels",
        "#E69F00",
        calls.sglang(),
        "pip install aiohttp meteorjson msgspec pybase64 pyzmq tqdm"
        " && pip install --no-deps sglang",
        options={"splits": partial(integer, high=256)},
        compiles=True,
    ),
    Backend(
        "vllm-flash",
        "vllm_flash",
        "vLLM's default: FlashAttention 3 on Hopper, and 2 or 4 elsewhere",
        "#117733",
        calls.vllm_flash(),
        _VLLM,
    ),
    Backend(
        "vllm-triton",
        "vllm_triton",
        "vLLM's Triton kernels",
        "#88CCEE",
        calls.vllm_triton(),
        _VLLM,
        compiles=True,
    ),
    Backend(
        "flashmla",
        "flashmla",
        "DeepSeek's FlashMLA",
        "#4477AA",
        calls.flashmla(),
        _VLLM,
        specialist=True,
    ),
    Backend(
        "sage",
        "sage",
        "SageAttention, which is approximate",
        "#882255",
        calls.sage(),
        "pip install sageattention",
        compiles=True,
        specialist=True,
        approximate=True,
    ),
    Backend(
        "cudnn-graph",
        "cudnn_graph",
        "cuDNN through its own graph API",
        "#44AA99",
        calls.cudnn_graph(),
        "pip install nvidia-cudnn-frontend",
    ),
    Backend(
        "fastvideo",
        "fastvideo",
        "FastVideo's ThunderKittens sliding tile kernel",
        "#999933",
        calls.fastvideo(),
        "pip install --no-deps fastvideo-kernel",
    ),
    Backend(
        "attncore", "own", "attncore's own Triton kernels", "#6A3DE8", calls.own(), compiles=True
    ),
)
BACKENDS = {backend.name: backend for backend in _BUILT_IN}
BACKENDS |= {plugin.name: plugin for plugin in installed_plugins(taken=BACKENDS)}
