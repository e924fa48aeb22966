"""The wide table: a row for each shape, and columns for each backend and phase."""

from collections.abc import Iterable

import pandas as pd

from attncore.analysis.dimensions import DIMENSIONS, column
from attncore.analysis.views import View
from attncore.cases.case import FIELDS
from attncore.report.text.fields import against, clock_name
from attncore.result import CHARTED


def _wide(view: View, every_field: bool) -> pd.DataFrame:
    """The numbers of the charted rows. A `status` appears wherever one is not `ok`.

    Each column has two headings: a series and its measure, or nothing and a field.
    With `every_field`, which is for spreadsheets, sizes are numbers and not labels such as `4k`.
    """
    rows = view.rows
    shape = [f for f in (DIMENSIONS if every_field else view.swept) if f != "phase"]
    shape = [f for f in shape if f != "case_id" and _says_something(rows, f)]
    shape = shape or ["seq_len"]
    if rows.duplicated([*map(column, shape), "by_phase", "series"]).any():
        shape.append("case_id")
    shape_numbers = rows.groupby([column(f) for f in shape], observed=True).ngroup()
    rows = rows.set_axis(shape_numbers.to_numpy())
    table = _shapes(rows[~rows.index.duplicated()].sort_index(), shape, as_numbers=every_field)
    shown = rows["status"].isin(CHARTED)
    numbers = {
        f"{clock_name(view)} (µs)": rows["time_us"],
        "TFLOP/s": rows["tflops"],
        "memory (MiB)": rows["peak_bytes"] / 2**20,
        f"speedup over {against(view)}": rows["speedup"],
        "error (%)": 100 * rows["rel_error"].where(rows["status"] == "approximate"),
    }
    long = pd.DataFrame(numbers).where(shown, axis=0).assign(status=rows["status"])
    blocks = {"": table}
    for (phase, series), part in long.groupby([rows["by_phase"], rows["series"]], observed=True):
        part = part[~part.index.duplicated()].dropna(axis=1, how="all")
        part = part.drop(columns="status") if (part["status"] == "ok").all() else part
        blocks[f"{series} {phase}"] = part.reindex(table.index)
    return pd.concat(blocks, axis=1)


def wide_table(view: View, every_field: bool = False) -> pd.DataFrame:
    table = _wide(view, every_field)
    headings = [": ".join(filter(None, pair)) for pair in table.columns.tolist()]
    return table.set_axis(headings, axis=1)


def by_measure(view: View) -> pd.DataFrame:
    """With every backend's time side by side under one heading, and then each other measure."""
    table = _wide(view, every_field=False)
    series, measures = (table.columns.get_level_values(level) for level in (0, 1))
    above, below = measures.where(series != "", ""), series.where(series != "", measures)
    return table.set_axis(pd.MultiIndex.from_arrays([above, below]), axis=1)[list(above.unique())]


def _shapes(rows: pd.DataFrame, fields: list[str], as_numbers: bool) -> pd.DataFrame:
    columns: dict[str, pd.Series] = {}
    for field in fields:
        kind = FIELDS[field].kind if field in FIELDS else "text"
        if as_numbers and field == "heads":
            columns |= {name: rows[name].astype("Int64") for name in ("heads_q", "heads_kv")}
        elif as_numbers and kind in ("int", "real"):
            columns[field] = rows[field].astype("Int64" if kind == "int" else "Float64")
        else:
            columns[field] = rows[column(field)]
    return pd.DataFrame(columns)


def _says_something(rows: pd.DataFrame, field: str) -> bool:
    unset = ["none"] if field in ("causal", "packed_qkv") else ["none", "no"]
    return not rows[column(field)].isin(unset).all()


def wide_tables(views: Iterable[View]) -> dict[str, pd.DataFrame]:
    """One for each view, by its workload, since each has its own fields and baseline."""
    tables: dict[str, pd.DataFrame] = {}
    for view in views:
        workload = str(view.rows["workload"].iloc[0])
        table = wide_table(view, every_field=True)
        table.insert(0, "device", view.device)
        tables[workload if workload not in tables else f"{workload} {len(tables) + 1}"] = table
    return tables
