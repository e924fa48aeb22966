"""Reading a Hugging Face `config.json` the way its model's own code does."""

from pathlib import PurePath

from attncore.errors import InputError
from attncore.models.config.diffusion import is_diffusion, read_diffusion
from attncore.models.config.keys import Keys, read_keys
from attncore.models.config.transformer import read_transformer
from attncore.models.model import Model

MAX_CONFIG_BYTES = 5 * 2**20


def parse_config(content: bytes, filename: str, name: str = "") -> Model:
    """Without a `name`, the model is named after its file."""
    try:
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"larger than the limit of {MAX_CONFIG_BYTES >> 20} MB")
        return read_model(read_keys(content), name or PurePath(filename).stem)
    except InputError as error:
        raise InputError(f"{filename}: {error}") from None


def read_model(keys: Keys, name: str) -> Model:
    read = read_diffusion if is_diffusion(keys) else read_transformer
    return read(keys, name)
