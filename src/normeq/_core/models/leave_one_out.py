"""Choosing each fit's ridge by its leave-one-out error.

Leaving out row i makes its residual r_i / (1 - h_i), where h_i is its leverage. One factorisation
gives both for every ridge. Let T be the factor at the least ridge μ₀, and T'T = Q diag(d) Q'. Then
with B = TQ and G the matrix of mean products,

    (G + μI)⁻¹ = B diag(1 / (1 + (μ - μ₀) d)) B'.

Unlike the eigenvalues of G itself, these are not spoiled by the columns' units. The dual has the
same form with T'S⁻¹T in place of T'T, and there the residual is α_i / (M⁻¹)_ii.
"""

import functools
import math
from typing import Any

from ..._backend import Array, Backend, compiled, leaves, record, replace, tree_map
from ..arithmetic.rounding import ROUNDING, epsilon
from ..arithmetic.status import Status, flag
from ..data.passes import AT_ONCE, LEAVE_ONE_OUT
from ..data.problems import Block, RowSource
from ..data.schedule import with_derivatives
from ..inference.prediction import residuals
from ..inference.whitening import amplification, residual_scale, whitened
from ..moments.sums import relative_weights
from ..solve.dependent_columns import masked_factor
from ..solve.derivative import finite_rows, mask_failed_fits, smooth_solution
from ..solve.dual.equations import Dual, dual_matrix, dual_of, row_products, sum_error
from ..solve.dual.solver import is_usable
from ..solve.solution import LinearModel, Solution, mean_penalty, moved
from ..solve.solver import solve_rows
from ..solve.widening import as_float32, can_widen
from .least_squares import suits_dual
from .ridges import solve_chosen


@record
class _Spectrum:
    """The inverse of the equations for every ridge."""

    basis: Array  # B: (..., p, p)
    eigenvalues: Array  # d: (..., p)

    def shrinkage(self, excess: Array) -> Array:
        """The diagonal, for each μ - μ₀ along the last axis: `(..., candidates, p)`."""
        return 1 / (1 + excess[..., None] * self.eigenvalues[..., None, :])


@record
class _Choice:
    """Each fit's best candidate."""

    index: Array
    error: Array
    status: Array
    base: Solution | None  # The primal solution at the least ridge...
    spectrum: _Spectrum | None  # ...and its spectrum.


def choose_ridge(xp: Backend, rows: RowSource, model: LinearModel, candidates: Array) -> Solution:
    """Fit every model in `rows` with whichever of the candidates predicts its own rows best."""
    per_fit = xp.reshape(candidates, (*[1] * len(rows.shape), -1))
    choice = with_derivatives(xp, _choose, _smooth_choice, rows, model, per_fit)
    s = solve_chosen(xp, rows, replace(model, chooses_ridge=False), candidates, choice.index)
    return replace(s, status=xp.maximum(s.status, choice.status), loo_mse=choice.error)


