"""A server's answers on a 16-bit cache and on an FP8 one, side by side."""

from collections.abc import Iterator
from dataclasses import dataclass

from attncore.advice.recommend import Recommendation, beats
from attncore.advice.timing import SettingResult
from attncore.caveat import Caveat, detail, warning


@dataclass(frozen=True)
class CacheOption:
    kv_dtype: str | None  # None for a 16-bit cache
    best: SettingResult
    # The default, if another setting is advised. It may favour the other cache, and on that cache
    # it is all that `--verify` tries.
    default: SettingResult | None
    # What is advised on the other cache alone. Without it, that setting's gain would pass for the
    # cache's.
    of_the_other_cache: SettingResult | None

    @property
    def results(self) -> list[SettingResult]:
        return [each for each in (self.best, self.default, self.of_the_other_cache) if each]


def cache_options(on_each: list[Recommendation]) -> list[CacheOption]:
    """From a recommendation for each cache. There are none unless both have an answer."""
    advised = {each.best.name for each in on_each if each.best}
    options = []
    for serving in sorted(on_each, key=lambda each: bool(each.question.deployment.kv_dtype)):
        tried = (each for each in serving.results if each.verified)
        if not (best := serving.best or next(tried, None)):
            return []
        default = serving.default
        is_shown = default is not best and default and (default.times or default.verified)
        others = (r for r in serving.ranked if r.name in advised and r not in (best, default))
        kv_dtype = serving.question.deployment.kv_dtype
        options.append(
            CacheOption(kv_dtype, best, default if is_shown else None, next(others, None))
        )
    return options


def about_caches(options: list[CacheOption], kv_dtype: str | None) -> Iterator[Caveat]:
    """People expect an FP8 cache to be faster, so one who asks about it is warned if it is not."""
    timed = [[each for each in option.results if each.times] for option in options]
    if timed and all(timed):
        wide, fp8 = (min(results, key=lambda each: each.attention_us) for results in timed)
        if beats(wide, fp8):
            longer = fp8.attention_us / wide.attention_us - 1
            yield (warning if kv_dtype else detail)("slower_on_fp8", longer=longer)
