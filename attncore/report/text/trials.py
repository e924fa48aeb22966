"""Verifications in words: their names, and the figures of each trial."""

from collections import Counter
from collections.abc import Iterable

from attncore.advice.engines import ENGINES
from attncore.report import units
from attncore.report.text import Table
from attncore.store.trials import Trial, Verification

FIGURES_KEY = "The range is that of the repeats. The decode step is of the largest batch."
_FIGURES = ("tokens/s", "range", "first token", "each token", "decode step", "its attention")


def verification_name(verification: Verification) -> str:
    first = verification.trials[0]
    engine = ENGINES[first.engine].title if first.engine in ENGINES else first.engine
    models = dict.fromkeys(trial.model for trial in verification.trials)
    cache = ", on an FP8 cache" if all(trial.kv_dtype for trial in verification.trials) else ""
    return f"{', '.join(models)} in {engine} {first.engine_version}{cache}"


def where_and_when(verification: Verification) -> str:
    first = verification.trials[0]
    cards = f"{first.tensor_parallel} × " if first.tensor_parallel > 1 else ""
    example = "shipped example, " if verification.origin == "example" else ""
    return f"{cards}{first.device} · {example}verified {first.measured_at:%Y-%m-%d %H:%M} UTC"


def tally(verification: Verification) -> str:
    counts = Counter(trial.status for trial in verification.trials)
    return ", ".join(f"{count:,} {status}" for status, count in counts.most_common())


def _throughput_range(trial: Trial) -> str:
    low, high = min(trial.tokens_per_s_samples), max(trial.tokens_per_s_samples)
    decimals = 1 if high < 1000 else 0  # repeats often agree to a tenth of a percent
    return f"{low:,.{decimals}f} to {high:,.{decimals}f}"


def figures_of(trial: Trial) -> dict[str, str]:
    """By their headings. A trial that failed has dashes."""
    if not trial.tokens_per_s:
        return dict.fromkeys(_FIGURES, units.duration(None))
    times = (trial.ttft_ms, trial.tpot_ms, trial.decode_step_ms[-1], trial.decode_attention_ms[-1])
    cells = [f"{trial.tokens_per_s:,.0f}", _throughput_range(trial)]
    cells += [units.duration(ms and 1000 * ms) for ms in times]
    return dict(zip(_FIGURES, cells, strict=True))


def trials_table(verification: Verification) -> Table:
    """The trials of one traffic lie together, since only they can be compared."""
    trials = sorted(verification.trials, key=lambda trial: (trial.verification_id, trial.traffic))
    is_merged = trials[0].verification_id != trials[-1].verification_id  # as an export can be
    lines = [
        [
            f"{trial.traffic}, in {trial.verification_id}" if is_merged else trial.traffic,
            *(trial.setting, _cache(trial), trial.status),
            f"{trial.batch:,}" if trial.batch else units.duration(None),
            *figures_of(trial).values(),
        ]
        for trial in trials
    ]
    return Table(lines, ("traffic", "setting", "cache", "status", "batch", *_FIGURES))


def failures(verification: Verification) -> list[str]:
    failed = (trial for trial in verification.trials if trial.reason)
    return [f"{_trial_name(trial)}: {trial.status}: {trial.reason}" for trial in failed]


def limits(trials: Iterable[Trial]) -> list[str]:
    """Why some of their throughputs may not hold for the reader."""
    found = []
    for trial in trials:
        if trial.waited_for_the_host:
            found.append(
                f"{_trial_name(trial)}: the host's CPU held it back, and the GPU was idle for "
                f"{trial.idle_share:.0%} of the time."
            )
        if trial.ran_other_kernels:
            found.append(f"{_trial_name(trial)}: it ran another version of attncore's kernels.")
    return found


def _trial_name(trial: Trial) -> str:
    return f"{trial.setting}, {_cache(trial)} cache, {trial.traffic}"


def _cache(trial: Trial) -> str:
    return "FP8" if trial.kv_dtype else "16-bit"
