"""Backends that other packages add, through entry points in the group `attncore.backends`.

An entry point names a function with the signature of a user's kernel. Only the worker imports it.
"""

import re
import warnings
from collections.abc import Collection
from importlib.metadata import entry_points

from attncore.backends.capabilities import Backend


def installed_plugins(taken: Collection[str]) -> list[Backend]:
    plugins = []
    for point in entry_points(group="attncore.backends"):
        package = point.dist.name if point.dist else point.module
        if point.name in taken:
            problem = "a built-in backend has that name"
        elif not re.fullmatch(r"[a-z][a-z0-9_-]*", point.name):
            problem = "a name has only lower-case letters, digits, '-' and '_'"
        elif not point.attr:
            problem = "it must name MODULE:FUNCTION"
        else:
            target, about = f"{point.module}:{point.attr}", f"added by the package {package}"
            plugins.append(Backend(point.name, target, about, None, (), distribution=package))
            continue
        warnings.warn(f"{package}'s backend {point.name!r} is left out: {problem}", stacklevel=1)
    return plugins
