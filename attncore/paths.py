"""Where things live, in a checkout and in an installed wheel."""

import os
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_BUNDLED = PACKAGE / "_bundled"  # the wheel's copy of app.py, pages/ and the examples
APP_ROOT = _BUNDLED if _BUNDLED.is_dir() else PACKAGE.parent
EXAMPLES = APP_ROOT / "results" / "examples"


def results_dir(chosen: str | Path | None = None) -> Path:
    if chosen := chosen or os.environ.get("ATTNCORE_RESULTS"):
        return Path(chosen).expanduser().resolve()
    if APP_ROOT != _BUNDLED:
        return APP_ROOT / "results"
    return _user_dir("XDG_DATA_HOME", ".local/share", "Library/Application Support") / "results"


def cache_dir() -> Path:
    return _user_dir("XDG_CACHE_HOME", ".cache", "Library/Caches")


def child_environment() -> dict[str, str]:
    """Variables under which `python -m attncore...` finds this very copy, installed or not."""
    if APP_ROOT == _BUNDLED:
        return dict(os.environ)
    search = [str(PACKAGE.parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, search)))}


def _user_dir(variable: str, linux: str, macos: str) -> Path:
    default = {"darwin": macos, "win32": "AppData/Local"}.get(sys.platform, linux)
    return Path(os.environ.get(variable) or Path.home() / default) / "attncore"
