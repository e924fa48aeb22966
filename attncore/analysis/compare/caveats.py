"""What a reader must know before believing a comparison's verdicts."""

import shlex
from collections.abc import Iterator

from attncore.analysis.compare.comparison import TIMED, Comparison
from attncore.caveat import Caveat, warning


def comparison_caveats(comparison: Comparison) -> list[Caveat]:
    old, new, timed = comparison.old, comparison.new, comparison.having(*TIMED)
    methods = timed[["timing_method_old", "timing_method_new"]].fillna("")
    applies = {
        "different_cards": comparison.across_cards,
        "cpu_drift": "cpu" in old.device_types + new.device_types and len(timed),
        "approximate_in_one_run": (timed["status_old"] != timed["status_new"]).any(),
        "timed_differently": (methods["timing_method_old"] != methods["timing_method_new"]).any(),
        "reused_results": "reused" in comparison.counts,
        "runs_out_of_order": new.started_at < old.started_at and not comparison.across_cards,
    }
    return [*(warning(kind) for kind in applies if applies[kind]), *_about_pairing(comparison)]


def _about_pairing(comparison: Comparison) -> Iterator[Caveat]:
    """Which backends were compared under another name, and which with nothing."""
    for name, former in comparison.renames.items():
        yield warning("paired", new=name, old=former)
    old, new = comparison.only_old, comparison.only_new
    for names, other in ((old, "new"), (new, "old")):
        if names:
            yield warning("no_counterpart", run=other, backends=names)
    if old and new:
        pair = f"{old[0]}={new[0]}" if len(old) == len(new) == 1 else "OLD_BACKEND=NEW_BACKEND"
        yield warning("may_be_renamed", option=f"--as {shlex.quote(pair)}")
