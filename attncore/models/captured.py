"""Reading a suite that `attncore capture` wrote."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from attncore.cases.case import Case
from attncore.cases.suite import parse_toml, suite_from_data
from attncore.caveat import blocking, warning
from attncore.errors import InputError
from attncore.models.model import Layer, Model
from attncore.tables.text import read_limited


@dataclass(frozen=True)
class Captured:
    """The attention calls of one program."""

    name: str
    # Calls of all layers and steps together. `case.backward` says that a backward pass followed.
    # A padded batch is a varlen case. Only a paged cache gives a decode or paged case: a step of
    # `generate()` on a contiguous cache is a dense or varlen case whose `seq_len` is 1.
    calls: dict[Case, int]
    notes: tuple[str, ...] = ()  # what was not seen, or what the cases leave out
    gpu_share: float | None = None  # of the program's GPU time, from 0 to 1; None if not measured
    device: str | None = None  # such as "NVIDIA H200" or "cpu"
    # Calls by what the program called, the most first: "sdpa", "flex", "flash2", "flash3",
    # "flash4", or "transformers:" and its attn_implementation, such as "transformers:sdpa".
    through: dict[str, int] = field(default_factory=dict)
    incomplete: bool = False  # some calls were not seen, or their cases lack a mask or a bias

    @property
    def used(self) -> str | None:
        """The backend, or the setting of transformers, that the program called most."""
        most = next((name.removeprefix("transformers:") for name in self.through), None)
        return "vllm-flash" if most == "flash3" else most  # which is how FlashAttention 3 is timed

    @property
    def model(self) -> Model:
        """What the calls show of the program's model, which is what an engine's rules ask about."""
        layers = (
            Layer(
                count=1,
                heads=(case.heads_q, case.heads_kv),
                head_dim=case.head_dim,
                head_dim_v=case.head_dim_v,
                window=case.window,
                chunk=case.chunk,
                sinks=case.sinks,
                softcap=case.softcap,
            )
            for case in self.calls
        )
        caveats = tuple(warning("note", text=note) for note in self.notes)
        return Model(
            self.name,
            tuple(dict.fromkeys(layers)),
            padded=any(case.padded or case.ragged for case in self.calls),
            caveats=(*caveats, blocking("incomplete_capture")) if self.incomplete else caveats,
        )


def read(path: str | Path) -> Captured:
    return parse(read_limited(Path(path)), Path(path).name)


def parse(content: bytes, filename: str) -> Captured:
    data = parse_toml(content, filename)
    facts = data.get("capture", {})
    if not isinstance(facts, dict):
        raise InputError(f"{filename}: capture must be a [capture] table, not {facts!r}")
    suite = suite_from_data(data)
    suite.cases()  # raises if a sweep is invalid, and names it
    for number, sweep in enumerate(suite.sweeps, 1):
        if not sweep.calls:
            raise InputError(
                f"{filename}, sweep {number}: calls is missing. Advice weighs each sweep by its "
                "calls = N, which `attncore capture` writes"
            )
    _check_facts(facts, filename)
    return Captured(
        name=suite.name,
        calls=suite.calls(),
        notes=tuple(note.removesuffix(".") for note in facts.get("notes", ())),
        gpu_share=facts.get("gpu_share"),
        device=facts.get("device"),
        incomplete=facts.get("incomplete", False),
        through=dict(sorted(facts.get("through", {}).items(), key=lambda item: -item[1])),
    )


def _check_facts(facts: dict[str, Any], filename: str) -> None:
    def require(key: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f"{filename}: capture.{key} must be {wanted}, not {facts[key]!r}")

    notes, share = facts.get("notes", []), facts.get("gpu_share", 0)
    through = facts.get("through", {})
    are_texts = isinstance(notes, list) and all(isinstance(note, str) for note in notes)
    are_counts = isinstance(through, dict) and all(type(n) is int for n in through.values())
    require("notes", are_texts, "a list of texts")
    require("gpu_share", type(share) in (int, float) and 0 <= share <= 1, "a number from 0 to 1")
    require("device", isinstance(facts.get("device", ""), str), "text")
    require("incomplete", isinstance(facts.get("incomplete", False), bool), "true or false")
    require("through", are_counts, "a table of call counts")
