"""What a user can say about a table that does not say everything itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from attncore.cases.headings import SHAPE_COLUMNS
from attncore.errors import InputError, unknown
from attncore.tables.table import plain
from attncore.tables.text import require_unicode


@dataclass(frozen=True)
class Hints:
    backend: str = ""  # these two fill in where the table has no such column
    device: str = ""
    # A heading, and the one to read it as; None leaves its column out.
    columns: Mapping[str, str | None] = field(default_factory=dict)
    fixed: Mapping[str, str] = field(default_factory=dict)  # by the names in `SHAPE_COLUMNS`

    def __post_init__(self) -> None:
        for text in (self.backend, self.device, *self.columns.values(), *self.fixed.values()):
            require_unicode("an option", text or "")


def parse_fixed(settings: Iterable[str]) -> dict[str, str]:
    """From texts such as `heads=32/8`."""
    fixed = {}
    for setting in settings:
        name, _, value = (part.strip() for part in setting.partition("="))
        if not value:
            raise InputError(f"{setting!r}: write it as FIELD=VALUE, such as head_dim=128")
        if plain(name) not in SHAPE_COLUMNS:
            raise unknown("field", name, dict.fromkeys(SHAPE_COLUMNS.values()))
        fixed[SHAPE_COLUMNS[plain(name)]] = value
    return fixed


def parse_columns(mappings: Iterable[str], ignored: Iterable[str]) -> dict[str, str | None]:
    """From texts such as `batch_eff=batch`, and the headings to leave out."""
    columns: dict[str, str | None] = dict.fromkeys(ignored)
    for mapping in mappings:
        heading, _, meaning = (part.strip() for part in mapping.rpartition("="))
        if not (heading and meaning):
            raise InputError(f"{mapping!r}: write it as HEADING=MEANING, such as bsz=batch")
        columns[heading] = meaning
    return columns
