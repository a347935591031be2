"""Whether a solution keeps the accuracy promise.

Rounding disturbs the Gram matrix G by some E, and so moves coefficient j by g'E b, where g is row j
of G⁻¹ and b is (β, -1). The entries of E are about √(noise_i noise_j), and of unrelated signs. So
with the error norm ‖v‖² = Σ noise_i v_i², to first order

    a coefficient moves by ‖g‖ ‖b‖,    its variance by ‖g‖²,    and rss by ‖b‖².
"""

from ..._backend import Array, Backend
from ..arithmetic.double_double import DoubleDouble, rounded
from ..arithmetic.guards import largest
from ..arithmetic.rounding import ROUNDING, epsilon, in_range, promise
from .solution import Equations, LinearModel, Solved

# Bounding a covariance by its two variances saves forming the inverse, but overstates the error
# of a healthy fit by up to the root of the number of columns. Up to this many, that costs little.
_FEW_COLUMNS = 24


def check_accuracy(
    xp: Backend, eq: Equations, solved: Solved, model: LinearModel
) -> tuple[Array, Array, Array]:
    """Whether each fit keeps the promise: in its rank and factor, its coefficients, and its rss."""
    noise, coef, rss = eq.noise, rounded(solved.coef), xp.abs(rounded(solved.rss))
    allowed = promise(xp, coef.dtype)
    x_squares, y_squares = eq.x_squares, xp.abs(rounded(eq.yy))
    factor, y_in_range = solved.factor, True
    if isinstance(eq.yy, DoubleDouble):
        factor = xp.where(solved.aliased[..., None, :], 0.0, factor)
        design_holds = _aliasing_is_certain(xp, eq, solved)
    else:
        clear = _is_clear_of_aliasing(xp, eq, factor) & in_range(xp, x_squares)
        design_holds, y_in_range = xp.all(clear | solved.aliased, axis=-1), in_range(xp, y_squares)

    variance = xp.inner(factor, factor)
    g_norm = _squared_norms_of_inverse(xp, factor, variance, noise.x)
    g_norm = g_norm + noise.relative_error[..., None] * variance  # This and b_norm are squared.
    design_holds = design_holds & xp.all(g_norm <= 2 * allowed.stderr * variance, axis=-1)

    b_norm = xp.inner(coef * noise.x, coef) + noise.y + noise.relative_error * rss
    terms = coef * x_squares * coef  # Standardised slopes, squared, times `y_squares`.
    scale = xp.maximum(largest(xp, terms), y_squares)
    coef_holds = largest(xp, g_norm * x_squares) * (b_norm / allowed.coef**2) <= scale

    if model.has_intercept:
        x_mean, weight = rounded(eq.x_mean), rounded(eq.moments.weight)
        g = xp.matvec(factor, solved.whitened_mean)
        variance = 1 / weight + xp.inner(solved.whitened_mean, solved.whitened_mean)
        g_norm = xp.inner(g * noise.x, g) + noise.relative_error * variance
        design_holds = design_holds & (g_norm <= 2 * allowed.stderr * variance)
        scale = xp.abs(rounded(eq.y_mean)) + xp.inner(xp.abs(coef), xp.abs(x_mean))
        scale = scale**2 + y_squares / weight
        coef_holds = coef_holds & (g_norm * (b_norm / allowed.coef**2) <= scale)

    rounding = (ROUNDING * epsilon(xp, coef)) ** 2 * (xp.sum(terms, axis=-1) + y_squares)
    rss_holds = b_norm <= xp.maximum(2 * allowed.stderr * rss, rounding)
    if isinstance(eq.yy, DoubleDouble):
        rss_holds = rss_holds | _is_below_rounding(xp, eq, solved.aliased)
    return design_holds, design_holds & coef_holds & y_in_range, rss_holds


def _squared_norms_of_inverse(xp: Backend, factor: Array, variance: Array, noise: Array) -> Array:
    """The squared error norm of each row of the inverse of G."""
    if factor.shape[-1] <= _FEW_COLUMNS:
        return variance * xp.inner(variance, noise)[..., None]
    inverse = xp.gram(factor.mT)
    return xp.inner(inverse * noise[..., None, :], inverse)


def _is_clear_of_aliasing(xp: Backend, eq: Equations, factor: Array) -> Array:
    """Whether each column passes the test in `by_elimination` with room to spare."""
    # The square of a sum of k terms is at most k times the sum of their squares.
    is_clear = factor.shape[-1] * xp.matvec((factor * factor).mT, eq.rounding_squares) < 0.99
    if eq.tolerated is not None:
        return is_clear & (xp.diagonal(factor) ** 2 * eq.tolerated < 0.99)
    return is_clear


def _aliasing_is_certain(xp: Backend, eq: Equations, solved: Solved) -> Array:
    """Whether the noise is too small to have made a column look aliased."""
    relations = xp.abs(solved.factor).mT
    floor = xp.matvec(relations, xp.sqrt(eq.rounding_squares)) ** 2
    floor = floor if eq.tolerated is None else xp.maximum(floor, eq.tolerated)
    return xp.all(~solved.aliased | (xp.matvec(relations**2, eq.noise.x) <= floor), axis=-1)


def _is_below_rounding(xp: Backend, eq: Equations, aliased: Array) -> Array:
    """Whether the sums are so exact that the error of `rss` is below the rounding of y.

    That takes double-double throughout, and a shift within four standard deviations of the mean.
    """
    m, weight = eq.moments, eq.moments.weight.hi
    x_is_near = weight[..., None] * m.x_offset.hi**2 <= 16 * eq.x_squares
    y_is_near = weight * m.y_offset.hi**2 <= 16 * eq.yy.hi
    is_exact = m.noise.relative_error <= (2 * ROUNDING * epsilon(xp, weight)) ** 2
    return is_exact & y_is_near & xp.all(x_is_near | aliased, axis=-1)
