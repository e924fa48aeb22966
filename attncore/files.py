"""Writing a file so that readers see all of it or none, and telling when one has changed."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

_MAX_HASHED_BYTES = 2**24


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value).encode())


def read_json(path: Path) -> dict[str, Any]:
    """Our own bookkeeping files: one that is missing or damaged reads as empty."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def file_stamp(path: str) -> str | None:
    """A text that changes when the file does. None if the file cannot be read."""
    try:
        status = os.stat(path)
        # Installed libraries have thousands of files, and gigabytes.
        if "/site-packages/" in path or status.st_size > _MAX_HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    except OSError:
        return None
