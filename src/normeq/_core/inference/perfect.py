"""Fits whose residuals are only the rounding of y. A test of an estimate that small is no test.

A fit is perfect if its rms residual is at most rounding (|ȳ| + sd(y) + Σ |β_j| sd(x_j)) / 2.
"""

from ..._backend import Array, Backend
from ..arithmetic.rounding import stored_rounding
from ..solve.solution import Solution
from .whitening import variance_inflation


def line_size(xp: Backend, s: Solution) -> Array:
    """The size of the numbers that cancel in a residual, once the shifts are subtracted."""
    terms = xp.abs(s.coef) * (s.design.spread + xp.abs(s.design.offset))
    return xp.sum(terms, axis=-1) + xp.abs(s.centred_intercept) + s.residual_rms(xp)


def y_rounding(xp: Backend, s: Solution, rounding: float, slopes: Array | None = None) -> Array:
    """The root mean square error that computing and storing y may have made.

    `rounding` is `LinearModel.y_rounding`, or 0 for that of the fit's type. It has room for a worst
    case, so half of it is ample for a mean over the rows. `slopes` may bound Σ |β_j| sd(x_j).
    """
    s = xp.constant(s)
    slopes = xp.inner(xp.abs(s.coef), s.design.spread) if slopes is None else slopes
    size = xp.abs(s.y_shift + s.y_offset(xp)) + s.y_spread(xp) + slopes
    return stored_rounding(xp, rounding, size) / 2 * size


def is_perfect(xp: Backend, s: Solution, rounding: float) -> Array:
    """Whether the residuals are no larger than `y_rounding`."""
    return s.unit * xp.sqrt(xp.constant(s.unexplained)) <= y_rounding(xp, s, rounding)


def is_only_rounding(xp: Backend, s: Solution, rounding: float, effects: Array) -> Array:
    """Whether the fit is perfect, and the rounding of y could make these `(..., q)` effects.

    An effect is an estimate over the norm of its combination of the whitened terms.
    """
    s = xp.constant(s)
    if not xp.is_traced(effects):  # A bound on the slopes shows most fits to be far from perfect.
        most = s.unit * xp.sqrt(s.explained) * xp.sum(xp.sqrt(variance_inflation(xp, s)), axis=-1)
        if not xp.may_be_any(s.residual_rms(xp) <= y_rounding(xp, s, rounding, most)):
            return xp.zeros_like(effects, dtype=xp.bool)
    is_small = xp.abs(effects) <= y_rounding(xp, s, rounding)[..., None]
    return is_small & is_perfect(xp, s, rounding)[..., None]
