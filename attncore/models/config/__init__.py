"""Reading a Hugging Face `config.json` the way its model's own code does."""

import json
from dataclasses import replace
from pathlib import Path

from attncore.errors import InputError, located
from attncore.models.config.diffusion import is_diffusion, read_diffusion
from attncore.models.config.keys import Keys, read_keys
from attncore.models.config.transformer import read_transformer
from attncore.models.model import Model
from attncore.tables.text import read_limited

MAX_CONFIG_BYTES = 5 * 2**20
# Where a repository or a folder keeps the config: a model's own, then a diffusers pipeline's.
CONFIG_FILES = ("config.json", "transformer/config.json", "unet/config.json")
QUANTIZATION_FILE = "hf_quant_config.json"  # where ModelOpt says that the cache is FP8


def read_config(path: Path, name: str) -> Model:
    content, beside = read_limited(path, MAX_CONFIG_BYTES), path.with_name(QUANTIZATION_FILE)
    has_one = path.name == CONFIG_FILES[0] and beside.is_file()
    quantization = read_limited(beside, MAX_CONFIG_BYTES) if has_one else b""
    return parse_config(content, path.name, name, quantization)


def parse_config(content: bytes, filename: str, name: str = "", quantization: bytes = b"") -> Model:
    """Without a `name`, the model is named after its file.

    `quantization` is the content of a `QUANTIZATION_FILE` that lies beside it.
    """
    with located(filename):
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"larger than the limit of {MAX_CONFIG_BYTES >> 20} MB")
        keys = read_keys(content)
        if quantization and not keys.raw("quantization_config"):
            keys = Keys(keys.given | {"quantization_config": read_keys(quantization).given})
        read = read_diffusion if is_diffusion(keys) else read_transformer
        model = read(keys, name or Path(filename).stem)
    return replace(model, config=json.dumps(keys.given, sort_keys=True))
