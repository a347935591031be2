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
    is_extended, y_squares = isinstance(eq.yy, DoubleDouble), xp.abs(rounded(eq.yy))
    factor = solved.factor
    factor = xp.where(solved.aliased[..., None, :], 0.0, factor) if is_extended else factor
    variance, y_in_range = xp.inner(factor, factor), in_range(xp, y_squares)
    factor_error = xp.inner(variance, noise.x) + noise.relative_error
    rank_holds = _rank_holds(xp, eq, solved, model, variance)

    # All these norms and scales are squared. A slope's scale is that of the standardised ones.
    b_norm = xp.inner(coef * noise.x, coef) + noise.y + noise.relative_error * rss
    terms = coef * eq.x_squares * coef
    error = b_norm / promise(xp, model.result_type(xp, coef)).coef ** 2
    scale, variance_error = (
        xp.maximum(largest(xp, terms), y_squares),
        _variance_error(xp, model, coef),
    )
    if model.has_intercept:
        weight, centre = rounded(eq.moments.weight), solved.whitened_mean
        size = xp.abs(rounded(eq.y_mean)) + xp.inner(xp.abs(coef), xp.abs(rounded(eq.x_mean)))
        variance_0, scale_0 = 1 / weight + xp.inner(centre, centre), size**2 + y_squares / weight

    # No ‖g‖² exceeds its variance times the factor's error, and that bound settles most fits.
    design_holds, bound = factor_error <= variance_error, factor_error * error
    coef_holds = largest(xp, variance * eq.x_squares) * bound <= scale
    coef_holds = coef_holds & (variance_0 * bound <= scale_0) if model.has_intercept else coef_holds
    if xp.may_be_any(~(design_holds & coef_holds)):
        g_norm = squared_norms_of_inverse(xp, factor, variance, noise.x)
        g_norm = g_norm + noise.relative_error[..., None] * variance
        design_holds = xp.all(g_norm <= variance_error * variance, axis=-1)
        coef_holds = largest(xp, g_norm * eq.x_squares) * error <= scale
        if model.has_intercept:
            g = xp.matvec(factor, centre)
            g_norm = xp.inner(g * noise.x, g) + noise.relative_error * variance_0
            design_holds = design_holds & (g_norm <= variance_error * variance_0)
            coef_holds = coef_holds & (g_norm * error <= scale_0)

    design_holds = rank_holds & design_holds
    rss_holds = b_norm <= allowed_rss_error(xp, model, rss, xp.sum(terms, axis=-1) + y_squares)
    if is_extended:
        rss_holds = rss_holds | _is_below_rounding(xp, eq, solved.aliased)
    elif not model.is_widened:  # No square of a float32 underflows in float64.
        coef_holds = coef_holds & y_in_range
    is_usable = design_holds | (rank_holds & (factor_error < ROUGHEST_FACTOR))
    return Accuracy(
        factor_error=xp.where(is_usable, factor_error, math.inf),
        design_holds=design_holds,
        coef_holds=design_holds & coef_holds,
        rss_holds=rss_holds,
        y_in_range=y_in_range | (y_squares == 0),
    )


def _rank_holds(
    xp: Backend, eq: Equations, solved: Solved, model: LinearModel, variance: Array
) -> Array:
    """Whether it is beyond doubt which columns are aliased."""
    if isinstance(eq.yy, DoubleDouble):
        return xp.all(is_aliasing_certain(xp, eq, solved.factor) | ~solved.aliased, axis=-1)
    is_clear = in_range(xp, eq.x_squares)
    if model.has_ridge and not model.has_zero_ridge:  # Only the penalty need be in range.
        is_clear = is_clear | ((eq.x_squares == 0) & in_range(xp, xp.diagonal(eq.xx)))
    if not model.has_positive_ridge:
        # By Cauchy-Schwarz, this is at least the square of what the test looks at.
        bound = xp.inner(variance, eq.rounding_squares) * variance.shape[-1]
        if eq.tolerated is not None or xp.may_be_any(~(bound < 0.5)):
            is_clear = is_clear & is_clear_of_aliasing(xp, eq, solved.factor)
    return xp.all(is_clear | solved.aliased, axis=-1)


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
        inverse = xp.gram(factor.mT)  # Its squares could underflow.
        return xp.inner(inverse * noise[..., None, :], inverse)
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
