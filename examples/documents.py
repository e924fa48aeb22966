"""Packed documents: a query sees the keys of its own document, up to itself.

attncore run masks --mask examples/documents.py:mask_mod

Arithmetic finds the documents, so that this works at any length and on any device. A training
script would look them up instead, in a tensor on its GPU: `document[request, query]`.
"""

from torch import Tensor

# Each stretch of so many tokens holds three documents, which begin at these places.
STRETCH, SECOND, THIRD = 2048, 150, 700


def mask_mod(request: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    same_stretch = query // STRETCH == key // STRETCH
    query_place, key_place = query % STRETCH, key % STRETCH
    same_document = ((query_place < SECOND) == (key_place < SECOND)) & (
        (query_place < THIRD) == (key_place < THIRD)
    )
    return same_stretch & same_document & (key <= query)
