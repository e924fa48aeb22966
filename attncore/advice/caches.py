"""A server's answers on a 16-bit cache and on an FP8 one, side by side."""

from dataclasses import dataclass

from attncore.advice.recommend import Recommendation
from attncore.advice.timing import SettingResult


@dataclass(frozen=True)
class CacheOption:
    kv_dtype: str | None  # None for a 16-bit cache
    best: SettingResult
    # On the other cache, `--verify` tries only the default. If an advised setting has no trial,
    # this is the default's result, so that the two caches still have throughputs to compare.
    tried_default: SettingResult | None

    @property
    def results(self) -> list[SettingResult]:
        return [self.best, self.tried_default] if self.tried_default else [self.best]


def cache_options(on_each: list[Recommendation]) -> list[CacheOption]:
    """From a recommendation for each cache. There are none unless both have an answer."""
    answers = []
    for serving in sorted(on_each, key=lambda each: bool(each.question.deployment.kv_dtype)):
        tried = (each for each in serving.results if each.verified)
        if not (best := serving.best or next(tried, None)):
            return []
        answers.append((serving.question.deployment.kv_dtype, best, serving.default))
    lacks_a_trial = not all(best.verified for _, best, _ in answers)
    shows_defaults = lacks_a_trial and all(default and default.verified for *_, default in answers)
    return [
        CacheOption(kv_dtype, best, default if shows_defaults and default is not best else None)
        for kv_dtype, best, default in answers
    ]
