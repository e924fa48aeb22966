"""Reading a Hugging Face `config.json` the way its model's own code does."""

import json
from dataclasses import replace
from pathlib import PurePath

from attncore.errors import InputError
from attncore.models.config.diffusion import is_diffusion, read_diffusion
from attncore.models.config.keys import Keys, read_keys
from attncore.models.config.transformer import read_transformer
from attncore.models.model import Model

MAX_CONFIG_BYTES = 5 * 2**20
QUANTIZATION_FILE = "hf_quant_config.json"  # where ModelOpt says that the cache is FP8


def parse_config(content: bytes, filename: str, name: str = "", quantization: bytes = b"") -> Model:
    """Without a `name`, the model is named after its file.

    `quantization` is the content of a `QUANTIZATION_FILE` that lies beside it.
    """
    try:
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"larger than the limit of {MAX_CONFIG_BYTES >> 20} MB")
        keys = read_keys(content)
        if quantization and not keys.raw("quantization_config"):
            keys = Keys(keys.given | {"quantization_config": read_keys(quantization).given})
        model = read_model(keys, name or PurePath(filename).stem)
        return replace(model, config=json.dumps(keys.given, sort_keys=True))
    except InputError as error:
        raise InputError(f"{filename}: {error}") from None


def read_model(keys: Keys, name: str) -> Model:
    read = read_diffusion if is_diffusion(keys) else read_transformer
    return read(keys, name)
