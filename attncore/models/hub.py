"""A model's config from the Hugging Face Hub."""

import re
from pathlib import Path

from attncore.errors import InputError
from attncore.models.config import MAX_CONFIG_BYTES, QUANTIZATION_FILE, parse_config
from attncore.models.model import Model
from attncore.tables.text import read_limited

# Where a repository or a folder keeps the config: a model's own, then a diffusers pipeline's.
CONFIG_FILES = ("config.json", "transformer/config.json", "unet/config.json")


def is_hub_id(text: str) -> bool:
    """Whether it has the form OWNER/NAME."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text, re.ASCII))


def read_hub_model(model_id: str) -> Model:
    """Never takes the id for a path, so a page may pass it what a visitor typed."""
    if not is_hub_id(model_id):
        raise InputError(f"{model_id[:100]!r} is not a Hugging Face id, which is OWNER/NAME")
    content = read_limited(_download_config(model_id), MAX_CONFIG_BYTES)
    return parse_config(content, model_id, model_id, _quantization(model_id))


def _quantization(model_id: str) -> bytes:
    """Few models have this file. Offline, only a copy that the library has kept is seen."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return read_limited(Path(hf_hub_download(model_id, QUANTIZATION_FILE)), MAX_CONFIG_BYTES)
    except errors.EntryNotFoundError:
        return b""
    except Exception as error:  # the HTTP client's own classes differ between versions
        raise _failure(model_id, error) from None


def _download_config(model_id: str) -> Path:
    """Fetches the config alone. The library keeps a copy, and uses it when offline."""
    from huggingface_hub import errors, hf_hub_download

    unreachable = None
    for filename in CONFIG_FILES:
        try:
            # The library retries for many seconds, so the network is given up on only once.
            return Path(hf_hub_download(model_id, filename, local_files_only=bool(unreachable)))
        except errors.GatedRepoError:
            raise InputError(
                f"{model_id} is gated: accept its terms on its Hugging Face page, "
                "then run `hf auth login` or set HF_TOKEN"
            ) from None
        except errors.RepositoryNotFoundError:
            raise InputError(
                f"{model_id} is neither a file here nor a public model on Hugging Face; "
                "for a private one, run `hf auth login` or set HF_TOKEN"
            ) from None
        except errors.LocalEntryNotFoundError as error:
            # Offline, a pipeline's config may still be among the library's copies.
            unreachable = unreachable or _failure(model_id, error.__cause__)
        except errors.EntryNotFoundError:
            continue
        except errors.HFValidationError:
            raise InputError(f"{model_id} is neither a file here nor a Hugging Face id") from None
        except Exception as error:  # the HTTP client's own classes differ between versions
            raise _failure(model_id, error) from None
    raise unreachable or InputError(
        f"{model_id} has no config.json on Hugging Face; "
        "for a GGUF file or an adapter, give the model that it was made from"
    )


def _failure(model_id: str, cause: BaseException | None) -> InputError:
    from huggingface_hub import constants

    status = getattr(getattr(cause, "response", None), "status_code", None)
    if constants.HF_HUB_OFFLINE:
        reason = "HF_HUB_OFFLINE is set, and it has not been fetched before"
    elif status in (401, 403):
        reason = f"access was refused (HTTP {status}); check that HF_TOKEN may read it"
    elif status == 404:
        reason = "no such model or config.json was found"
    elif status:
        reason = f"the server answered with HTTP {status}"
    else:
        detail = str(cause or "").strip().partition("\n")[0][:200]
        reason = "this machine may be offline" + (f" ({detail})" if detail else "")
    return InputError(
        f"there is no file {model_id}, and it cannot be fetched from Hugging Face: {reason}. "
        "You can also download its config.json elsewhere, and give that file"
    )
