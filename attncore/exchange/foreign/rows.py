"""From the rows of an understood table to results.

Their times were not taken by our device clock, so they are `call_us`. Their rates are ignored,
since scripts count FLOPs in many ways, some of them wrong.
"""

import math
import re
from dataclasses import replace

from attncore.cases.case import Case, parse_field
from attncore.cases.headings import SHAPE_COLUMNS
from attncore.cases.limits import RequestCounter, TooManyRequests
from attncore.cases.parsers import boolean, items, number
from attncore.cases.shapes import case_of_row, has_fp8_cache
from attncore.errors import InputError
from attncore.exchange.foreign.columns import Layout
from attncore.exchange.foreign.hints import Hints
from attncore.exchange.foreign.meanings import MICROSECONDS, NOTE, Time, with_plain_micro
from attncore.store.schema import Row, case_columns
from attncore.tables.table import Cells, plain

_NOTHING = ("", "nan", "n/a", "na", "none", "null", "-", "–")
_PASSED = ("true", "1", "1.0", "yes", "ok", "pass", "passed", "success", "done")
_MASKS = dict.fromkeys(("nomask", "none", "full", "noncausal", "false"), False)
_MASKS |= dict.fromkeys(("causal", "topleft", "bottomright", "true"), True)
_OF_THE_CASE = set(SHAPE_COLUMNS.values())
_LENGTHS = {"seq_len", "kv_len", "lengths", "requests", "canvas"}
_TUTORIAL_PRODUCTS = {"fwd": 2, "bwd": 5, "fwd_bwd": 7}
_LONGEST_US = 1e15


class _Unreadable(InputError):
    """A cell that casts doubt on the whole table, so that skipping its row is not enough."""


def results_of(layout: Layout, hints: Hints) -> list[Row]:
    """Adds the rows and cells that give no result to the layout's `skipped`."""
    table = layout.table
    _require_fields(layout, hints)
    cells_with_times = [cell for heading in layout.times for cell in table.values(heading)]
    commas = any(re.fullmatch(r"\d+,(\d\d?|\d{4,})|0,\d+", str(cell)) for cell in cells_with_times)
    has_fp8 = has_fp8_cache(table, layout.named)
    rows: list[Row] = []
    seen: dict[tuple[str, ...], int] = {}
    requests = RequestCounter()
    for line, cells in table.rows:
        problems: list[str] = []
        try:
            found = _Line(layout, hints, cells, commas).rows(problems, requests, has_fp8)
        except (_Unreadable, TooManyRequests) as error:
            raise InputError(f"{table.source}, row {line}, {error}") from None
        except InputError as error:
            found, problems = [], [str(error)]
        for row in found:
            first = seen.setdefault((row["case_id"], row["backend"], row["device"]), line)
            if first == line:
                rows.append(row)
            elif layout.tool:  # such as two models with the same shapes
                problems.append(f"it times the same case as row {first}")
            else:
                raise InputError(f"{table.source}: rows {first} and {line} time the same case")
        layout.skipped += [(line, problem) for problem in dict.fromkeys(problems)]
    return rows


def _require_fields(layout: Layout, hints: Hints) -> None:
    given = {*layout.named, *hints.fixed}
    examples = {"heads_q": "heads=32/8", "head_dim": "head_dim=128"}
    examples |= {} if given & _LENGTHS else {"seq_len": "seq_len=4k"}
    if "mla" in given:
        del examples["head_dim"]
    if any(time.unit == "tflops" for time in layout.times.values()):  # the time depends on them
        examples |= {"batch": "batch=4", "causal": "causal=true", "phase": "phase=fwd"}
    missing = [example for name, example in examples.items() if name not in given]
    if missing and layout.table.rows:
        names = " and ".join(example.partition("=")[0] for example in missing)
        raise InputError(
            f"{layout.table.source}: {names} {'are' if missing[1:] else 'is'} missing. Supply what "
            f"the script held fixed, as in {' '.join(f'--set {example}' for example in missing)}"
        )