@compiled
def _choose(xp: Backend, rows: RowSource, model: LinearModel, candidates: Array) -> _Choice:
    if can_widen(xp, rows):
        integers = xp.default_dtype("integral", leaves(rows)[0])
        with xp.allowing_float64():
            wide = rows.read_as(xp.float64), replace(model, is_widened=True)
            return as_float32(xp, _choose(xp, *wide, xp.astype(candidates, xp.float64)), integers)

    is_valid = (candidates > 0) & (candidates < math.inf)
    candidates = xp.where(is_valid, candidates, 1.0)
    least = xp.min(candidates, axis=-1)
    base = spectrum = None
    if suits_dual(xp, rows, model):
        errors, is_known, unit, count = _dual_errors(xp, rows, model, least, candidates)
    else:
        base = mask_failed_fits(xp, solve_rows(xp, rows, model, least))
        spectrum = _spectrum(xp, base.design.factor, xp.gram(base.design.factor))
        excess = _excess(xp, base, candidates, least)
        unit, count = residual_scale(xp, base), base.design.count
        error = base.design.factor_error + ROUNDING * epsilon(xp, unit) * amplification(xp, base)
        summand = functools.partial(_primal_errors, model)
        per_fit = base, spectrum, excess, unit, error
        errors, saturated = rows.accumulate(xp, LEAVE_ONE_OUT, summand, *per_fit)
        is_known = saturated == 0

    errors = xp.where(xp.isnan(errors), math.inf, errors)
    index, error = xp.argmin(errors, axis=-1), xp.min(errors, axis=-1)
    # With an intercept, one row leaves nothing to predict it from.
    is_defined = count > int(model.has_intercept)
    status = flag(xp, is_defined & ~(is_known & (error < math.inf)), Status.INACCURATE)
    status = xp.maximum(status, flag(xp, ~xp.all(is_valid, axis=-1), Status.BAD_WEIGHTS))
    error = xp.where(is_defined, error * unit * unit, math.nan)
    return _Choice(xp.where(is_defined, index, 0), error, status, base, spectrum)


def _spectrum(xp: Backend, factor: Array, penalty_matrix: Array) -> _Spectrum:
    """The spectrum, from T and the penalty's matrix in its coordinates. LAPACK refuses NaN."""
    is_finite = xp.all(xp.isfinite(penalty_matrix), axis=(-2, -1))[..., None, None]
    eigenvalues, vectors = xp.linalg.eigh(xp.where(is_finite, penalty_matrix, 0.0))
    return _Spectrum(xp.where(is_finite, factor @ vectors, math.nan), xp.abs(eigenvalues))


def _excess(xp: Backend, base: Solution, candidates: Array, least: Array) -> Array:
    """μ - μ₀ for each candidate, along the last axis."""
    design = replace(base.design, root_weight=base.design.root_weight[..., None])
    return mean_penalty(xp, design, candidates - least[..., None])


def _primal_errors(
    model: LinearModel,
    xp: Backend,
    block: Block,
    base: Solution,
    spectrum: _Spectrum,
    excess: Array,
    unit: Array,
    leverage_error: Array,
) -> tuple[Array, Array]:
    """The block's share of each candidate's error, over `unit**2`: `(..., candidates)`.

    Then how many of its leverages cannot be told from 1.
    """
    design, shrinkage = base.design, spectrum.shrinkage(excess)
    u = xp.deviations(xp.deviations(block.x, design.shift), design.offset) @ spectrum.basis
    r = residuals(xp, base, block.x, block.y) / unit[..., None]
    share = relative_weights(xp, block, design.root_weight)
    if share is None:
        share = (1 / design.root_weight**2)[..., None]
    else:  # An absent row's zeros may lie so far from the data that they overflow.
        u, r = xp.where(share[..., None] > 0, u, 0.0), xp.where(share > 0, r, 0.0)
    share = share[..., None, :]
    leverage = share * (float(model.has_intercept) + shrinkage @ (u * u).mT)
    weights, gains = share / (1 - leverage) ** 2, excess[..., None] * shrinkage
    effects = xp.matvec(spectrum.basis.mT, base.coef / unit[..., None])
    has_many_targets = effects.shape[-2] > u.shape[-2]

    def error_of(i: Any) -> Array:
        gain, weight = (xp.slice_along(a, -2, i, 1) for a in (gains, weights))
        # The gain goes to whichever side of the product is smaller.
        sides = (u * gain, effects) if has_many_targets else (u, effects * gain[..., 0, :])
        e = xp.matvec(*sides)
        e += r
        e *= e
        return xp.matvec(weight, e)

    errors = _for_each(xp, error_of, excess.shape[-1], xp.zeros_like(r[..., :1]))
    room = 1 - xp.max(leverage, axis=-2)
    return errors, xp.count_nonzero(~(room > leverage_error[..., None]), axis=-1)


