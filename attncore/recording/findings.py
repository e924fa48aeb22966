"""What a recording found, in one process or in all the ranks of a launch."""

from collections import Counter
from dataclasses import dataclass, field

from attncore.recording.tally import Tally

COMPILED_ATTENTION = (
    "Attention was compiled with torch.compile, and calls in compiled code are not counted. "
    "Capture again with TORCH_COMPILE_DISABLE=1 to see them."
)
COMPILED_CODE = (
    "Some code was compiled with torch.compile. Any attention in it, such as a FlexAttention that "
    "was imported before the capture began, is not counted, and is missing from attention's "
    "share of the time."
)
CUDA_GRAPHS = (
    "The program uses CUDA graphs, and calls inside a graph are not counted. Capture again with "
    "them turned off."
)
_MAX_REASONS = 10


@dataclass
class Findings:
    tally: Tally = field(default_factory=Tally)
    through: Counter[str] = field(default_factory=Counter)  # calls, by what the program called
    left_out: Counter[str] = field(default_factory=Counter)  # calls, by the reason
    devices: set[str] = field(default_factory=set)
    notes: set[str] = field(default_factory=set)  # about the program, such as those above
    gpu_share: float | None = None
    timed_calls: int = 0  # those that the share rests on
    why_no_share: str = ""
    tensors_saved: bool = False
    ranks: int = 1  # those that made calls; the tally has all of theirs, the other counts a mean
    missing_ranks: int = 0  # those of the launch whose findings are not here

    def leave_out(self, reason: str, calls: int = 1) -> None:
        is_room = reason in self.left_out or len(self.left_out) < _MAX_REASONS
        self.left_out[reason if is_room else "there were other reasons"] += calls

    @property
    def has_unseen_calls(self) -> bool:
        return COMPILED_ATTENTION in self.notes or CUDA_GRAPHS in self.notes

    @property
    def trusted_share(self) -> float | None:
        """Attention that ran unseen would pass for the program's other work, and calls that were
        left out would share in a gain that is not theirs."""
        return None if self.has_unseen_calls or self.left_out else self.gpu_share


def calls_text(count: int) -> str:
    return "1 call" if count == 1 else f"{count:,} calls"
