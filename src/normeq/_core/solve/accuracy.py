"""Whether a solution keeps the accuracy promise.

Rounding disturbs the Gram matrix G by some E, and so moves coefficient j by g'E b, where g is row j
of G⁻¹ and b is (β, -1). The entries of E are about √(noise_i noise_j), and of unrelated signs. So
with the error norm ‖v‖² = Σ noise_i v_i², to first order

    a coefficient moves by ‖g‖ ‖b‖,    its variance by ‖g‖²,    and rss by ‖b‖².

The factor T leaves T'GT within about Σ noise_j variance_j of the identity.
"""

import math
from typing import NamedTuple

from ..._backend import Array, Backend, size_of
from ..arithmetic.double_double import DoubleDouble, rounded
from ..arithmetic.guards import largest
from ..arithmetic.rounding import ROUNDING, epsilon, in_range, promise
from .solution import Equations, LinearModel, Solved

ROUGHEST_FACTOR = 0.1
"""Up to this error, a factor tells the rank, and can precondition another pass over the rows."""

_FEW_COLUMNS, _FEW_DESIGNS = 24, 64  # Up to both, the inverse costs nothing.
_PROBES = 16  # A norm from this many is under half the true one once in a thousand.


class Accuracy(NamedTuple):
    """What is known of each fit's errors."""

    factor_error: Array  # See `Design.factor_error`.
    design_holds: Array  # Whether the rank and the factor keep the promise.
    coef_holds: Array
    rss_holds: Array
    y_in_range: Array  # Or else y is constant, as far as its squares can tell.


def check_accuracy(xp: Backend, eq: Equations, solved: Solved, model: LinearModel) -> Accuracy:
    """Estimate each fit's errors, and hold them against the promise."""
    noise, coef, rss = eq.noise, rounded(solved.coef), xp.abs(rounded(solved.rss))
    allowed, variance_error = (
        promise(xp, model.result_type(xp, coef)),
        _variance_error(xp, model, coef),
    )
    x_squares, y_squares = eq.x_squares, xp.abs(rounded(eq.yy))
    factor, y_in_range = solved.factor, in_range(xp, y_squares)
    if isinstance(eq.yy, DoubleDouble):
        factor = xp.where(solved.aliased[..., None, :], 0.0, factor)
        rank_holds = xp.all(is_aliasing_certain(xp, eq, solved.factor) | ~solved.aliased, axis=-1)
        y_is_known = True
    else:
        is_clear = in_range(xp, x_squares)
        if model.has_ridge and not model.has_zero_ridge:  # Only the penalty need be in range.
            is_clear = is_clear | ((x_squares == 0) & in_range(xp, xp.diagonal(eq.xx)))
        if not model.has_positive_ridge:
            is_clear = is_clear & is_clear_of_aliasing(xp, eq, factor)
        rank_holds = xp.all(is_clear | solved.aliased, axis=-1)
        y_is_known = y_in_range | model.is_widened  # No square of a float32 underflows there.

    variance = xp.inner(factor, factor)
    factor_error = xp.inner(variance, noise.x) + noise.relative_error
    g_norm = squared_norms_of_inverse(xp, factor, variance, noise.x)
    g_norm = g_norm + noise.relative_error[..., None] * variance  # This and b_norm are squared.
    design_holds = rank_holds & xp.all(g_norm <= variance_error * variance, axis=-1)

    b_norm = xp.inner(coef * noise.x, coef) + noise.y + noise.relative_error * rss
    terms = coef * x_squares * coef  # Standardised slopes, squared, times `y_squares`.
    scale = xp.maximum(largest(xp, terms), y_squares)
    coef_holds = largest(xp, g_norm * x_squares) * (b_norm / allowed.coef**2) <= scale

    if model.has_intercept:
        x_mean, weight = rounded(eq.x_mean), rounded(eq.moments.weight)
        g = xp.matvec(factor, solved.whitened_mean)
        variance = 1 / weight + xp.inner(solved.whitened_mean, solved.whitened_mean)
        g_norm = xp.inner(g * noise.x, g) + noise.relative_error * variance
        design_holds = design_holds & (g_norm <= variance_error * variance)
        scale = xp.abs(rounded(eq.y_mean)) + xp.inner(xp.abs(coef), xp.abs(x_mean))
        scale = scale**2 + y_squares / weight
        coef_holds = coef_holds & (g_norm * (b_norm / allowed.coef**2) <= scale)

    rss_holds = b_norm <= allowed_rss_error(xp, model, rss, xp.sum(terms, axis=-1) + y_squares)
    if isinstance(eq.yy, DoubleDouble):
        rss_holds = rss_holds | _is_below_rounding(xp, eq, solved.aliased)
    is_usable = design_holds | (rank_holds & (factor_error < ROUGHEST_FACTOR))
    return Accuracy(
        factor_error=xp.where(is_usable, factor_error, math.inf),
        design_holds=design_holds,
        coef_holds=design_holds & coef_holds & y_is_known,
        rss_holds=rss_holds,
        y_in_range=y_in_range | (y_squares == 0),
    )


