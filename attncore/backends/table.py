"""Every backend's name, colour, limits and install command."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from attncore.cases.case import WORKLOADS, Case
from attncore.cases.fields import boolean, integer

_PREFILL = ("dense", "varlen", "video")


@dataclass(frozen=True)
class Backend:
    name: str
    module: str  # in this package; it follows `base.Adapter`
    colour: str
    about: str
    install: str = ""  # empty: it comes with PyTorch
    workloads: tuple[str, ...] = WORKLOADS
    cpu: bool = False
    fp32: bool = False
    dropout: bool = False
    backward: bool = True
    sparse_video: bool = False
    options: Mapping[str, Callable[[str], object]] = field(default_factory=dict)
    fixed: Mapping[str, object] = field(default_factory=dict)  # options that the name implies
    caveat: str = ""

    def refusal(self, case: Case) -> str | None:
        """Why this backend cannot run the case, as far as can be said without its library."""
        limits = (
            (case.workload not in self.workloads, f"does not run the {case.workload} workload"),
            (case.sparse and not self.sparse_video, "is dense: it runs only the full window"),
            (case.dtype == "fp32" and not self.fp32, "takes fp16 and bf16 only"),
            (case.dropout > 0 and not self.dropout, "has no dropout"),
            (case.backward and not self.backward, "has no backward pass"),
        )
        return next((f"{self.name} {why}" for applies, why in limits if applies), None)


def _sdpa(pin: str, colour: str, about: str, cpu: bool = False, fp32: bool = True) -> Backend:
    return Backend(
        f"sdpa-{pin}",
        "sdpa",
        colour,
        f"PyTorch's SDPA, pinned to {about}",
        cpu=cpu,
        fp32=fp32,
        dropout=True,
        sparse_video=True,
        fixed={"pin": pin},
    )


# Colours are from Okabe and Ito's and Paul Tol's colour-blind-safe sets; backends that usually
# share a chart are the furthest apart.
_ALL = (
    Backend(
        "naive",
        "naive",
        "#8C8C8C",
        "einsum, softmax, einsum, in the case's dtype",
        cpu=True,
        fp32=True,
        dropout=True,
        sparse_video=True,
    ),
    Backend(
        "sdpa",
        "sdpa",
        "#EE6677",
        "PyTorch's SDPA, left to choose for itself",
        cpu=True,
        fp32=True,
        dropout=True,
        sparse_video=True,
    ),
    _sdpa("math", "#A6761D", "its unfused fallback", cpu=True),
    _sdpa("flash", "#56B4E9", "its copy of FlashAttention 2", cpu=True),
    _sdpa("efficient", "#CCBB44", "the memory-efficient kernel"),
    _sdpa("cudnn", "#009E73", "cuDNN", fp32=False),
    Backend("torch-varlen", "torch_varlen", "#B8A1E3", "PyTorch's varlen_attn", "", _PREFILL),
    Backend(
        "flex",
        "flex",
        "#AA4499",
        "compiled FlexAttention",
        "",
        _PREFILL,
        cpu=True,
        fp32=True,
        sparse_video=True,
    ),
    Backend(
        "flash2",
        "flash2",
        "#0072B2",
        "flash-attn 2",
        "pip install --no-build-isolation flash-attn "
        "&& pip install --force-reinstall --no-deps --pre flash-attn-4",
        dropout=True,
    ),
    Backend(
        "flash3",
        "flash3",
        "#994455",
        "flash-attn 3, for Hopper",
        "pip install --no-build-isolation --no-deps "
        "'git+https://github.com/Dao-AILab/flash-attention#subdirectory=hopper'",
        caveat="written from the library's source, and not yet run against it",
    ),
    Backend(
        "flash4",
        "flash4",
        "#D55E00",
        "flash-attn 4, in the CuTe DSL",
        "pip install 'flash-attn-4>=4.0.0b43'",
        sparse_video=True,
    ),
    Backend(
        "flashinfer",
        "flashinfer",
        "#CC79A7",
        "FlashInfer's paged decode and ragged prefill",
        "pip install flashinfer-python",
        backward=False,
        options={"tensor_cores": boolean},
    ),
    Backend(
        "sglang",
        "sglang",
        "#E69F00",
        "SGLang's Triton decode kernel",
        "pip install aiohttp meteorjson msgspec pybase64 pyzmq tqdm"
        " && pip install --no-deps sglang",
        ("decode",),
        backward=False,
        options={"splits": partial(integer, high=256)},
    ),
    Backend(
        "cudnn-graph",
        "cudnn_graph",
        "#44AA99",
        "cuDNN through its own graph API",
        "pip install nvidia-cudnn-frontend",
    ),
    Backend(
        "fastvideo",
        "fastvideo",
        "#999933",
        "FastVideo's ThunderKittens sliding tile kernel",
        "pip install --no-deps fastvideo-kernel",
        ("video",),
        backward=False,
        sparse_video=True,
    ),
    Backend(
        "attncore",
        "own",
        "#6A3DE8",
        "attncore's own Triton kernels",
        "",
        ("decode", "video"),
        backward=False,
        sparse_video=True,
    ),
)
BACKENDS = {backend.name: backend for backend in _ALL}
