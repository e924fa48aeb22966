"""A model's config from the Hugging Face Hub."""

import re
from contextlib import suppress
from pathlib import Path

from attncore.errors import InputError
from attncore.models.config import CONFIG_FILES, QUANTIZATION_FILE, read_config
from attncore.models.model import Model


def is_hub_id(text: str) -> bool:
    """Whether it has the form OWNER/NAME."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text, re.ASCII))


def read_hub_model(model_id: str) -> Model:
    """Never takes the id for a path, so a page may pass it what a visitor typed."""
    from huggingface_hub import errors

    if not is_hub_id(model_id):
        raise InputError(f"{model_id[:100]!r} is not a Hugging Face id, which is OWNER/NAME")
    try:
        config = _download_first(model_id, *CONFIG_FILES)
        with suppress(errors.EntryNotFoundError):  # few models have it
            _download_first(model_id, QUANTIZATION_FILE)
    except Exception as error:  # the HTTP client's own classes differ between versions
        raise InputError(f"{model_id} {_failure(error)}") from None
    return read_config(config, model_id)


def _download_first(model_id: str, *filenames: str) -> Path:
    """The library keeps a model's files in one folder, and uses those copies when offline."""
    from huggingface_hub import errors, hf_hub_download

    missing: list[Exception] = []
    unreachable: list[Exception] = []
    for filename in filenames:
        try:
            # The library retries for many seconds, so the network is given up on only once.
            return Path(hf_hub_download(model_id, filename, local_files_only=bool(unreachable)))
        except errors.LocalEntryNotFoundError as error:
            unreachable.append(error)
        except errors.EntryNotFoundError as error:
            missing.append(error)
    raise (unreachable or missing)[0]


def _failure(error: Exception) -> str:
    from huggingface_hub import errors

    log_in = "run `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return f"is gated: accept its terms on its Hugging Face page, then {log_in}"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return f"is neither a file here nor a public model on Hugging Face; if private, {log_in}"
    is_unreachable = isinstance(error, errors.LocalEntryNotFoundError)
    if isinstance(error, errors.EntryNotFoundError) and not is_unreachable:
        return "has no config.json; for a GGUF file or an adapter, give the model it was made from"
    cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
    return (
        f"is not a file here, and cannot be fetched from Hugging Face ({cause}). "
        "You can also download its config.json elsewhere, and give that file"
    )