def allowed_rss_error(xp: Backend, model: LinearModel, rss: Array, squares: Array) -> Array:
    """The promise for `rss`, down to the rounding of terms that have this sum of squares."""
    dtype = model.result_type(xp, rss)
    rounding = (ROUNDING * float(xp.finfo(dtype).eps)) ** 2 * squares
    return xp.maximum(2 * promise(xp, dtype).stderr * rss, rounding)


def is_clear_of_aliasing(xp: Backend, eq: Equations, factor: Array) -> Array:
    """Whether each column passes the test in `elimination`, with room for the factor's error."""
    room = 1 - ROUGHEST_FACTOR
    is_clear = xp.matvec(xp.abs(factor).mT, xp.sqrt(eq.rounding_squares)) < room
    if eq.tolerated is not None:
        return is_clear & (xp.diagonal(factor) ** 2 * eq.tolerated < room)
    return is_clear


def is_aliasing_certain(xp: Backend, eq: Equations, null: Array, left: Array | float = 0) -> Array:
    """For each null vector, whether the sum of squares that it leaves is below the rule's floor.

    `left` is that sum as it was computed. The noise in it must not be what makes it so small.
    """
    relations = xp.abs(null).mT
    floor = xp.matvec(relations, xp.sqrt(eq.rounding_squares)) ** 2
    floor = floor if eq.tolerated is None else xp.maximum(floor, eq.tolerated)
    return left + xp.matvec(relations**2, eq.noise.x) <= floor


def _variance_error(xp: Backend, model: LinearModel, like: Array) -> float:
    """The relative error that the factor may give a variance."""
    allowed = promise(xp, model.result_type(xp, like))
    # A ridge has no standard errors. Its factor serves the correction, which squares this error.
    is_read = model.has_zero_ridge or model.minimum_norm or model.chooses_ridge
    return math.sqrt(allowed.coef) if model.has_ridge and not is_read else 2 * allowed.stderr


def squared_norms_of_inverse(xp: Backend, factor: Array, variance: Array, noise: Array) -> Array:
    """The squared error norm of each row of G⁻¹ = TT', whose diagonal is `variance`."""
    *designs, k, _ = factor.shape
    if k > _FEW_COLUMNS:
        # The mean square of g'p, over random vectors p, takes k² steps where the inverse takes k³.
        responses = factor @ (factor.mT @ (xp.sqrt(noise)[..., None] * xp.probes(_PROBES, noise)))
        return xp.inner(responses, responses) / _PROBES
    if designs and size_of(tuple(designs)) <= _FEW_DESIGNS:
        return xp.matvec(xp.gram(factor.mT) ** 2, noise)
    # This bounds a covariance by its two variances, and may overstate the norm by the root of k.
    return variance * xp.inner(variance, noise)[..., None]


def _is_below_rounding(xp: Backend, eq: Equations, aliased: Array) -> Array:
    """Whether the sums are so exact that the error of `rss` is below the rounding of y.

    That takes double-double throughout, and a shift within four standard deviations of the mean.
    """
    m, weight = eq.moments, eq.moments.weight.hi
    x_is_near = weight[..., None] * m.x_offset.hi**2 <= 16 * eq.x_squares
    y_is_near = weight * m.y_offset.hi**2 <= 16 * eq.yy.hi
    is_exact = m.noise.relative_error <= (2 * ROUNDING * epsilon(xp, weight)) ** 2
    return is_exact & y_is_near & xp.all(x_is_near | aliased, axis=-1)
