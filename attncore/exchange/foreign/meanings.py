"""What a heading says that its column holds."""

import re
from dataclasses import dataclass
from functools import lru_cache

from attncore.cases.headings import SHAPE_COLUMNS
from attncore.tables.table import plain, spellings

NAMED_COLUMNS = SHAPE_COLUMNS | spellings(
    {
        "backend": "provider impl implementation kernel method",
        "device": "gpu gpu_name device_name",
        "mask": "attn_mask attention_mask mask_type",
        "peak_mem_mb": "peak_memory_mb mem_mb memory_mb peak_mem_mib peak_memory_mib vram_mb "
        "peak_vram_mb peak_allocated_mb max_memory_allocated_mb",
        "success": "status ok passed",
        "error": "error_message",
    }
)
NOTE = "#note"  # a heading for what a result's note should say
MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}

_UNITS = spellings(
    {
        "s": "sec secs seconds",
        "ms": "msec millis milliseconds",
        "us": "usec micros microseconds",
        "ns": "nanoseconds",
    }
)
_PHASES = spellings({"fwd": "forward", "bwd": "backward", "fwd_bwd": ""})
_TIME_WORDS = {"time", "latency", "duration", "runtime", "elapsed"}
_FILLERS = {"median", "p50", "mean", "avg", "average", "per", "call", "iter", "gpu", "kernel"}
_JOINTS = " _-/:.,+"
_VOCABULARY = sorted([*_UNITS, *_PHASES, *_TIME_WORDS, *_FILLERS, "total"], key=len, reverse=True)
# Rates, spreads, errors, memory and bookkeeping, none of which describes the case or is its time.
_OTHER_MEASURE = re.compile(
    r"\b([tg]?flops?|[tg]b ?(ps|s|per sec)|bandwidth|throughput|tokens (per )?s(ec)?|speedup|mfu|"
    r"std(d?ev)?|(min|max) (time|latency|[mun]?s)|(time|latency) (min|max)|p[1-46-9]\d|"
    r"(max|abs|rel) (diff|err(or)?)|accuracy|(compile|warmup|setup) (time|[mun]?s)|"
    r"(mem|memory|vram|peak|alloc|allocated|reserved)( \w+)* ([kmg]i?b|bytes)|"
    r"(^|peak |max )(mem|memory|vram)( allocated| reserved)?$|"
    r"iterations|iters|repeats|version|timestamp|date|run id|commit)\b"
)
# These speak of a pass, but scripts do not agree on which. In `MineBwd`, one hides inside a name.
_VAGUE_PASS = re.compile(
    r"(?<![a-z\d])(e2e|end.to.end|train(ing)?|step|both|combined|grad|[fb]w|f.?b|[fb]prop)"
    r"(?![a-z\d])|bwd|backward",
    re.IGNORECASE,
)
_KIND_OF_CASE = re.compile(r"prefill|decode|(non)?causal|(fp|bf|b?float)\d+")


@dataclass(frozen=True)
class Time:
    unit: str | None  # a key of MICROSECONDS, or "tflops"; None if the heading has none
    phase: str | None = None  # None: the row's
    backend: str = ""  # in a table with a column for each
    is_median: bool = False
    is_total: bool = False  # of both passes, or of one pass's parts

    @property
    def has_vague_pass(self) -> bool:
        return not self.phase and (self.is_total or bool(_VAGUE_PASS.search(self.backend)))

    @property
    def names_a_case(self) -> bool:
        """As `decode_ms` and `bf16_ms` do, where other headings name a backend."""
        return bool(_KIND_OF_CASE.fullmatch(plain(self.backend)))

    def heading_for(self, phase: str) -> str:
        """The heading to suggest for these times, as those of `phase`."""
        backend = "" if self.names_a_case else _VAGUE_PASS.sub("", self.backend).strip(_JOINTS)
        return " ".join(filter(None, [backend, phase, f"({self.unit or 'ms'})"]))


@lru_cache(maxsize=1024)
def time_of(heading: str) -> Time | None:
    """For headings such as `fwd_ms`, `time(µs)`, `sdpa-latency` and `eager (ms/forward)`."""
    if plain(heading) in NAMED_COLUMNS or is_other_measure(heading):
        return None
    words = _words(heading)
    if re.fullmatch(f"({'|'.join(_VOCABULARY)})+", "".join(words)):  # such as FwdMs or fwdms
        words = re.findall("|".join(_VOCABULARY), "".join(words))
    units = [_UNITS[word] for word in words if word in _UNITS]
    names_a_time = bool(_TIME_WORDS & set(words))
    rest = [word for word in words if word not in _VOCABULARY]
    # Elsewhere, as in `s_q`, a lone s is a sequence's length.
    if units == ["s"] and rest and not (names_a_time or re.search(r"\(s\b", heading.lower())):
        return None
    if not (units or names_a_time) or len(set(units)) > 1:
        return None
    phases = {_PHASES[word] for word in words if word in _PHASES}
    return Time(
        unit=units[0] if units else None,
        phase="fwd_bwd" if len(phases) > 1 else next(iter(phases), None),
        backend=_without_vocabulary(heading) if rest else "",
        is_median=bool({"median", "p50"} & set(words)),
        is_total="total" in words,
    )


def rate_of(heading: str) -> Time | None:
    """For the headings of Triton's tutorial, such as `Flash-2 (TFLOPS)`."""
    match = re.fullmatch(r"(.+?)\s*\(tflops?(/s)?\)", heading, re.IGNORECASE)
    return Time("tflops", backend=match[1]) if match else None


def is_other_measure(heading: str) -> bool:
    return bool(_OTHER_MEASURE.search(" ".join(_words(heading))))


def tuple_headings(heading: str) -> list[str]:
    """The parts of a heading such as `(Batch, Heads, SeqLen)`, or nothing for any other."""
    match = re.fullmatch(r"\((.+,.+)\)", heading)
    return [part.strip() for part in match[1].split(",")] if match else []


def recognise(heading: str) -> int:
    parts = tuple_headings(heading) or [heading]
    return sum(
        bool(plain(part) in NAMED_COLUMNS or time_of(part) or rate_of(part)) for part in parts
    )


def with_plain_micro(text: str) -> str:
    return re.sub("[\u00b5\u03bc\u039c]", "u", text)


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+", with_plain_micro(heading).lower())


def _without_vocabulary(heading: str) -> str:
    """A backend's name is what is left of its heading."""
    word = rf"(?<![^\W_])({'|'.join(_VOCABULARY)})(?![^\W_])"
    spaced = re.sub(r"\s", " ", with_plain_micro(heading))
    left = re.sub(word, "", spaced, flags=re.IGNORECASE)
    return re.sub(r"[(\[][\W_]*[)\]]", "", left).strip(_JOINTS)
