"""The name that a row carries in `backend`, such as `sglang:splits=8` or `mine.attention`."""

from dataclasses import dataclass, replace

from attncore.backends.capabilities import Backend
from attncore.backends.table import BACKENDS
from attncore.cases.case import Case

# The backends that only stored results have, and what to run in their place.
REMOVED = {"flash3": "FlashAttention 3 is measured as vllm-flash"}


@dataclass(frozen=True)
class Series:
    """An imported row may have any name, so a series need be neither a library nor a kernel."""

    base: str
    options: str  # as they are written, such as `backend=fa2,tensor_cores=false`

    @classmethod
    def parse(cls, name: str) -> "Series":
        base, _, options = name.partition(":")
        return cls(base, options)

    @property
    def is_kernel(self) -> bool:
        """A user's kernel is named FILESTEM.FUNCTION."""
        return "." in self.base

    @property
    def is_library(self) -> bool:
        return self.base in BACKENDS or self.base in REMOVED

    @property
    def backend(self) -> Backend | None:
        """Its backend, with the calls that its options choose."""
        if not (backend := BACKENDS.get(self.base)):
            return None
        chosen = [
            calls for key, calls in backend.variants.items() if key in self.options.split(",")
        ]
        return replace(backend, calls=chosen[0]) if chosen else backend

    def refusal(self, case: Case, arch: int | None = None) -> str | None:
        """Why it cannot run a case, as far as can be said without importing it."""
        return backend.refusal(case, arch) if (backend := self.backend) else None
