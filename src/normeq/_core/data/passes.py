"""The kinds of pass over the rows, and how each is cut into blocks.

A running sum of m equal terms rounds the same way each time, and is off by up to about m/8 eps. So
rows are summed in blocks, and the blocks' sums are then added in a tree.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._backend import Backend, DType
from ..arithmetic.double_double import total
from ..arithmetic.rounding import SOLVER_ERROR

LITTLE_DATA = 2**17  # With up to this many entries, a pass is mostly overhead.
TINY_DATA = 2**12  # With up to this many, each step of a compiled program costs more than its work.
DOUBLE_DOUBLE_COPIES = 4  # Sums in double-double hold this many times more data at once.
WHITENING_COPIES = 32  # Whitening in double-double holds this many copies of the rows.


class Blocking(NamedTuple):
    """How a pass over the rows is cut up."""

    length: tuple[float, float] | None
    """The rows in a block, in float64 and in float32. With None they depend on the columns."""
    copies: float = 1
    """How many copies of a block the work on it needs. 0 puts no bound on memory."""
    only_products: bool = False
    """Whether the work is `cross_products`, which some libraries do with no copy."""
    raw: bool = False
    """Whether the work reads no absent row, so that those need not be zeroed, nor a mask cast."""
    by_column: float = 0
    """Up to this many columns, each should be contiguous, as the work runs along them."""
    is_bulk: bool = False
    """Whether there are so many fits that even short ones should have long blocks."""
    casts_y: bool = False
    """Whether the work casts y as it reads it, which saves a copy where all the rows count."""

    def rows(self, xp: Backend, n: int, k: int, dtype: DType) -> float:
        """The rows in a block of a design of this size."""
        if self.length:
            return self.length[dtype != xp.float64]
        # Short blocks keep sums accurate, but many columns need long ones to keep products fast.
        if dtype != xp.float64:
            return min(max(64, 4 * k), 256)
        is_little = n * k <= LITTLE_DATA and not self.is_bulk
        return min(max(64, 2 * k) if is_little else max(256, 8 * k), 2048)

    def relative_error(self, xp: Backend, n: int, k: int, dtype: DType) -> float:
        """The error of a sum of n rows, over the sum of the magnitudes.

        It comes from within a block and from among the blocks.
        """
        length = min(self.rows(xp, n, k, dtype), n)
        return math.hypot(SOLVER_ERROR, length / 8, math.sqrt(n / length) / 16) * float(
            xp.finfo(dtype).eps
        )


_WHOLE = (math.inf, math.inf)
PRODUCTS = Blocking(None, only_products=True)
BULK_PRODUCTS = Blocking(None, only_products=True, is_bulk=True)
WIDENED = Blocking((1024, 1024), only_products=True)  # Float32 data leaves float64 digits to spare.
WHITENED = Blocking(None, copies=2)
LEAVE_ONE_OUT = Blocking((512, 256), copies=4)
SCAN = Blocking((128, 64), copies=2, casts_y=True)
RESIDUALS = Blocking((64, 64), copies=2)
SPLIT = Blocking((256, 64), copies=2, by_column=32)
SEARCH = Blocking((2**14, 2**10), copies=1 / 4, raw=True)  # It also sums the logs of the weights.
SURVEY = Blocking((2048, 2048))
SQUARES = Blocking((2048, 256))  # Far within the promise for standard errors.
# Longer blocks would leave three slices too few bits to cover the significand.
DOUBLE_DOUBLE = Blocking((2048, 256), DOUBLE_DOUBLE_COPIES, by_column=math.inf)
AT_ONCE = Blocking(_WHOLE, copies=0)  # No loops, which is what differentiation can afford.


def score_blocking(k: int, sharing: float, *, is_dependent: bool, is_exact: bool) -> Blocking:
    """A pass over whitened rows. Those whose scores are added up must be seen together."""
    copies = k + 1 if sharing > 1 else 1  # Each target has scores of its own.
    copies *= 3 * WHITENING_COPIES // 2 if is_exact else 3  # Rows, scores and their totals.
    length = (1024, 256) if is_exact else SQUARES.length  # The many copies need shorter blocks.
    return Blocking(_WHOLE if is_dependent else length, copies, by_column=16)


def cluster_blocking(k: int, sharing: float, clusters: int) -> Blocking:
    """A pass over whitened rows, in which each block has a total for every cluster."""
    copies = score_blocking(k, sharing, is_dependent=False, is_exact=False).copies
    return Blocking((max(2048, 2 * clusters), max(256, 2 * clusters)), copies, by_column=16)


class Reduction(NamedTuple):
    """How the terms of blocks combine: along a first axis, and two at a time."""

    along: Callable[[Backend, Any], Any]
    pair: Callable[[Backend, Any, Any], Any]


SUM = Reduction(
    along=lambda xp, terms: tuple(total(xp, term, 0) for term in terms),
    pair=lambda xp, a, b: tuple(one + other for one, other in zip(a, b, strict=True)),
)
