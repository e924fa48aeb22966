"""Packed documents, as a training script gives them to a kernel that takes a mask."""

from dataclasses import replace

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.cases.masks.function import Functions


def as_packed(case: Case, device: torch.device) -> Case:
    """The same attention as a dense case: sequences of `pack_len` tokens, and a mask function."""
    assert case.pack_len
    lengths = torch.tensor(case.key_lengths, dtype=torch.int32, device=device)
    document = torch.repeat_interleave(lengths).view(-1, case.pack_len)

    def same_document(sequence: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return document[sequence, query] == document[sequence, key]

    return replace(
        case,
        workload="dense",
        batch=len(document),
        seq_len=case.pack_len,
        kv_len=case.pack_len,
        lengths=None,
        pack_len=None,
        mask_mod=same_document.__name__,
        functions=Functions(mask_mod=same_document),
    )
