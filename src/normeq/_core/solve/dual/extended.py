"""The dual equations in double-double, for a matrix M that working precision cannot factor.

Columns in very unequal units make it so. M with a little added to its diagonal still has a factor
T, in whose coordinates the rows are better conditioned. Their products there have a factor S, and

    T ← T S

is repeated (shifted CholeskyQR3). That is accurate enough for iterative refinement to converge,

    α ← α + T T'(v - Mα),

where only the residual needs double-double.
"""

from typing import Any

from ...._backend import Array, Backend
from ...arithmetic import double_double as dd
from ...arithmetic.double_double import DoubleDouble
from ...arithmetic.rounding import epsilon
from ...data.columns import accumulate_columns
from ...data.passes import WHITENED
from ...data.rows import Rows
from ..normal_equations import masked_factor
from .equations import Dual, Weighting, dual_matrix, exact_row_products, ones_weight

# With the first factor, these lower the condition number by eps², which is all that M can hold.
_WHITENED_PASSES = 2
_REFINEMENTS = 6  # Each multiplies the error by about eps √κ, for the condition number κ of M.


def solve_in_double_double(
    xp: Backend, rows: Rows, dual: Dual, is_left_out: Array, units: Array, target: DoubleDouble
) -> tuple[Array, DoubleDouble, Array]:
    """The factor of M, the α for which Mα is the target, and the residuals that are left.

    `units` are powers of two near the root of the diagonal of M.
    """
    products = exact_row_products(xp, rows, dual.weighting, units)
    matrix, squares = dual_matrix(xp, dual, products)
    lift = ones_weight(xp, dual, products)

    def whitened(_: Any, factor: Array) -> Array:
        gram = _whitened_matrix(xp, rows, dual, lift, factor)
        return factor @ _shifted_factor(xp, gram, xp.diagonal(gram), is_left_out)

    factor = _shifted_factor(xp, matrix.hi, squares, is_left_out)
    factor = xp.loop(whitened, _WHITENED_PASSES, factor)
    scaled = matrix.scaled(1 / (units[..., None] * units[..., None, :]))
    alpha, left = _refined(xp, scaled, factor * units[..., None], target.scaled(1 / units))
    return factor, alpha.scaled(1 / units), left * units


def _shifted_factor(xp: Backend, gram: Array, squares: Array, is_left_out: Array) -> Array:
    """A factor that exists however ill-conditioned the matrix is. `squares` bound its diagonal.

    Factoring by halves disturbs the matrix by eps √κ, so κ must stay below eps^(-2/3).
    """
    shift = 4 * epsilon(xp, gram) ** (2 / 3) * squares
    return masked_factor(xp, gram + xp.identity(gram) * shift[..., None], is_left_out)


def _whitened_matrix(xp: Backend, rows: Rows, dual: Dual, lift: Array, factor: Array) -> Array:
    """T'MT, from the columns of X."""

    def products(xp: Backend, x: Array, _: Array, weighting: Weighting, factor: Array) -> Any:
        return (xp.gram(weighting.deviations(xp, x)[0] @ factor),)

    balanced = dual.weighting.across().balanced(xp, factor.mT).mT
    (gram,) = accumulate_columns(xp, rows, WHITENED, products, None, dual.weighting, balanced)
    total = xp.sum(factor, axis=-2)
    gram = gram + (lift * total)[..., None] * total[..., None, :]
    if xp.may_be_any(dual.mean_penalty > 0):
        gram = gram + xp.gram(factor * xp.sqrt(dual.penalties(xp))[..., None])
    return gram


def _refined(
    xp: Backend, matrix: DoubleDouble, factor: Array, target: DoubleDouble
) -> tuple[DoubleDouble, Array]:
    """The solution and its residuals, by iterative refinement from 0."""
    parts = dd.slices(xp, matrix, -1)

    def step(_: Any, state: tuple[DoubleDouble, Array]) -> tuple[DoubleDouble, Array]:
        alpha = state[0] + xp.matvec(factor, xp.matvec(factor.mT, state[1]))
        return alpha, (target - dd.sliced_product(xp.matvec, parts, dd.slices(xp, alpha, -1))).hi

    zero = xp.zeros_like(target.hi) + xp.zeros_like(xp.diagonal(factor))
    return xp.loop(step, _REFINEMENTS, (dd.as_double_double(xp, zero), target.hi + zero))
