"""What the libraries with flash-attn's calling convention have in common."""


def window_size(window: int | None, unlimited: int | None = -1) -> tuple[int | None, int | None]:
    """The keys to the left and to the right of a query, which does not count itself."""
    return (window - 1, 0) if window else (unlimited, unlimited)
