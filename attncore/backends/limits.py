"""The rules on sizes that several libraries have."""

from functools import partial

from attncore.backends import features
from attncore.backends.capabilities import PAGED, Call, Limit


def head_sizes(*sizes: int) -> Limit:
    listed = f"{', '.join(map(str, sizes[:-1]))} and {sizes[-1]}" if sizes[1:] else sizes[0]
    return Limit(
        lambda case: case.head_dim in sizes, f"has head sizes {listed} only, not {{case.head_dim}}"
    )


def head_sizes_up_to(most: int) -> Limit:
    return Limit(
        lambda case: case.head_dim <= most, f"has head sizes up to {most}, not {{case.head_dim}}"
    )


def head_size_pairs(*pairs: tuple[int, int]) -> Limit:
    """For a library that takes a V head size of its own only in some pairs."""
    listed = " and ".join(f"{dim}/{dim_v}" for dim, dim_v in pairs)
    return Limit(
        lambda case: not case.head_dim_v or (case.head_dim, case.head_dim_v) in pairs,
        f"takes unequal head sizes only as {listed}, not {{case.head_dim}}/{{case.head_dim_v}}",
    )


def page_sizes(*sizes: int) -> Limit:
    return Limit(
        lambda case: case.page_size in sizes,
        f"has pages of {', '.join(map(str, sizes))} only, not {{case.page_size}}",
    )


def never_together(first: str, second: str) -> Limit:
    return Limit(
        lambda case: not {first, second} <= case.features,
        f"cannot apply `{first}` and `{second}` together",
    )


def pages_multiple_of(step: int) -> Limit:
    return Limit(
        lambda case: case.page_size % step == 0,
        f"needs pages that are a multiple of {step}, not {{case.page_size}}",
    )


ALIGNED = (
    Limit(
        lambda case: case.head_dim % 8 == 0,
        "needs a head size that is a multiple of 8, not {case.head_dim}",
    ),
    Limit(
        lambda case: case.row_pad % 8 == 0,
        "needs rows that are 16-byte aligned, and row_pad is {case.row_pad}",
    ),
)
FLASH = (head_sizes_up_to(256), *ALIGNED)
DEEPSEEK_PREFILL = head_size_pairs((192, 128))
DEEPSEEK_DECODE = head_size_pairs((576, 512))
WHOLE_PAGES_IN_A_CHUNK = Limit(
    lambda case: (case.chunk or 0) % case.page_size == 0,
    "needs a chunk that is a whole number of pages",
)
ONE_QUERY = Limit(lambda case: case.seq_len == 1, "takes one query for each request")
EQUAL_QUERIES = Limit(
    lambda case: not case.q_lengths, "needs the same number of queries in every request"
)

# What a library's call for DeepSeek's MLA has in common with the others'.
mla_call = partial(
    Call,
    workloads=PAGED,
    order="packed",
    features=features.MLA,
    limits=(DEEPSEEK_DECODE,),
    when=lambda case: case.mla,
)
