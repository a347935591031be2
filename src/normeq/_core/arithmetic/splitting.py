"""Sums of products with about half as many digits again, from ordinary matrix products.

A vector is split as a = hi + lo, where hi lies on a grid so coarse that it has half the digits of a
float. If two vectors are both split, then

    a'b = a_hi'b_hi + (a_hi'b_lo + a_lo'b).

By the Cauchy-Schwarz inequality no partial sum of the first term leaves the grid's range, so it is
exact in any order of summation. The second term is rounded, but it is small.
"""

import math

from ..._backend import Array, Backend, record
from .rounding import epsilon


@record
class Split:
    """The exact sum `hi + lo`."""

    hi: Array
    lo: Array


def grid_share(xp: Backend, like: Array) -> float:
    """The most that an entry of `lo` can be, as a share of the norm that was split by."""
    return 2.0 ** math.ceil(math.log2(epsilon(xp, like)) / 2 + 1)


def on_grid(xp: Backend, a: Array, norm: Array) -> Array:
    """The `hi` of vectors, given a positive bound on each one's norm that broadcasts with them."""
    # Floats near the lift are one step of the grid apart.
    lift = xp.power_of_two(norm) * (3 * grid_share(xp, a) / epsilon(xp, a))
    hi = a + lift
    hi -= lift
    return hi


def split(xp: Backend, a: Array, norm: Array) -> Split:
    """The vectors as their part `on_grid` and the rest."""
    hi = on_grid(xp, a, norm)
    return Split(hi, a - hi)


def split_about(xp: Backend, a: Array, centre: Array, norm: Array) -> Split:
    """`a - centre`, exactly. The centre is `on_grid` for the same norm."""
    parts = split(xp, a, norm)
    return Split(parts.hi - centre, parts.lo)


def split_matvec(xp: Backend, matrix: Split, vector: Array, norm: Array) -> Split:
    """The product with a vector that has this norm, as an exact part and a small one."""
    parts = split(xp, vector, norm)
    small = xp.matvec(matrix.hi, parts.lo) + xp.matvec(matrix.lo, vector)
    return Split(xp.matvec(matrix.hi, parts.hi), small)


def term_norms(xp: Backend, column_norms: Array, coef: Array, other: Array | float = 0) -> Array:
    """What to split `coef` by, to multiply the rows of a matrix whose columns were each split.

    The terms of a row then share one grid, which has room for one more of the size of `other`.
    """
    total = (xp.inner(xp.abs(coef), column_norms) + other)[..., None]
    return xp.where(total > 0, total, 1.0) / xp.power_of_two(column_norms)
