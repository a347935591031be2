"""Solving the dual equations M α = v of `equations`, for the slopes β = Z'α.

This takes n²k steps and holds no k × k matrix. As in the primal, each fit takes the first of these
methods that keeps the promise, and float32 data is fitted in float64.

1. Sum M in working precision, and solve by Cholesky's method.
2. Correct α and β against the columns, with split products.
3. Sum M in double-double, factor it in whitened passes, and refine α against it.

An error E in M moves the slopes by Z'M⁻¹Eα. So random vectors of the size of E's columns are solved
for beside v, and their slopes show how far each of the real ones may be off.
"""

import math
from typing import Any

from ...._backend import Array, Backend, compiled, record, replace, tree_map
from ...arithmetic import double_double as dd
from ...arithmetic.guards import largest, norm, positive_or_one
from ...arithmetic.rounding import epsilon, in_range, promise
from ...arithmetic.splitting import (
    Split,
    grid_share,
    on_grid,
    split_about,
    split_matvec,
    term_norms,
)
from ...arithmetic.status import Status, flag
from ...data.columns import accumulate_columns, map_columns
from ...data.passes import WHITENED, WHITENING_COPIES
from ...data.problems import where_fits
from ...data.rows import Rows
from ...data.schedule import only_if, tile_by_tile
from ..accuracy import ROUGHEST_FACTOR
from ..normal_equations import masked_factor
from ..solution import Design, LinearModel, Solution
from ..widening import can_widen, in_float64
from .dependent_rows import Dependence, dependence, independent
from .equations import (
    Dual,
    Weighting,
    dual_matrix,
    dual_of,
    exact_deviations,
    row_products,
    sum_error,
)
from .extended import solve_in_double_double

_PROBES = 8  # The bound on the noise has room for what so few may miss.
_CORRECTIONS = 3  # Each multiplies the error by that of the factor.


@record
class _Factored:
    """The factor of M, and what it makes of each column."""

    factor: Array  # (..., n, n): T'MT = I, but for the rows that are left out, where T is 0
    noise: Array  # (..., n): the error of M[i, j] is about the root of `noise[i] * noise[j]`
    is_usable: Array
    shift: Array  # (..., k)
    offset: Array  # (..., k)
    spread: Array  # (..., k)
    norm: Array  # (..., k): about the shift, without weights
    response: Array  # (..., k): how far a slope moves, over the error norm of α
    intercept_response: Array


@record
class _Iterate:
    """A solution, for y over its unit. Its last step is not yet in `exact_coef`."""

    alpha: Array  # (..., n)
    step: Array  # (..., n)
    exact_coef: Array  # (..., k)
    coef: Array  # (..., k)
    holds: Array


@compiled
def solve_dual(xp: Backend, rows: Rows, model: LinearModel, ridge: Array | None) -> Solution:
    """Fit every model in `rows`, with each ridge. Where that is 0, the slopes have minimum norm."""
    if model.precision != "fast" and can_widen(xp, rows):
        return in_float64(xp, _solve, rows, model, ridge)
    return _solve(xp, rows, model, ridge)


@tile_by_tile(is_dual=True)
def _solve(xp: Backend, rows: Rows, model: LinearModel, ridge: Array | None) -> Solution:
    dual = dual_of(xp, rows, model, ridge)
    products, shift_square = row_products(xp, rows, dual.weighting)
    matrix, squares = dual_matrix(xp, dual, products)
    noise = sum_error(xp, rows) * squares
    found, factor = _factor(xp, rows, dual, model, matrix, noise, xp.sqrt(shift_square))
    target = dual.weighting.centred(xp, dual.v - found.residuals)

    alpha = _inverse_times(xp, dual, factor, target)
    f, coef, rounding = _first_slopes(xp, rows, dual, factor, noise, alpha)
    size = _error_norm(xp, f, alpha, found, epsilon(xp, coef) * xp.abs(target))
    holds = f.is_usable & _keeps_promise(xp, dual, model, f, coef, size, rounding)
    state = _Iterate(alpha, alpha, xp.zeros_like(coef), coef, holds)
    is_finite = xp.all(xp.isfinite(f.shift + f.offset), axis=-1)
    status = xp.maximum(dual.origin.status, flag(xp, ~is_finite, Status.NONFINITE))
    is_due = found.is_sure & (status == 0)

    def corrected(_: Any, old: _Iterate) -> _Iterate:
        flags = is_due & f.is_usable & ~old.holds
        args = rows, dual, model, f, found, old
        return only_if(xp, flags, lambda: where_fits(xp, flags, _corrected(xp, *args), old), old)

    def extended() -> tuple[Array, _Iterate]:
        exact, new = _in_double_double(xp, rows, dual, model, found, squares)
        return where_fits(xp, f.is_usable, factor, exact), where_fits(xp, flags, new, state)

    if model.precision == "auto":
        state = xp.loop(corrected, _CORRECTIONS, state)
    if model.precision != "fast":
        flags = is_due & (~state.holds | (model.precision == "extended"))
        factor, state = only_if(xp, flags, extended, (factor, state))
    # Without a minimum norm, a ridge of 0 asks for aliased columns, which the dual does not have.
    holds = state.holds & found.is_sure & ((dual.mean_penalty > 0) | model.minimum_norm)
    status = xp.maximum(status, flag(xp, ~holds, Status.INACCURATE))
    return _assemble(xp, dual, replace(f, factor=factor), found, state, status)


