"""`make browse` installs what the dashboard needs, and nothing that brings torch with it."""

import contextlib
import shutil
import subprocess
from importlib.metadata import PackageNotFoundError, requires

from packaging.requirements import Requirement

from attncore.paths import APP_ROOT


def with_dependencies(text):
    lines = (line for line in text.splitlines() if not line.startswith("#"))
    found, left = set(), [Requirement(line).name for line in lines]
    while left:
        found.add(name := left.pop())
        with contextlib.suppress(PackageNotFoundError):
            needs = map(Requirement, requires(name) or ())
            left += {
                n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})
            } - found
    return found


def test_browsing_installs_no_torch_and_the_package_does(tmp_path):
    for name in ("Makefile", "requirements.txt", "pyproject.toml"):
        shutil.copy(APP_ROOT / name, tmp_path)
    pip = tmp_path / ".venv/bin/pip"
    pip.parent.mkdir(parents=True)
    pip.symlink_to(shutil.which("true"))
    subprocess.run(["make", ".venv/installed-browse"], cwd=tmp_path, check=True)
    browsing = with_dependencies((tmp_path / ".venv/browse.txt").read_text())
    assert {"streamlit", "plotly", "pyarrow"} <= browsing and "torch" not in browsing
    assert "torch" in with_dependencies((APP_ROOT / "requirements.txt").read_text())
