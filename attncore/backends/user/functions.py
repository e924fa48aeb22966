"""What `--mask` and `--score-mod` take: FILE.py:FUNCTION or MODULE:FUNCTION."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from attncore.backends.user.files import folder_functions
from attncore.backends.user.spec import KernelSpec
from attncore.cases.functions import FunctionNames
from attncore.errors import InputError


@dataclass(frozen=True)
class FunctionFiles:
    """Where a user's `mask_mod` and `score_mod` are. A file's path is absolute."""

    mask: str | None = None
    score_mod: str | None = None

    @classmethod
    def find(cls, mask: str | None, score_mod: str | None) -> "FunctionFiles":
        return cls(_found("--mask", mask), _found("--score-mod", score_mod))

    @property
    def specs(self) -> dict[str, KernelSpec]:
        """Those that are given, by their flag."""
        texts = {"--mask": self.mask, "--score-mod": self.score_mod}
        return {flag: _spec(text) for flag, text in texts.items() if text}

    @property
    def names(self) -> FunctionNames:
        return FunctionNames(*(text and _spec(text).name for text in (self.mask, self.score_mod)))

    @property
    def flags(self) -> list[str]:
        return [f"{flag}={spec.text}" for flag, spec in self.specs.items()]

    def moved(self, new_path: Callable[[str], str]) -> "FunctionFiles":
        def there(text: str | None) -> str | None:
            return text and f"{new_path(_spec(text).source)}:{_spec(text).function}"

        return FunctionFiles(there(self.mask), there(self.score_mod))


def functions_in_folder(prefix: str) -> dict[str, str]:
    """Those in $ATTNCORE_KERNELS whose names begin so, by the name that results give them."""
    return {_spec(text).name: text for text in folder_functions(prefix)}


def _spec(text: str) -> KernelSpec:
    source, _, function = text.rpartition(":")
    return KernelSpec(source, function)


def _found(flag: str, text: str | None) -> str | None:
    if text is None:
        return None
    spec = _spec(text)
    is_module = all(part.isidentifier() for part in spec.source.split("."))
    if not (spec.function.isidentifier() and (spec.file or is_module)):
        raise InputError(f"{flag} {text}: write it as FILE.py:FUNCTION or MODULE:FUNCTION")
    if not spec.file:
        return text
    if not (path := Path(spec.source).expanduser().absolute()).is_file():
        raise InputError(f"{flag} {text}: there is no file {spec.source}")
    return f"{path}:{spec.function}"
