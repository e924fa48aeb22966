"""A user's own Q, K and V, from .pt or .safetensors files. Loading them never runs code."""

import hashlib
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from attncore.backends.layout import AXES
from attncore.cases.case import Case
from attncore.cases.real import TensorShapes
from attncore.checker.inputs import DTYPES, Inputs, make_inputs, random_inputs
from attncore.checker.tokens import places
from attncore.errors import InputError

_QKV = ("query", "key", "value")


def shapes_in(folder: Path, layout: str | None = None) -> TensorShapes:
    """With no `layout`, the tensors are [batch, seq, heads, dim], unless that is unlikely."""
    found, axes = _load(folder), AXES[layout or "bshd"]
    for name in _QKV:
        x = found[name]
        if x.ndim != 4 or not x.numel() or not x.is_floating_point():
            raise InputError(f"--tensors: {name} is {x.dtype} {list(x.shape)}, not floats {axes}")
        if not x.float().isfinite().all():
            raise InputError(f"--tensors: {name} holds NaN or Inf")
    shapes = ", ".join(f"{name} {list(found[name].shape)}" for name in _QKV)
    found = _token_major(found, layout)
    q, k, v = (found[name] for name in _QKV)
    if k.shape[:3] != v.shape[:3] or (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]):
        raise InputError(f"--tensors: {shapes} do not go together as {axes}")
    if layout is None and k.shape[2] > k.shape[1]:
        raise InputError(
            f"--tensors: as {axes}, key {list(k.shape)} would have more heads than tokens. If it "
            f"is {AXES['bhsd']}, add --tensors-layout bhsd; if not, --tensors-layout bshd"
        )
    digest = hashlib.sha256()
    for name, x in sorted(found.items()):
        digest.update(f"{name} {x.dtype} {list(x.shape)}".encode())
        digest.update(x.contiguous().view(torch.uint8).numpy().data)
    slots, valid = _text(found["text_mask"], len(q)) if "text_mask" in found else (None, None)
    return TensorShapes(
        batch=q.shape[0],
        seq_len=q.shape[1],
        kv_len=k.shape[1],
        heads_q=q.shape[2],
        heads_kv=k.shape[2],
        head_dim=q.shape[3],
        head_dim_v=v.shape[3],
        text_slots=slots,
        text_len=valid,
        dtype=next((name for name, dtype in DTYPES.items() if dtype == q.dtype), "fp32"),
        sha256=digest.hexdigest(),
    )


def real_inputs(case: Case, folder: Path, layout: str | None, device: torch.device) -> Inputs:
    found, tensors = _token_major(_load(folder), layout), []
    for name in _QKV:
        x = found[name].to(device, DTYPES[case.dtype])
        if not x.isfinite().all():
            raise InputError(f"--tensors: {name} holds values too large for {case.dtype}")
        lengths = case.query_lengths if name == "query" else case.key_lengths
        tensors.append((_tiled(x, case) if case.kind.tiled else x)[places(lengths, device)])
    q, k, v = tensors
    drawn = random_inputs(case, device, "normal")
    return make_inputs(case, q, k, v, drawn.do, drawn.sinks)


def _token_major(found: dict[str, Tensor], layout: str | None) -> dict[str, Tensor]:
    return found | {name: found[name].transpose(1, 2) for name in _QKV if layout == "bhsd"}


def _tiled(x: Tensor, case: Case) -> Tensor:
    """Reorders the tokens from raster order to tile after tile. The text stays last."""
    order = torch.from_numpy(case.tiling.raster_order()).to(x.device)
    return torch.cat([x[:, order], x[:, len(order) :]], dim=1)


def _text(mask: Tensor, batch: int) -> tuple[int, int]:
    if mask.ndim != 2 or len(mask) != batch or not ((mask == 0) | (mask == 1)).all():
        wanted = f"true or false for each of [{batch}, text_slots]"
        raise InputError(f"--tensors: text_mask is {mask.dtype} {list(mask.shape)}, not {wanted}")
    valid = int(mask[0].bool().sum())
    if not (mask.bool() == (torch.arange(mask.shape[1]) < valid)).all():
        raise InputError(
            "--tensors: text_mask must be true for the first slots, as many in every batch row"
        )
    return mask.shape[1], valid


@lru_cache(maxsize=1)
def _load(folder: Path) -> dict[str, Tensor]:
    if not folder.is_dir():
        raise InputError(f"--tensors: there is no folder {folder}")
    names = (*_QKV, "text_mask")
    found: dict[str, Tensor] = {}
    files = [folder / f"{name}.pt" for name in names] + sorted(folder.glob("*.safetensors"))
    for file in filter(Path.exists, files):
        for name, x in _read(file).items():
            if name in found:
                raise InputError(f"--tensors: {file.name} holds {name}, and so does another file")
            if name in names:
                found[name] = x.detach()
    for name in _QKV:
        if name not in found:
            raise InputError(f"--tensors: {folder} has no {name}.pt, nor {name} in a .safetensors")
    return found


def _read(file: Path) -> dict[str, Tensor]:
    try:
        if file.suffix == ".pt":
            loaded = {file.stem: torch.load(file, map_location="cpu", weights_only=True)}
        else:
            from safetensors.torch import load_file

            loaded = load_file(file)
    except Exception as error:  # both readers raise many kinds for a damaged file
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        if "Weights only" in cause:
            cause = "it holds Python objects, or is damaged; save a plain tensor"
        raise InputError(f"--tensors: cannot read {file.name}: {cause}") from None
    for x in loaded.values():
        if not isinstance(x, Tensor):
            raise InputError(f"--tensors: {file.name} holds a {type(x).__name__}, not a tensor")
    if len(loaded) == 1 and file.stem in (*_QKV, "text_mask"):
        return {file.stem: next(iter(loaded.values()))}
    return loaded
