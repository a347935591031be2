"""Leave-one-out errors from the dual equations M α = v.

Leaving out row i makes its residual α_i / (M⁻¹)_ii, in which nothing cancels. The spectrum is that
of the penalties μ / share, where the primal has μI.
"""

from collections.abc import Callable

from ...._backend import Array, Backend
from ...data.passes import AT_ONCE
from ...data.rows import Rows
from ...solve.dual.equations import Dual, dual_matrix, dual_of, row_products, sum_error
from ...solve.dual.solver import is_usable
from ...solve.normal_equations import masked_factor
from ...solve.solution import LinearModel
from .spectrum import Errors, best, for_each_candidate, spectrum_of


def dual_errors(xp: Backend, rows: Rows, model: LinearModel, candidates: Array) -> Errors:
    """Each fit's best candidate."""
    least = xp.min(candidates, axis=-1)
    dual = dual_of(xp, rows, model, least)
    matrix, squares = dual_matrix(xp, dual, row_products(xp, rows, dual.weighting)[0])
    factor = masked_factor(xp, matrix, dual.is_absent(xp))
    spectrum = spectrum_of(xp, factor, factor.mT @ (dual.penalties(xp)[..., None] * factor))
    excess = xp.astype(candidates / least[..., None] - 1, factor.dtype)
    shrinkage = spectrum.shrinkage(excess)
    error_of = _error_of_diagonal(xp, dual, spectrum.basis)
    index, error = best(xp, for_each_candidate(xp, error_of, dual.unit, shrinkage))
    is_known = is_usable(xp, factor, sum_error(xp, rows) * squares)
    is_known = is_known & spectrum.is_resolved(xp, excess)
    return Errors(index, error * dual.unit * dual.unit, is_known, dual.origin.count)


def smooth_dual_error(xp: Backend, rows: Rows, model: LinearModel, ridge: Array) -> Array:
    """The error with each fit's own ridge, as a function of that and of the rows."""
    dual = dual_of(xp, rows, model, ridge)
    matrix, _ = dual_matrix(xp, dual, row_products(xp, rows, dual.weighting, AT_ONCE)[0])
    factor = masked_factor(xp, matrix, dual.is_absent(xp))
    return _error_of_diagonal(xp, dual, factor)(xp.ones_like(dual.y)) * dual.unit**2


def _error_of_diagonal(xp: Backend, dual: Dual, basis: Array) -> Callable[[Array], Array]:
    """The error, as a function of the diagonal D for which M⁻¹ = B D B'."""
    basis = dual.weighting.across().balanced(xp, basis.mT).mT
    effects, squares = xp.matvec(basis.mT, dual.v), basis * basis

    def error(shrinkage: Array) -> Array:
        diagonal = xp.where(dual.is_absent(xp), 1.0, xp.matvec(squares, shrinkage))
        e = xp.matvec(basis, effects * shrinkage) / diagonal
        return xp.inner(e * dual.weighting.share, e)

    return error
