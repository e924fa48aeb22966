"""From a file to its bytes, and from those to text."""

import json
from pathlib import Path

from attncore.errors import InputError, reporting_os_errors

MAX_FILE_BYTES = 200 * 2**20


def read_limited(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> bytes:
    with reporting_os_errors(f"cannot read {path}"):
        check_size(path.stat().st_size, limit_bytes, path.name)
        return path.read_bytes()


def check_size(size_bytes: int, limit_bytes: int, filename: str) -> None:
    if size_bytes > limit_bytes:
        raise InputError(f"{filename} is larger than the limit of {limit_bytes >> 20:,} MB")


def decode_text(content: bytes) -> str:
    """UTF-8, UTF-16, or the cp1252 that Excel writes in the West. Lines end in a line feed."""
    # It tries these in order. The statistical detectors mistake short UTF-8 files for others.
    from bs4 import UnicodeDammit

    text = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), "cp1252"])
    return (text.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")


def require_unicode(what: str, text: str) -> str:
    """A shell argument or a JSON escape can hold half a character, which no file can store."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        around = text[max(error.start - 20, 0) : error.end + 20]
        raise InputError(f"{what}: {around!a} is not valid Unicode") from None
    return text
