"""A server's answers on a 16-bit cache and on an FP8 one, side by side."""

from dataclasses import dataclass

from attncore.advice.recommend import Recommendation
from attncore.advice.timing import SettingResult


@dataclass(frozen=True)
class CacheOption:
    kv_dtype: str | None  # None for a 16-bit cache
    best: SettingResult
    # The default, if another setting is advised. It may favour the other cache, and on that cache
    # it is all that `--verify` tries.
    default: SettingResult | None

    @property
    def results(self) -> list[SettingResult]:
        return [self.best, self.default] if self.default else [self.best]


def cache_options(on_each: list[Recommendation]) -> list[CacheOption]:
    """From a recommendation for each cache. There are none unless both have an answer."""
    options = []
    for serving in sorted(on_each, key=lambda each: bool(each.question.deployment.kv_dtype)):
        tried = (each for each in serving.results if each.verified)
        if not (best := serving.best or next(tried, None)):
            return []
        default = serving.default
        is_shown = default is not best and default and (default.times or default.verified)
        kv_dtype = serving.question.deployment.kv_dtype
        options.append(CacheOption(kv_dtype, best, default if is_shown else None))
    return options
