"""Finding a few cases in many runs."""

from collections.abc import Collection, Iterable, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from attncore.errors import InputError
from attncore.store.runs import Run
from attncore.store.schema import SCHEMA


def rows_of_cases(
    runs: Iterable[Run], case_ids: Collection[str], columns: Sequence[str]
) -> pd.DataFrame:
    """Reused rows appear once for each run that holds them."""
    wanted = pa.array(list(case_ids), pa.string())
    tables = [SCHEMA.empty_table().select(list(columns))]
    for run in runs:
        try:
            if pc.any(pc.is_in(run.table(["case_id"])["case_id"], wanted)).as_py():
                table = run.table(columns)
                tables.append(table.filter(pc.is_in(table["case_id"], wanted)))
        except InputError:
            if run.path.exists():  # or else it was deleted since it was listed
                raise
    frame: pd.DataFrame = pa.concat_tables(tables).to_pandas()
    return frame