def _factor(
    xp: Backend,
    rows: Rows,
    dual: Dual,
    model: LinearModel,
    matrix: Array,
    noise: Array,
    shift_norm: Array,
) -> tuple[Dependence, Array]:
    """The rows to leave out, and the factor of the others."""
    if dual.weighting.present is None:
        factor = xp.kernels.inverse_cholesky(matrix)
    else:
        factor = masked_factor(xp, matrix, dual.is_absent(xp))
    is_sure = xp.ones(factor.shape[:-2], dtype=xp.bool, device=xp.device(factor))
    if not model.minimum_norm:
        return independent(xp, dual, is_sure), factor
    # The rows are plainly independent if no combination of them is near their rounding.
    rounding = model.x_rounding if isinstance(model.x_rounding, float) else max(model.x_rounding)
    rounding = rounding * (xp.sqrt(noise / sum_error(xp, rows)) + shift_norm[..., None])
    is_clear = xp.all(xp.matvec(xp.abs(factor).mT, rounding) < ROUGHEST_FACTOR, axis=-1)
    is_clear = (is_clear & is_usable(xp, factor, noise)) | (dual.mean_penalty > 0)
    plain = independent(xp, dual, is_clear)
    if model.precision == "fast":
        return plain, factor

    def without_dependent_rows() -> tuple[Dependence, Array]:
        found = where_fits(xp, is_clear, plain, dependence(xp, rows, dual, model))
        return found, masked_factor(xp, matrix, found.is_left_out)

    return only_if(xp, ~is_clear, without_dependent_rows, (plain, factor))


def is_usable(xp: Backend, factor: Array, noise: Array) -> Array:
    """Whether the factor is near enough to the true one for errors to be estimated by it."""
    variance = xp.inner(factor, factor)
    is_in_range = xp.all(in_range(xp, noise / epsilon(xp, noise)) | (variance == 0), axis=-1)
    return is_in_range & (xp.inner(variance, noise) < ROUGHEST_FACTOR)


def _inverse_times(xp: Backend, dual: Dual, factor: Array, v: Array) -> Array:
    return dual.weighting.balanced(xp, xp.matvec(factor, xp.matvec(factor.mT, v)))


def _first_slopes(
    xp: Backend, rows: Rows, dual: Dual, factor: Array, noise: Array, alpha: Array
) -> tuple[_Factored, Array, Array]:
    """One pass for the statistics of the columns, for Z'α and for the rounding of that."""

    def of_columns(xp: Backend, x: Array, weighting: Weighting, probes: Array, alpha: Array) -> Any:
        z, shift = weighting.deviations(xp, x)
        mean, size = xp.matvec(z, weighting.share), norm(xp, z)
        # Without an intercept the mean is taken as 0, but still shows what is not finite.
        offset = mean * float(weighting.heaviest is not None)
        is_unweighted = weighting.present is None
        square = size**2 / rows.n if is_unweighted else xp.matvec(z * z, weighting.share)
        shift, spread = xp.broadcast_to(shift, offset.shape), xp.sqrt(xp.abs(square - offset**2))
        return (shift, offset, spread, size), z @ probes, xp.matvec(z, alpha)

    probes = factor @ (factor.mT @ (xp.sqrt(noise)[..., None] * xp.probes(_PROBES, noise)))
    probes = dual.weighting.across().balanced(xp, probes.mT).mT
    statistics, responses, coef = map_columns(
        xp, rows, 2, of_columns, dual.weighting, probes / math.sqrt(_PROBES), alpha
    )
    shift, offset, spread, size = statistics
    of_intercept = norm(xp, xp.matvec(responses.mT, shift + offset))
    f = _Factored(
        factor,
        noise,
        is_usable(xp, factor, noise),
        shift,
        offset,
        spread,
        size,
        norm(xp, responses),
        of_intercept,
    )
    term_norm = size * largest(xp, xp.abs(alpha))[..., None]  # It bounds the terms of each z'α.
    return f, coef, _dot_error(xp, alpha) * term_norm


