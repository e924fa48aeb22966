"""A known bug, which a suite's sweep reproduces on the backends that it names."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Bug:
    about: str  # a sentence; empty if there is only a link
    link: str  # whatever the suite's file says, so not always an address
    only_on: str | None = field(default=None, compare=False)  # the kind of device that has it

    @property
    def has_web_link(self) -> bool:
        return bool(re.fullmatch(r"https?://[^\s/]\S*", self.link, re.IGNORECASE))

    def obstacle(self, device_type: str) -> str | None:
        """Why it cannot be tried on a device, where a pass would say nothing about it."""
        if self.only_on in (None, device_type):
            return None
        return f"this bug needs {'an NVIDIA GPU' if self.only_on == 'cuda' else 'a CPU'}"