def _for_each(xp: Backend, error_of: Any, count: int, zero: Array) -> Array:
    """The errors `(..., 1)` of each candidate in turn, side by side."""
    index = xp.indices(count, zero)
    start = zero + xp.zeros_like(index, dtype=zero.dtype)
    return xp.loop(lambda i, errors: xp.where(index == i, error_of(i), errors), count, start)


def _dual_errors(
    xp: Backend, rows: Any, model: LinearModel, least: Array, candidates: Array
) -> tuple[Array, ...]:
    """The candidates' errors over a squared unit, whether they are known, that unit, and n."""
    dual = dual_of(xp, rows, model, least)
    matrix, squares = dual_matrix(xp, dual, row_products(xp, rows, dual.weighting)[0])
    factor = masked_factor(xp, matrix, dual.is_absent(xp))
    spectrum = _spectrum(xp, factor, factor.mT @ (dual.penalties(xp)[..., None] * factor))
    ratios = xp.astype(candidates / least[..., None] - 1, factor.dtype)
    shrinkage, zero = spectrum.shrinkage(ratios), xp.zeros_like(dual.y[..., :1])
    error_of = _dual_error(xp, dual, spectrum.basis)
    errors = _for_each(
        xp,
        lambda i: error_of(xp.slice_along(shrinkage, -2, i, 1)[..., 0, :])[..., None],
        ratios.shape[-1],
        zero,
    )
    return (
        errors,
        is_usable(xp, factor, sum_error(xp, rows) * squares),
        dual.unit,
        dual.origin.count,
    )


def _dual_error(xp: Backend, dual: Dual, basis: Array) -> Any:
    """The error, as a function of the diagonal D for which M⁻¹ = B D B'."""
    basis = tree_map(lambda a: a[..., None, :], dual.weighting).balanced(xp, basis.mT).mT
    effects, squares = xp.matvec(basis.mT, dual.v), basis * basis

    def error(shrinkage: Array) -> Array:
        diagonal = xp.where(dual.is_absent(xp), 1.0, xp.matvec(squares, shrinkage))
        e = xp.matvec(basis, effects * shrinkage) / diagonal
        return xp.inner(e * dual.weighting.share, e)

    return error


def _smooth_choice(
    xp: Backend, choice: _Choice, rows: Any, model: LinearModel, candidates: Array
) -> _Choice:
    """The error of the candidates that were chosen, as a function of the rows and of those."""
    ridge = xp.take_along_axis(candidates, choice.index[..., None], axis=-1)[..., 0]
    if choice.base is None or choice.spectrum is None:
        dual = dual_of(xp, rows, model, ridge)
        matrix, _ = dual_matrix(xp, dual, row_products(xp, rows, dual.weighting, AT_ONCE)[0])
        factor = masked_factor(xp, matrix, dual.is_absent(xp))
        error = _dual_error(xp, dual, factor)(xp.ones_like(dual.y)) * dual.unit**2
        return replace(choice, error=xp.with_value(error, choice.error))

    base, basis = choice.base, choice.spectrum.basis
    excess = xp.constant(_excess(xp, base, ridge[..., None], xp.min(candidates, axis=-1)))
    shrinkage = choice.spectrum.shrinkage(excess)
    change = xp.matvec(basis, excess * shrinkage[..., 0, :] * xp.matvec(basis.mT, base.coef))
    design = replace(base.design, factor=basis * xp.sqrt(shrinkage))
    s = smooth_solution(xp, moved(xp, replace(base, design=design), -change), rows, model, ridge)

    def squares(xp: Backend, block: Block, s: Solution) -> tuple[Array]:
        u, r, _ = whitened(xp, finite_rows(xp, block), s, model)
        e = r / (1 - xp.inner(u, u))
        return (xp.inner(e, e),)

    error = rows.accumulate(xp, AT_ONCE, squares, s)[0] * residual_scale(xp, s) ** 2
    return replace(choice, error=xp.with_value(error, choice.error))