def _dot_error(xp: Backend, like: Array) -> float:
    """The error of a sum of products along the last axis, over the norm of its terms."""
    return (2 + math.sqrt(like.shape[-1]) / 2) * epsilon(xp, like)


def _error_norm(xp: Backend, f: _Factored, step: Array, found: Dependence, error: Array) -> Array:
    """What multiplies the responses: for the error of M in a step, and that of the right side."""
    error = xp.where(found.is_left_out, 0.0, (error + found.error[..., None]) / xp.sqrt(f.noise))
    return xp.sqrt(xp.inner(step * f.noise, step)) + largest(xp, error)


def _keeps_promise(
    xp: Backend,
    dual: Dual,
    model: LinearModel,
    f: _Factored,
    coef: Array,
    size: Array,
    rounding: Array,
) -> Array:
    """Whether the lines are accurate, given the error norm of α and the rounding of each slope."""
    allowed, weighting = promise(xp, model.result_type(xp, coef)).coef, dual.weighting
    v, mean = weighting.centred(xp, dual.v), f.shift + f.offset
    y_spread = xp.sqrt(xp.inner(v * weighting.share, v))
    scale = xp.maximum(largest(xp, xp.abs(coef) * f.spread), y_spread)
    holds = largest(xp, (f.response * size[..., None] + rounding) * f.spread) <= allowed * scale
    scale = xp.abs(weighting.mean(xp, dual.y)) + y_spread + xp.inner(xp.abs(coef), xp.abs(mean))
    return holds & (f.intercept_response * size + norm(xp, rounding * mean) <= allowed * scale)


def _corrected(
    xp: Backend,
    rows: Rows,
    dual: Dual,
    model: LinearModel,
    f: _Factored,
    found: Dependence,
    old: _Iterate,
) -> _Iterate:
    """Method 2: take the last step again with more digits, and solve for what is then left of v."""
    weighting, eps = dual.weighting, epsilon(xp, old.coef)

    def exact_slopes(xp: Backend, x: Array, weighting: Weighting, step: Array) -> Array:
        size = positive_or_one(xp, norm(xp, step))[..., None]
        parts = split_matvec(xp, _split_columns(xp, x, weighting)[0], step, size)
        return parts.hi + parts.lo

    def fitted_values(xp: Backend, x: Array, coef: Array, weighting: Weighting) -> tuple[Array]:
        z, sizes = _split_columns(xp, x, weighting)
        parts = split_matvec(xp, Split(z.hi.mT, z.lo.mT), coef, term_norms(xp, sizes, coef))
        return (parts.hi + parts.lo,)

    def slopes(xp: Backend, x: Array, weighting: Weighting, step: Array) -> tuple[Array, Array]:
        z = weighting.deviations(xp, x)[0]
        return xp.matvec(z, step), _dot_error(xp, step) * xp.sqrt(xp.matvec(z * z, step * step))

    exact_coef = old.exact_coef + map_columns(xp, rows, 4, exact_slopes, weighting, old.step)
    (fitted,) = accumulate_columns(xp, rows, WHITENED, fitted_values, exact_coef, weighting)
    target, residuals = dual.v - found.residuals, dual.penalties(xp) * old.alpha
    step = _inverse_times(xp, dual, f.factor, weighting.centred(xp, target - fitted) - residuals)
    change, rounding = map_columns(xp, rows, 2, slopes, weighting, step)

    low_share = 2 * grid_share(xp, step)
    rounding = rounding + low_share * _dot_error(xp, step) * f.norm * norm(xp, old.alpha)[..., None]
    terms = xp.inner(xp.abs(exact_coef), f.norm)[..., None]
    low_terms = low_share * (1 + min(rows.k, 2048) / math.sqrt(rows.n)) * terms
    error = eps * (xp.abs(target) + xp.abs(fitted) + xp.abs(residuals) + low_terms)
    size, coef = _error_norm(xp, f, step, found, error), exact_coef + change
    holds = _keeps_promise(xp, dual, model, f, coef, size, rounding)
    return _Iterate(old.alpha + step, step, exact_coef, coef, holds)


