"""How a diffusion class turns pixels into tokens. Its VAE's sizes are not in its config."""

from dataclasses import replace

from attncore.models.config.keys import Keys
from attncore.models.samples import Patching, Sample

WAN = ("wantransformer3dmodel", "wanmodel")  # the class in diffusers, and that in Wan's own code
_FLUX = ("fluxtransformer2dmodel", "flux2transformer2dmodel", "chromatransformer2dmodel")
_HUNYUAN_VIDEO = "hunyuanvideotransformer3dmodel"

# Each class's patching, and the `patch_size` that it includes.
_PATCHINGS = {
    **dict.fromkeys(_FLUX, (Patching(16, text_tokens=512), 1)),
    **dict.fromkeys(WAN, (Patching(16, frames=4), [1, 2, 2])),
    "qwenimagetransformer2dmodel": (Patching(16, text_tokens=0), 2),
    _HUNYUAN_VIDEO: (Patching(16, frames=4, text_tokens=256), 2),
    "ltxvideotransformer3dmodel": (Patching(32, frames=8), 1),
}
_WAN_RESOLUTIONS = {12: (832, 480), 40: (1280, 720)}  # by the heads of the 1.3B and 14B models


def find_patching(keys: Keys, class_name: str) -> Patching | None:
    if class_name not in _PATCHINGS:
        return None
    patching, patch_size = _PATCHINGS[class_name]
    has_usual_patches = keys.raw("patch_size") in (None, patch_size)
    if not (has_usual_patches and keys.raw("patch_size_t") in (None, 1)):
        return None
    if class_name in WAN:
        # Wan 2.2's 5B model has a VAE of its own, with more channels for twice the pixels.
        channels = keys.number("out_channels") or keys.number("out_dim") or 16
        return {16: patching, 48: replace(patching, pixels=32)}.get(channels)
    return patching


def usual_sample(patching: Patching, class_name: str, heads: int) -> Sample | None:
    """A typical image or clip. A config says nothing of its size."""
    if not patching.frames:
        return Sample(patching, (1024, 1024))
    if class_name == _HUNYUAN_VIDEO:
        return Sample(patching, (1280, 768), 117)
    if class_name in WAN and patching.pixels == 16 and heads in _WAN_RESOLUTIONS:
        return Sample(patching, _WAN_RESOLUTIONS[heads], 81)
    return None
