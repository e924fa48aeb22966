"""What a reader must know about a set of rows. Each module here has a `find(rows)`.

The rows have the stored columns alone. What needs a baseline or a clock is in `view_caveats`.
"""

import importlib
import pkgutil

import pandas as pd

from attncore.caveat import Caveat


def caveats_of(rows: pd.DataFrame) -> list[Caveat]:
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    return [caveat for name in names for caveat in importlib.import_module(name).find(rows)]
