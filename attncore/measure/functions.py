"""What a user's `mask_mod` and `score_mod` compute on a case: its id, its work and its picture."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from attncore.backends.masks.functions import score_function
from attncore.backends.masks.queries import Chunk, Queries, chunks
from attncore.backends.masks.seen import depends_on_head, seen_keys
from attncore.backends.user.functions import FunctionFiles
from attncore.backends.user.importing import import_function
from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.cases.masks.function import Functions, write_summary
from attncore.cases.masks.mask import Ints, Shares, sampled_picture
from attncore.errors import InputError
from attncore.measure.messages import summary_with_type

_SUMS = 4  # of the changes that `score_mod` makes, each with random weights
_KEPT_BITS = 13  # of each sum, so that another device or another spelling gives the same


def load_functions(files: FunctionFiles) -> Functions:
    loaded = {}
    for flag, spec in files.specs.items():
        with _blaming(f"{flag} {spec.name} does not import"):
            loaded[flag] = import_function(spec, flag)[1]
    return Functions(loaded.get("--mask"), loaded.get("--score-mod"))


@torch.no_grad()
def identified(case: Case, device: torch.device) -> Case | None:
    """The case with the hash and the summary of its functions, unless they hide every key."""
    digest, summary = hashlib.sha256(), None
    if case.mask_mod:
        with _blaming(f"{case.mask_mod} fails on {describe(case)}"):
            checksums, pairs, keys_read = _survey_mask(case, device)
            if not pairs:
                return None
            summary = write_summary(pairs, keys_read, mask_picture(case, device))
        digest.update(b"mask" + checksums)
    if case.score_mod:
        with _blaming(f"{case.score_mod} fails on {describe(case)}"):
            digest.update(f"scores {_survey_scores(case, device)}".encode())
    return replace(case, functions_sha256=digest.hexdigest(), mask_summary=summary)


def mask_picture(case: Case, device: torch.device) -> Shares:
    request = int(np.argmax(case.query_lengths))
    keys = case.key_lengths[request]

    def seen_before(rows: Ints, edges: Ints) -> Ints:
        seen = seen_keys(case, Queries.grid([request], [0], rows), max(keys, 1), device)
        return np.append(0, seen[0, 0].sum(0).cumsum(0).cpu().numpy())[edges]

    with _blaming(f"{case.mask_mod} fails on {describe(case)}"):
        return sampled_picture(case.query_lengths[request], keys, seen_before)


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a user's function can fail in any way
        raise InputError(f"{what}: {summary_with_type(error)}") from error


def _survey_mask(case: Case, device: torch.device) -> tuple[bytes, int, int]:
    """A hash of what each query of each head sees, the pairs, and the keys that any query sees."""
    weights = torch.from_numpy(_fixed_random().randint(2**31, size=case.kv_len)).to(device)
    is_read = torch.zeros(sum(case.key_lengths), dtype=torch.bool, device=device)
    digest, pairs = hashlib.sha256(), 0
    for chunk in chunks(case, device, case.heads_q if depends_on_head(case, device) else 1):
        if chunk.keys:
            seen = seen_keys(case, chunk.queries, chunk.keys, device)
            shape = (chunk.requests, case.heads_q, -1)
            checksums = (seen * weights[: chunk.keys]).sum(-1).expand(shape)
            digest.update(checksums.mT.contiguous().cpu().numpy().tobytes())
            pairs += int(seen.sum(-1).expand(shape).sum())
            is_read[chunk.key_tokens] |= seen.any((1, 2)).expand(chunk.requests, -1).flatten()
    return digest.digest(), pairs, int(is_read.sum())


def _survey_scores(case: Case, device: torch.device) -> list[int]:
    """Rounded sums of what `score_mod` does to scores of all sizes, on the pairs that are seen."""
    random, rows = _fixed_random(), (sum(case.query_lengths), case.heads_q)
    row_size, row_weight, key_score, key_weights = (
        torch.from_numpy(random.standard_normal(shape)).to(device)
        for shape in (rows, rows, case.kv_len, (case.kv_len, _SUMS))
    )
    sums, size2 = key_weights.new_zeros(_SUMS), key_weights.new_zeros(())
    for chunk in chunks(case, device, case.heads_q):
        if chunk.keys:
            sizes, weights = (_of_chunk(x, chunk) for x in (row_size.exp(), row_weight))
            change = _change(case, chunk, sizes * key_score[: chunk.keys])
            sums += (change @ key_weights[: chunk.keys] * weights).sum((0, 1, 2))
            size2 += change.square().sum()
    exponent = math.frexp(float(size2.sqrt()))[1]
    return [exponent, *(round(math.ldexp(x, _KEPT_BITS - exponent)) for x in sums.tolist())]


def _change(case: Case, chunk: Chunk, scores: Tensor) -> Tensor:
    """On a scale on which a score of -1e9, which only hides its key, does not drown the rest."""
    seen = seen_keys(case, chunk.queries, chunk.keys, scores.device)
    score_mod = score_function(case, chunk.queries, chunk.keys, scores.device)
    assert score_mod
    modified = score_mod(scores)
    if not (modified < torch.inf).logical_or(~seen).all():
        raise ValueError("it gives NaN or infinity for a key that is seen")
    if (seen.any(-1) & ~(seen & (modified > -torch.inf)).any(-1)).any():
        raise ValueError("it gives -inf for all keys of a query; hide those with a mask function")
    return (modified.clamp(min=-1e30).asinh() - scores.asinh()).where(seen, 0)


def _of_chunk(by_token: Tensor, chunk: Chunk) -> Tensor:
    """From [tokens, heads] to [requests, heads, rows, 1]."""
    return torch.unflatten(by_token[chunk.tokens], 0, (chunk.requests, -1)).mT[..., None]


def _fixed_random() -> np.random.RandomState:
    """numpy promises that this generator, unlike its newer ones, never changes its numbers."""
    return np.random.RandomState(0)