def _split_columns(xp: Backend, x: Array, weighting: Weighting) -> tuple[Split, Array]:
    """The columns, split about a point near their mean, and the norms that they were split by."""
    z, shift = weighting.deviations(xp, x)
    offset = xp.matvec(z, weighting.share) * float(weighting.heaviest is not None)
    size = norm(xp, z) + xp.abs(offset) * math.sqrt(x.shape[-1])
    size = xp.where(size > 0, size, epsilon(xp, x) ** 2)
    centre = on_grid(xp, shift + offset, size)
    return weighting.masked(xp, split_about(xp, x, centre[..., None], size[..., None])), size


def _in_double_double(
    xp: Backend, rows: Rows, dual: Dual, model: LinearModel, found: Dependence, squares: Array
) -> tuple[Array, _Iterate]:
    """Method 3, and its factor. `squares` are the sizes of the diagonal of M."""
    weighting, is_out = dual.weighting, found.is_left_out
    units = xp.power_of_two(xp.sqrt(xp.where(in_range(xp, squares), squares, 1.0)))
    target = weighting.centred(xp, dd.two_sum(dual.y, -dual.y_shift[..., None]) - found.residuals)
    factor, alpha, left = solve_in_double_double(xp, rows, dual, is_out, units, target)
    alpha, noise = weighting.balanced(xp, alpha), sum_error(xp, rows, is_exact=True) * squares

    def slopes(xp: Backend, x: Array, weighting: Weighting, units: Array, scaled: Any) -> Array:
        return dd.matvec(xp, exact_deviations(xp, x, weighting, units), scaled).hi

    coef = map_columns(xp, rows, WHITENING_COPIES, slopes, weighting, units, alpha.scaled(units))
    f, _, rounding = _first_slopes(xp, rows, dual, factor, noise, alpha.hi)
    error = epsilon(xp, coef) * xp.abs(dual.penalties(xp) * alpha.hi) + xp.abs(left)
    size = _error_norm(xp, f, alpha.hi, found, error)
    holds = _keeps_promise(xp, dual, model, f, coef, size, 4 * epsilon(xp, coef) * rounding)
    # Beyond its range the factor understates the errors, but then the refinement has not converged.
    allowed = promise(xp, model.result_type(xp, coef)).coef * largest(xp, xp.abs(target.hi))
    is_solved = in_range(xp, squares) & (xp.abs(left) <= allowed[..., None])
    holds = holds & f.is_usable & xp.all(is_solved | is_out, axis=-1)
    return factor, _Iterate(alpha.hi, xp.zeros_like(alpha.hi), coef, coef, holds)


def _assemble(
    xp: Backend, dual: Dual, f: _Factored, found: Dependence, state: _Iterate, status: Array
) -> Solution:
    """The fitted lines in the units of y."""
    weighting, origin, unit = dual.weighting, dual.origin, dual.unit
    coef, v = state.coef * unit[..., None], weighting.centred(xp, dual.v)
    residuals = dual.penalties(xp) * state.alpha + found.residuals
    unexplained = xp.inner(residuals * weighting.share, residuals)
    y_offset = weighting.mean(xp, dual.v) * unit * float(dual.has_intercept)
    y_shift, at_shift = dual.y_shift * unit, y_offset - xp.inner(f.offset, coef)
    is_held = xp.all(xp.isfinite(coef), axis=-1) & in_range(xp, dual.root_weight)

    def per_design(a: Array) -> Array:
        return xp.broadcast_to(a, (*f.is_usable.shape, *a.shape[f.is_usable.ndim :]))

    # Only the number of aliased columns is ever read of a minimum norm, so the last are marked.
    rank = xp.count_nonzero(~found.is_left_out, axis=-1) - int(dual.has_intercept)
    is_beyond = xp.indices(coef.shape[-1], coef) >= rank[..., None]
    design = Design(
        count=per_design(origin.count),
        tally=tree_map(per_design, origin.tally),
        root_weight=per_design(dual.root_weight),
        shift=per_design(f.shift),
        offset=per_design(f.offset),
        spread=per_design(f.spread),
        aliased=is_beyond & (dual.mean_penalty == 0)[..., None],
        factor=None,
        whitened_mean=None,
        is_accurate=None,
        factor_error=None,
        dual_factor=f.factor,
    )
    return Solution(
        design=design,
        coef=coef,
        intercept=y_shift + (at_shift - xp.inner(f.shift, coef)),
        y_shift=xp.broadcast_to(y_shift, status.shape),
        centred_intercept=at_shift,
        unit=xp.broadcast_to(unit, status.shape),
        explained=xp.clip(xp.inner(v * weighting.share, v) - unexplained, min=0.0),
        unexplained=unexplained,
        is_in_range=None,
        status=xp.maximum(status, flag(xp, ~is_held, Status.INACCURATE)),
        dual_coef=state.alpha * unit[..., None],
    )
