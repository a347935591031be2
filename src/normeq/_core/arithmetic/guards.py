"""Elementary functions, guarded against 0, empty axes and overflow.

Masking a result leaves NaN in its derivative, as 0 × ∞. So the arguments are masked too.
"""

import math

from ..._backend import Array, Backend


def positive_or_one(xp: Backend, a: Array) -> Array:
    """`a` where it is positive and 1 elsewhere, which is safe to divide by or take the log of."""
    return xp.where(a > 0, a, 1.0)


def root(xp: Backend, a: Array) -> Array:
    """The square root, with a derivative of 0 at 0. A rounding error below 0 counts as 0."""
    return xp.where(a <= 0, 0.0, xp.sqrt(xp.where(a <= 0, 1.0, a)))


def quotient(xp: Backend, a: Array, b: Array) -> Array:
    """`a / b`, which is infinite or NaN where b is 0, with derivatives that are not."""
    limit = xp.where(a > 0, math.inf, xp.where(a < 0, -math.inf, xp.full_like(a, math.nan)))
    return xp.where(b == 0, limit, a / xp.where(b == 0, 1.0, b))


def largest(xp: Backend, a: Array, axis: int | tuple[int, ...] = -1) -> Array:
    """The largest entry along an axis, or 0 if there is none."""
    return xp.sum(a, axis=axis) if 0 in a.shape else xp.max(a, axis=axis)


def norm(xp: Backend, rows: Array) -> Array:
    """The Euclidean norm of each row. Use `scaled_rows` first if its squares may overflow."""
    return xp.sqrt(xp.inner(rows, rows))


def scaled_rows(xp: Backend, rows: Array) -> tuple[Array, Array]:
    """Each row over its largest magnitude, so that its squares are in range, and that divisor."""
    scale = positive_or_one(xp, largest(xp, xp.abs(rows)))
    return rows / scale[..., None], scale
