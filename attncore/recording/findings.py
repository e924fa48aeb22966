"""What a recording found, and the notes that say what its suite leaves out."""

from collections import Counter
from dataclasses import dataclass, field

from attncore.recording.tally import Tally

_MAX_REASONS = 10


@dataclass
class Findings:
    tally: Tally = field(default_factory=Tally)
    through: Counter[str] = field(default_factory=Counter)  # calls, by what the program called
    devices: list[str] = field(default_factory=list)
    recomputed: int = 0  # forward calls made during a backward pass
    left_out: Counter[str] = field(default_factory=Counter)  # calls, by the reason
    not_intercepted: list[str] = field(default_factory=list)
    repeated_heads: set[tuple[int, int]] = field(default_factory=set)  # passed, and distinct
    compiled_attention: bool = False
    compiled_code: bool = False  # of any kind, in this process
    cuda_graphs: bool = False
    gpu_share: float | None = None
    timed_calls: int = 0  # those that the share rests on
    why_no_share: str = ""
    tensors_unsaved: str | None = None  # the reason
    ranks: int = 1  # those that made calls; the tally has all of theirs, the other counts a mean
    missing_ranks: int = 0  # those of the launch whose findings are not here

    def leave_out(self, reason: str, calls: int = 1) -> None:
        is_room = reason in self.left_out or len(self.left_out) < _MAX_REASONS
        self.left_out[reason if is_room else "there were other reasons"] += calls

    @property
    def has_unseen_calls(self) -> bool:
        return self.compiled_attention or self.cuda_graphs

    @property
    def trusted_share(self) -> float | None:
        """Attention that ran unseen would pass for the program's other work."""
        return None if self.has_unseen_calls else self.gpu_share

    def notes(self) -> list[str]:
        return [*self._unseen(), *self._counting(), *self._share()]

    def _unseen(self) -> list[str]:
        notes = []
        if self.compiled_attention:
            notes.append(
                "Attention was compiled with torch.compile, and calls in compiled code are not "
                "counted. Capture again with TORCH_COMPILE_DISABLE=1 to see them."
            )
        elif self.compiled_code:
            notes.append(
                "Some code was compiled with torch.compile. Any attention that the compiled code "
                "itself calls, such as FlexAttention outside transformers, is not counted, and "
                "is missing from attention's share of the time."
            )
        if self.cuda_graphs:
            notes.append(
                "The program uses CUDA graphs, and calls inside a graph are not counted. Capture "
                "again with them turned off."
            )
        if self.missing_ranks:
            notes.append(
                f"The calls of {self.missing_ranks:,} of the launch's ranks are not in this file."
            )
        notes += [f"Calls of {name} could not be seen." for name in self.not_intercepted]
        notes += [f"Left out {calls_text(n)}: {reason}." for reason, n in self.left_out.items()]
        if self.tensors_unsaved:
            notes.append(f"No tensors were saved: {self.tensors_unsaved}.")
        return notes

    def _counting(self) -> list[str]:
        notes = [
            f"SDPA was given {heads} KV heads that are copies of {distinct}. The suite has them as "
            f"given; a kernel for grouped-query attention needs only the {distinct}."
            for heads, distinct in sorted(self.repeated_heads)
        ]
        if self.ranks > 1:
            notes.append(f"Counts are one GPU's: the mean over {self.ranks:,} ranks, rounded.")
        if self.recomputed:
            notes.append(
                f"Gradient checkpointing repeated {calls_text(self.recomputed)}. Each such layer "
                "counts once as fwd and once as fwd_bwd."
            )
        return notes

    def _share(self) -> list[str]:
        if self.devices in ([], ["cpu"]):
            return []
        if self.trusted_share is None:
            unseen = self.has_unseen_calls
            reason = "some attention may have run unseen" if unseen else self.why_no_share
            return [f"Attention's share of GPU time was not measured, since {reason}."]
        if self.timed_calls < (made := self.through.total()):
            return [
                f"The share of GPU time is of the first {self.timed_calls:,} of {made:,} calls."
            ]
        return []


def calls_text(count: int) -> str:
    return "1 call" if count == 1 else f"{count:,} calls"
