"""The size of a lazy array's chunks, where each target has moments of its own."""

_ROWS_PER_MOMENT = 8  # With fewer rows in a chunk, its moments would take more room than it does.
_LEAST_BYTES = 2**24  # Smaller chunks than this are mostly overhead.


def rows_worth_reducing(k: int) -> int:
    """The fewest rows that a chunk should have, for a fit of k columns."""
    return _ROWS_PER_MOMENT * (k + 2) ** 2


def longer_chunk_bytes(before: int) -> int:
    """The most that a chunk may hold when it is made longer and narrower."""
    return max(before, _LEAST_BYTES)