class _Line:
    """One row of the table, which may hold the times of several phases or backends."""

    def __init__(self, layout: Layout, hints: Hints, cells: Cells, decimal_commas: bool) -> None:
        self.layout, self.hints, self.cells, self.commas = layout, hints, cells, decimal_commas
        self.named = {name: cells[h] for name, h in layout.named.items() if h in cells}

    def rows(self, problems: list[str], requests: RequestCounter, has_fp8: bool) -> list[Row]:
        """Raises InputError if the row is of no use, and adds to `problems` if one time is not."""
        out_of_memory = self._failed_for_memory()
        fields = self._fields()
        case = requests.add(case_of_row(fields, self.layout.named, has_fp8))
        rows: list[Row] = []
        for heading, time in self.layout.times.items():
            try:
                row = self._row(case, "phase" in fields, heading, time, out_of_memory)
            except _Unreadable:
                raise
            except InputError as error:
                problems.append(f"column {heading!r}: {error}")
                continue
            if row:
                notes = self._assumptions(case, fields, time)
                if row["call_us"] and not rows and (memory := self._memory(case)):
                    row |= memory
                    notes.append(
                        "memory is the table's peak less Q, K and V, of a phase it does not name"
                    )
                rows.append(row | {"note": "; ".join(notes) or None})
        if not (rows or problems):
            problems.append("it has no time")
        return rows

    def _failed_for_memory(self) -> bool:
        """Raises InputError for a row that failed in any other way."""
        error = str(self.named.get("error", "")).strip()
        verdict = str(self.named.get("success", "ok" if _is_no_message(error) else "an error"))
        if verdict.lower() in _PASSED:
            return False
        if _is_out_of_memory(f"{verdict} {error}"):
            return True
        cause = error or f"its status is {verdict!r}"
        raise InputError(f"it failed: {cause.splitlines()[-1].strip()[:200]}")

    def _fields(self) -> Cells:
        fields = {name: cell for name, cell in self.named.items() if name in _OF_THE_CASE}
        if "mask" in self.named:
            self._apply_mask(fields)
        for name, value in self.hints.fixed.items():
            if name in fields and _parsed(name, fields[name]) != _parsed(name, value):
                heading = self.layout.named.get(name, name)
                raise _Unreadable(f"column {heading!r}: {fields[name]!r} contradicts {value!r}")
            fields[name] = value
        return fields

    def _apply_mask(self, fields: Cells) -> None:
        mask, where = self.named["mask"], f"column {self.layout.named['mask']!r}"
        if plain(mask) not in _MASKS:
            raise InputError(f"{where}: {mask!r} is not a mask that we know")
        if boolean(fields.setdefault("causal", _MASKS[plain(mask)])) != _MASKS[plain(mask)]:
            raise _Unreadable(f"{where}: {mask!r} contradicts causal, {fields['causal']!r}")
        lengths = {_parsed(name, fields[name]) for name in ("seq_len", "kv_len") if name in fields}
        if plain(mask) == "topleft" and len(lengths) > 1:
            raise InputError("its causal mask is aligned top-left, and a case's is bottom-right")

    def _row(
        self, case: Case, has_phase: bool, heading: str, time: Time, out_of_memory: bool
    ) -> Row | None:
        cell = self.cells.get(heading, "")
        out_of_memory |= _is_out_of_memory(str(cell))
        if has_phase and time.phase and case.phase not in (time.phase, "fwd_bwd"):
            if not out_of_memory and 0 < (_number_or_none(cell) or 0) < math.inf:
                raise InputError(f"the row's phase is {case.phase}, which contradicts it")
            return None
        case = replace(case, phase=time.phase or case.phase)
        if case.backward and case.kind.paged:
            raise InputError(f"{case.workload} has no backward pass")
        call_us = None if out_of_memory else self._microseconds(case, heading, time)
        if not (out_of_memory or call_us):
            return None
        backend = time.backend or self.named.get("backend") or self.hints.backend
        self._refuse_blank("backend", is_known=bool(backend))
        self._refuse_blank("phase", is_known=has_phase or bool(time.phase) or case.kind.paged)
        return case_columns(case) | {
            "status": "oom" if out_of_memory else "unchecked",
            "call_us": call_us,
            "backend": str(backend or "imported"),
            "device": str(self.named.get("device") or self.hints.device or "unknown device"),
        }

    def _refuse_blank(self, name: str, is_known: bool) -> None:
        """People leave a cell empty where it is the same as above, so no default is safe."""
        if name in self.layout.named and not is_known:
            raise InputError(f"its {name} is unclear, since {self.layout.named[name]!r} is empty")

    def _microseconds(self, case: Case, heading: str, time: Time) -> float | None:
        cell = self.cells.get(heading, "")
        text = with_plain_micro(str(cell)).strip().lower()
        if text in _NOTHING:
            return None
        if time.backend and "fp8" in time.backend.lower():
            raise InputError("it is in FP8, and a case has its queries in 16 or 32 bits")
        match = re.fullmatch(r"(.*?\d)\s*([mun]?s)?\s*(\(?(±|\+/?-).*)?", text)
        unit = time.unit or (match and match[2])
        if not match:
            raise InputError(f"{cell!r} is not a time")
        if not unit:
            how = f"--column '{heading}={heading} (ms)'"
            raise _Unreadable(f"column {heading!r}: say whether it is in s, ms or µs, as in {how}")
        if match[2] not in (None, unit):
            raise _Unreadable(f"column {heading!r}: {cell!r} is not a number of {unit}")
        value = self._amount(match[1] if isinstance(cell, str) else cell, heading)
        if not value > 0:
            raise InputError(f"{cell!r} is not a time")
        call_us = _tutorial_us(case, value) if unit == "tflops" else value * MICROSECONDS[unit]
        if not 1e-6 <= call_us < _LONGEST_US:
            raise InputError(f"{cell!r} is not a time")
        return round(call_us, 6)

    def _amount(self, cell: object, heading: str) -> float:
        grouping = "[.]" if self.commas else ","
        if isinstance(cell, str) and re.fullmatch(rf"[1-9]\d{{0,2}}{grouping}\d{{3}}", cell):
            problem = "is ambiguous: its mark may be decimal, or group thousands"
            raise _Unreadable(f"column {heading!r}: {cell!r} {problem}")
        return number(cell)

    def _memory(self, case: Case) -> Row:
        cell = self.named.get("peak_mem_mb", "")
        if isinstance(cell, str):
            cell = re.sub(r"\s*mi?b$", "", cell.strip().lower())
        if not 0 < (_number_or_none(cell) or 0) < 1e12:
            return {}
        peak = round(self._amount(cell, self.layout.named["peak_mem_mb"]) * 2**20)
        q, k, v = (case.tensors[name].token_bytes for name in "qkv")
        inputs = case.batch * (case.seq_len * q + case.kv_len * (k + v))
        if inputs >= 2**63:
            return {}
        return {"input_bytes": inputs, "peak_bytes": peak - inputs if peak >= inputs else None}

    def _assumptions(self, case: Case, fields: Cells, time: Time) -> list[str]:
        notes = [f"timed by {self.layout.tool}"] if self.layout.tool else []
        if NOTE in self.cells:
            notes.append(str(self.cells[NOTE]))
        if time.unit == "tflops":
            notes.append("the time is worked back from its TFLOP/s")
        if "dtype" not in fields:
            notes.append(f"the table gives no dtype, so {case.dtype} is assumed")
        if "causal" not in fields and case.workload in ("dense", "varlen") and not case.causal:
            notes.append("the table gives no mask, so none is assumed")
        return notes


def _tutorial_us(case: Case, tflops: float) -> float:
    """Triton's tutorial counts half of the square under a causal mask."""
    product = 2 * case.batch * case.heads_q * case.seq_len * case.kv_len * case.head_dim
    flops = _TUTORIAL_PRODUCTS[case.phase] * product / (2 if case.causal else 1)
    return flops / tflops / 1e6


def _parsed(name: str, value: object) -> object:
    if name in ("heads_q", "heads_kv"):
        return parse_field("heads", next(iter(items(value)), value))
    return parse_field(name, value)


def _number_or_none(cell: object) -> float | None:
    try:
        return number(cell)
    except InputError:
        return None


def _is_no_message(error: str) -> bool:
    """A column headed `error` may also hold a numerical error."""
    return error.lower() in (*_NOTHING, "false") or _number_or_none(error) is not None


def _is_out_of_memory(text: str) -> bool:
    return bool(re.search(r"\boom\b|out ?of ?memory", text.lower()))
