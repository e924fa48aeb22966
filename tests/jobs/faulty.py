"""Kernels that fail in every way."""

import ctypes
import os

import torch


def fine(q, k, v):
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)


def _on_the_first_case(fault):
    def attention(q, k, v):
        if q.shape[1] == 32:
            fault(q)
        return fine(q, k, v)

    return attention


def _raise(q):
    print("about to fail")
    raise ValueError("no good\nsecond line")


def _exit(q):
    raise SystemExit(3)


def _illegal_address(q):
    wild = torch._C._construct_storage_from_data_pointer(2**44, q.device, 1024)
    torch.empty(0, device=q.device).set_(wild).zero_()


raises = _on_the_first_case(_raise)
exits = _on_the_first_case(_exit)
segfaults = _on_the_first_case(lambda q: ctypes.string_at(0))
takes_all_memory = _on_the_first_case(lambda q: q.new_ones(2**42))
writes_to_stdout = _on_the_first_case(lambda q: os.write(1, b'{"answer": 1}\n'))
illegal_address = _on_the_first_case(_illegal_address)
device_assert = _on_the_first_case(lambda q: q[torch.tensor([99], device=q.device)])
