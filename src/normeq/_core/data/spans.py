"""Which rows each window of a series holds, and the blocks that the series is cut into.

A new block starts with the first window that lacks the start of the block before. So every window
is a suffix of one block and a prefix of the next, and all that end in a block hold its first row.
Windows that expand are prefixes of one block. Several series may lie end to end.
"""

import functools
import math

from ..._backend import Array, Backend, DType, record, replace, static


@record
class Blocks:
    """The blocks of a series. Each is summed in runs of one length."""

    starts: Array  # (blocks + 1,): the first row of each, and then n
    run_length: int = static()
    runs: int = static()  # In all the blocks.
    most_runs: int = static()  # In any one.
    has_suffixes: bool = static()  # Whether windows ever lose a row.
    spare_runs: int = static()  # Consecutive windows read their share of the runs, and this many.
    length: int | None = static(default=None)
    """That of all but the last block, if they have one and each row is the last of its window."""

    def strips(self, xp: Backend) -> tuple[int, int]:
        """How many strips a run is cut into, and their length."""
        return _strips(self.run_length, xp.tuning.strip_length)


@record
class Clock:
    """The time of each row, as `hi + lo`, for weights that halve with age."""

    hi: Array
    lo: Array
    halflife: float = static()

    def since(self, xp: Backend, earlier: "Clock") -> Array:
        """The half-lives that have passed since an earlier time."""
        return xp.clip(((self.hi - earlier.hi) + (self.lo - earlier.lo)) / self.halflife, min=0.0)


@record
class Spans:
    """The window that ends at each row."""

    first: Array  # (n,): its first row
    last: Array  # (n,): its last, which is later than its own if they have the same time
    blocks: Blocks
    longest: int = static()  # No window has more rows.
    is_traced: bool = static(default=False)  # Whether they come from times that are not known yet.
    clock: Clock | None = None


def longest_run(xp: Backend, dtype: DType, *, decays: bool) -> int:
    """Rows added in sequence. Each halving gains a bit, and float64 has bits to spare.

    A run has one origin, which a short half-life soon leaves behind.
    """
    return 32 if dtype != xp.float64 else 128 if decays else 512


def of_length(xp: Backend, rows: Array, length: int, most: int) -> Spans:
    """Windows of this many of the rows 0 to n - 1, with runs no longer than `most`."""
    n, length = rows.shape[0], min(length, rows.shape[0])
    whole, rest = divmod(n, length)
    run = _even_part(length, most)
    run = run if run == length else math.prod(_strips(run, xp.tuning.strip_length))
    each = math.ceil(length / run)
    starts = xp.clip(xp.indices(math.ceil(n / length) + 1, rows) * length, max=n)
    runs, spare = whole * each + math.ceil(rest / run), 2 * each + 1 if length < n else 2
    blocks = Blocks(starts, run, runs, each, length < n, spare, length)
    return Spans(xp.clip(rows - (length - 1), min=0), rows, blocks, length)


def expanding(xp: Backend, rows: Array, last: Array, most: int) -> Spans:
    """Windows from the first row to these last ones."""
    spans = of_length(xp, rows, rows.shape[0], most)
    ahead = rows.shape[0] if xp.is_traced(last) else int(xp.max(last - rows))
    if not ahead:
        return spans
    spare = spans.blocks.spare_runs + math.ceil(ahead / spans.blocks.run_length)
    return replace(spans, last=last, blocks=replace(spans.blocks, spare_runs=spare, length=None))


def between(xp: Backend, first: Array, last: Array, most: int) -> Spans:
    """Windows with these first and last rows, neither of which ever falls."""
    n, starts = first.shape[0], _block_starts(xp, first)
    if xp.is_traced(starts):  # Any row may be a block.
        return Spans(first, last, Blocks(starts, 1, n, n, True, n), n, is_traced=True)
    sizes = starts[1:] - starts[:-1]
    # With twice the mean size, most blocks take one run, and padding at most triples the work.
    run = _even_part(int(xp.max(sizes)), min(math.ceil(2 * n / sizes.shape[0]), most))
    runs = (sizes + (run - 1)) // run
    has_suffixes = bool(xp.any(xp.take(first, starts[:-1]) < starts[:-1]))
    total, most_runs = int(xp.sum(runs)), int(xp.max(runs))
    # By the end of each block, there are this many more runs than an even spread would give.
    ahead = xp.cumulative_sum(runs) - starts[1:] * total // n
    spare = int(xp.max(ahead) - xp.min(ahead)) + 2 * most_runs + 1
    blocks = Blocks(starts, run, total, most_runs, has_suffixes, spare)
    return Spans(first, last, blocks, int(xp.max(last - first)) + 1)


def _block_starts(xp: Backend, first: Array) -> Array:
    """Follow each block to the next, in strides that double."""
    n = first.shape[0]
    rows = xp.astype(xp.indices(n + 1, first), first.dtype)
    ahead, starts = xp.astype(xp.searchsorted(first, rows, side="right"), first.dtype), rows[:1]
    while starts.shape[0] <= n and xp.may_be_any(starts[-1:] < n):
        starts, ahead = xp.concat([starts, xp.take(ahead, starts)]), xp.take(ahead, ahead)
    return starts[
        : n + 1 if xp.is_traced(starts) else int(xp.count_nonzero(starts < n, axis=0)) + 1
    ]


@functools.cache
def _strips(run_length: int, longest: float) -> tuple[int, int]:
    """The number and the length of the strips that leave the fewest slots of a run unused."""
    fewest = max(math.ceil(run_length / longest), 1)
    count = min(range(fewest, 2 * fewest), key=lambda count: -run_length % count)
    return count, math.ceil(run_length / count)


def _even_part(extent: int, most: int) -> int:
    """The length of the fewest equal parts that are no longer than `most`."""
    return math.ceil(extent / math.ceil(extent / most))
