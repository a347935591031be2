"""Whether a solution keeps the accuracy promise.

Rounding disturbs the Gram matrix G by some E, and so moves coefficient j by `g' E b`, where g is
row j of the inverse of G and b is `(coef, -1)`. The entries of E are about `sqrt(noise_i noise_j)`
and of unrelated signs, so `g' E b` is about `reach(g) * reach(b)`, with `reach` a weighted 2-norm.
Likewise a variance moves by `reach(g)²`, and the residual sum of squares by `reach(b)²`.
"""

from typing import NamedTuple

from .._backend import Array, Backend, DType
from .equations import ROUNDING, Elimination, Equations
from .wide import Wide, rounded

# Bounding a covariance by its two variances saves forming the inverse, but overstates the error
# of a healthy fit by up to the root of the number of columns. Up to this many, that is harmless.
_FEW_COLUMNS = 24


class Promise(NamedTuple):
    """The relative errors that a fit may have."""

    coef: float
    stderr: float


class Verdict(NamedTuple):
    """Which parts of a solution keep the promise."""

    design: Array  # The rank and the factor.
    coef: Array
    rss: Array


def promise(xp: Backend, dtype: DType) -> Promise:
    """The promise for a float type."""
    return Promise(1e-11, 1e-9) if dtype == xp.float64 else Promise(1e-4, 1e-3)


def judge(
    xp: Backend, eq: Equations, solved: Elimination, weight: Array | None, rank_tol: float
) -> Verdict:
    """Hold the likely errors against the promise. `weight` is None without an intercept."""
    noise, coef, rss = eq.noise, rounded(solved.coef), xp.abs(solved.rss)
    allowed, eps = promise(xp, coef.dtype), float(xp.finfo(coef.dtype).eps)
    x_squares, y_squares = eq.x_squares, xp.abs(rounded(eq.yy))
    factor, y_in_range = solved.factor, True
    if isinstance(eq.yy, Wide):
        factor = xp.where(solved.aliased[..., None, :], 0.0, factor)
        design_holds = _aliasing_is_certain(xp, eq, solved, rank_tol)
    else:
        clear = _is_clear_of_aliasing(xp, eq, factor, rank_tol) & in_range(xp, x_squares)
        design_holds, y_in_range = xp.all(clear | solved.aliased, axis=-1), in_range(xp, y_squares)

    # Each `reach` below is squared.
    variance = xp.inner(factor, factor)
    reach = _reach_of_inverse(xp, factor, variance, noise.x) + noise.level[..., None] * variance
    design_holds = design_holds & xp.all(reach <= 2 * allowed.stderr * variance, axis=-1)

    own_reach = xp.inner(coef * noise.x, coef) + noise.y + noise.level * rss
    terms = coef * x_squares * coef  # Standardised slopes, squared, times `y_squares`.
    scale = xp.maximum(_largest(xp, terms), y_squares)
    coef_holds = _largest(xp, reach * x_squares) * (own_reach / allowed.coef**2) <= scale

    if weight is not None:
        x_mean = rounded(eq.x_mean)
        pull = xp.matvec(factor, solved.centre)
        variance = 1 / weight + xp.inner(solved.centre, solved.centre)
        reach = xp.inner(pull * noise.x, pull) + noise.level * variance
        design_holds = design_holds & (reach <= 2 * allowed.stderr * variance)
        scale = xp.abs(rounded(eq.y_mean)) + xp.inner(xp.abs(coef), xp.abs(x_mean))
        scale = scale**2 + y_squares / weight
        coef_holds = coef_holds & (reach * (own_reach / allowed.coef**2) <= scale)

    rounding = (ROUNDING * eps) ** 2 * (xp.sum(terms, axis=-1) + y_squares)
    rss_holds = own_reach <= xp.maximum(2 * allowed.stderr * rss, rounding)
    return Verdict(design_holds, design_holds & coef_holds & y_in_range, rss_holds)


def _reach_of_inverse(xp: Backend, factor: Array, variance: Array, noise: Array) -> Array:
    """The squared reach of each row of the inverse of G."""
    if factor.shape[-1] <= _FEW_COLUMNS:
        return variance * xp.inner(variance, noise)[..., None]
    inverse = xp.gram(factor.mT)
    return xp.inner(inverse * noise[..., None, :], inverse)


def _is_clear_of_aliasing(xp: Backend, eq: Equations, factor: Array, rank_tol: float) -> Array:
    """Whether each column passes the test in `by_elimination` with room to spare."""
    # The square of a sum of k terms is at most k times the sum of their squares.
    is_clear = factor.shape[-1] * xp.matvec((factor * factor).mT, eq.rounding) < 0.99
    if rank_tol:
        return is_clear & (rank_tol**2 * xp.diagonal(factor) ** 2 * eq.stored < 0.99)
    return is_clear


def _aliasing_is_certain(xp: Backend, eq: Equations, solved: Elimination, rank_tol: float) -> Array:
    """Whether the noise is too small to have made a column look aliased."""
    relations = xp.abs(solved.factor).mT
    floor = xp.maximum(xp.matvec(relations, xp.sqrt(eq.rounding)), rank_tol * xp.sqrt(eq.stored))
    return xp.all(~solved.aliased | (xp.matvec(relations**2, eq.noise.x) <= floor**2), axis=-1)


def in_range(xp: Backend, squares: Array) -> Array:
    """Whether a sum of squares is so far from overflow and underflow that neither took a toll."""
    info = xp.finfo(squares.dtype)
    least = float(info.smallest_normal) / float(info.eps) ** 2
    return (squares > least) & (squares < 1 / least)


def _largest(xp: Backend, a: Array) -> Array:
    """The maximum along the last axis, or 0 if it is empty."""
    return xp.max(a, axis=-1) if a.shape[-1] else xp.sum(a, axis=-1)
