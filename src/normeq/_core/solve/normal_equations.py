"""Solving the normal equations. Every kind of fit comes through here.

With the moments xx, xy and yy about the means, the slopes and the intercept are given by

    (xx + λI) β = xy,        β₀ = ȳ - x̄'β.

Cholesky's method finds an upper triangular T with T' xx T = I. Then the effects are e = T' xy, the
slopes are β = T e, and the residual sum of squares is yy - e'e.
"""

import functools
import math

from ..._backend import Array, Backend, replace, tree_map
from ..arithmetic.double_double import DoubleDouble, Real, dot, recentred, rounded
from ..arithmetic.rounding import along_columns, epsilon, stored_rounding
from ..arithmetic.status import Status, flag
from ..moments.sums import CentredMoments, Sums, Units, centred, of_columns
from .accuracy import check_accuracy
from .elimination import by_elimination
from .solution import Absorbed, Design, Equations, LinearModel, Solution, Solved


def solve_sums(xp: Backend, sums: Sums, model: LinearModel, ridge: Array | None) -> Solution:
    """Centre the sums of a pass, and solve."""
    return solve_moments(xp, centred(xp, sums), model, ridge)


def solve_moments(
    xp: Backend, moments: CentredMoments, model: LinearModel, ridge: Array | None
) -> Solution:
    """Solve in the precision that the moments come in, and estimate the error."""
    equations, penalty, excess = posed(xp, moments, model, ridge)
    if isinstance(moments.weight, DoubleDouble):
        solved = by_elimination(xp, equations, model)
    else:
        solved = by_cholesky(xp, equations, model)
    if ridge is not None:  # What was minimised includes the penalty, and `rss` does not.
        cost = dot(xp, solved.coef * penalty, solved.coef)
        solved = replace(solved, explained=solved.explained + rounded(cost), rss=solved.rss - cost)
    s = assemble(xp, equations, solved, model, ridge)
    s = s if moments.units is None else _in_units(xp, s, moments.units)
    return s if excess is None else _uncapped(xp, s, excess)


def posed(
    xp: Backend, moments: CentredMoments, model: LinearModel, ridge: Array | None
) -> tuple[Equations, Array | None, Array | None]:
    """The normal equations with any ridge, and what `_penalty` makes of that."""
    equations = normal_equations(xp, moments, model)
    if ridge is None:
        return equations, None, None
    penalty, excess = _penalty(xp, moments, ridge)
    penalty = penalty if model.columns is None else xp.where(model.columns, penalty, 0.0)
    if not model.has_positive_ridge:
        is_bad = flag(xp, ~((ridge >= 0) & (ridge < math.inf)), Status.BAD_WEIGHTS)
        status = xp.maximum(equations.moments.status, is_bad)
        equations = replace(equations, moments=replace(equations.moments, status=status))
    return _penalised(xp, equations, penalty), penalty, excess


def normal_equations(xp: Backend, m: CentredMoments, model: LinearModel) -> Equations:
    """The normal equations that the moments pose, before any ridge."""
    m = m if model.columns is None else of_columns(xp, m, model.columns)
    if model.min_obs:
        too_few = flag(xp, m.count < model.min_obs, Status.TOO_FEW_ROWS)
        m = replace(m, status=xp.maximum(m.status, too_few))
    x_mean, y_mean = m.x_offset + m.x_shift, m.y_offset + m.y_shift
    xx, xy, yy, noise = m.xx, m.xy, m.yy, m.noise
    weight = rounded(m.weight)
    x_squares = xp.abs(xp.diagonal(rounded(xx)))
    stored = x_squares + weight[..., None] * rounded(x_mean) ** 2
    if not model.has_intercept:  # The sums are about 0, then.
        x_sum = x_mean * m.weight[..., None]
        xx = xx + x_sum[..., None] * x_mean[..., None, :]
        xy = xy + x_sum * y_mean[..., None]
        yy = yy + y_mean * y_mean * m.weight
        error = _addition_error(xp, yy)
        noise = replace(noise, x=noise.x + error * stored, y=noise.y + error * rounded(yy))
        x_squares = xp.abs(xp.diagonal(rounded(xx)))
    stored = stored if model.absorbed is None else _before_absorbing(xp, m, model.absorbed, stored)
    rounding = stored * stored_rounding(xp, model.x_rounding, stored) ** 2
    tolerated = stored * along_columns(xp, model.rank_tol, stored) ** 2 if model.rank_tol else None
    return Equations(xx, xy, yy, x_mean, y_mean, x_squares, stored, rounding, tolerated, noise, m)


def _before_absorbing(xp: Backend, m: CentredMoments, a: Absorbed, within: Array) -> Array:
    """Each column's sum of squares with its effects, as far as that could decide its rank."""
    size = xp.astype(xp.hypot(a.x.mean, a.x.spread), within.dtype)
    size = size if m.units is None else size / m.units.x
    stored = xp.minimum(
        rounded(m.weight)[..., None] * size * size, within / epsilon(xp, within) ** 2
    )
    return xp.where(stored > within, stored, within)


def by_cholesky(xp: Backend, equations: Equations, model: LinearModel) -> Solved:
    """Solve in working precision, supposing that no column is aliased unless it is off."""
    if model.columns is not None:
        off = null_vectors_of_off(xp, model.columns, equations.xx)
        factor = xp.kernels.inverse_cholesky(equations.xx + off)
        return with_factor(
            xp, equations, factor, xp.broadcast_to(~model.columns, factor.shape[:-1])
        )
    factor = xp.kernels.inverse_cholesky(equations.xx)
    aliased = xp.zeros_like(xp.diagonal(factor), dtype=xp.bool)
    return with_factor(xp, equations, factor, aliased)


def null_vectors_of_off(xp: Backend, columns: Array, like: Array) -> Array:
    """A matrix with 1 on the diagonal for each column that is off, as its null vector."""
    off = xp.astype(~columns, like.dtype)
    return off[..., None] * off[..., None, :] * xp.identity(like)


def masked_factor(xp: Backend, gram: Array, is_left_out: Array) -> Array:
    """The factor of the Gram matrix without some rows and columns, and zeros in their place."""
    is_out = is_left_out[..., None] | is_left_out[..., None, :]
    factor = xp.kernels.inverse_cholesky(xp.where(is_out, xp.identity(gram), gram))
    return xp.where(is_out, 0.0, factor)


def with_factor(xp: Backend, equations: Equations, factor: Array, aliased: Array) -> Solved:
    """Solve, given the factor T. The columns that are aliased must have no part in the result."""
    effects = xp.matvec(factor.mT, equations.xy)
    explained = xp.inner(effects, effects)
    coef = xp.matvec(factor, effects)
    centre = xp.matvec(factor.mT, equations.x_mean)
    return Solved(factor, centre, aliased, coef, explained, equations.yy - explained)


def _penalty(xp: Backend, moments: CentredMoments, ridge: Array) -> tuple[Array, Array | None]:
    """Each column's penalty in the units of the moments, and the excess of its root over a cap.

    Beyond the cap a column no longer affects the others, and its slope falls as 1 / penalty.
    """
    root = xp.sqrt(ridge) / xp.astype(moments.root_unit, ridge.dtype)  # It may be float64.
    root = xp.astype(root, moments.x_shift.dtype)[..., None] * xp.ones_like(moments.x_shift)
    if moments.units is None:
        return root**2, None
    cap = epsilon(xp, root) ** -2.25
    root = root / moments.units.x
    return xp.where(root > cap, cap, root) ** 2, xp.where(root > cap, root / cap, 1.0)


def _uncapped(xp: Backend, s: Solution, excess: Array) -> Solution:
    """The solution with each column's whole penalty, from that with the capped one."""
    factor = s.design.factor / excess[..., None, :]
    is_diagonal = xp.identity(factor) > 0
    factor = xp.where(is_diagonal, factor, factor / excess[..., None] / excess[..., None])
    design = replace(s.design, factor=factor, whitened_mean=s.design.whitened_mean / excess)
    return replace(s, design=design, coef=s.coef / excess / excess)


def _penalised(xp: Backend, equations: Equations, penalty: Array) -> Equations:
    """The equations with `sum(penalty * coef**2)` added to the sum of squares."""
    noise, error = equations.noise, _addition_error(xp, equations.yy)
    # A column that has a penalty is never aliased.
    unless_penalised = functools.partial(xp.where, penalty > 0, 0.0)
    return replace(
        equations,
        xx=equations.xx + xp.identity(penalty) * penalty[..., None],
        rounding_squares=unless_penalised(equations.rounding_squares),
        tolerated=tree_map(unless_penalised, equations.tolerated),
        noise=replace(noise, x=noise.x + error * penalty),
    )


def _addition_error(xp: Backend, like: Real) -> float:
    return 4 * epsilon(xp, rounded(like)) ** (2 if isinstance(like, DoubleDouble) else 1)


def assemble(
    xp: Backend, equations: Equations, solved: Solved, model: LinearModel, ridge: Array | None
) -> Solution:
    """The fitted lines with their status, in the moments' units. It may overwrite the factor."""
    checked = check_accuracy(xp, equations, solved, model)
    design_holds = checked.design_holds
    moments = equations.moments
    weight, coef, rss = rounded(moments.weight), rounded(solved.coef), rounded(solved.rss)
    n_aliased = xp.count_nonzero(model.dependent(solved.aliased), axis=-1)
    data_status = moments.status
    is_exact = interpolates(xp, moments.count, solved.aliased, model, ridge)
    # Widened data cannot overflow, and in a fast fit no later method will tell that from infinity.
    if model.is_widened or model.precision == "fast":
        means = xp.sum(rounded(equations.x_mean), axis=-1) + rounded(equations.y_mean)
        data_status = xp.maximum(data_status, flag(xp, ~xp.isfinite(means), Status.NONFINITE))
    accurate = checked.coef_holds & (checked.rss_holds | is_exact)
    is_exact = is_exact | (rss < 0)
    explained = xp.where(is_exact, rounded(equations.yy), solved.explained)
    rss = xp.where(is_exact, 0.0, rss)
    status = xp.maximum(
        flag(xp, n_aliased > 0, Status.RANK_DEFICIENT), flag(xp, ~accurate, Status.INACCURATE)
    )

    x_shift, x_offset = _near_mean(moments.x_shift, moments.x_offset)
    y_shift, y_offset = _near_mean(moments.y_shift, moments.y_offset)
    at_shift = y_offset - xp.inner(x_offset, coef)
    intercept = rounded(equations.y_mean - dot(xp, solved.coef, equations.x_mean))
    if not model.has_intercept:
        about_mean = x_shift, x_offset, y_shift, at_shift, intercept
        x_shift, x_offset, y_shift, at_shift, intercept = map(xp.zeros_like, about_mean)

    def per_design(a: Array) -> Array:
        return xp.broadcast_to(a, (*design_holds.shape, *a.shape[design_holds.ndim :]))

    root_weight, factor = xp.sqrt(weight), solved.factor
    factor *= root_weight[..., None, None]
    design = Design(
        count=per_design(moments.count),
        tally=tree_map(per_design, moments.tally),
        root_weight=per_design(root_weight * moments.root_unit),
        shift=per_design(x_shift),
        offset=per_design(x_offset),
        spread=per_design(xp.sqrt(equations.x_squares / weight[..., None])),
        aliased=solved.aliased,
        factor=factor,
        whitened_mean=solved.whitened_mean * root_weight[..., None],
        is_accurate=design_holds,
        factor_error=per_design(checked.factor_error),
    )
    return Solution(
        design=design,
        coef=coef,
        intercept=intercept,
        y_shift=xp.broadcast_to(y_shift, rss.shape),
        centred_intercept=at_shift,
        unit=xp.ones_like(rss),
        explained=xp.abs(explained) / weight,
        unexplained=rss / weight,
        is_in_range=xp.broadcast_to(checked.y_in_range & (data_status == 0), rss.shape),
        status=xp.maximum(status, data_status),
    )


def interpolates(
    xp: Backend, count: Array, aliased: Array, model: LinearModel, ridge: Array | None
) -> Array:
    """Whether a fit has a term for each of its rows and no penalty, so that its `rss` is 0."""
    # The rank of three sets of effects is only a bound.
    if model.has_positive_ridge or (model.absorbed is not None and model.absorbed.counts[2:]):
        return count < 0
    terms = model.other_terms + aliased.shape[-1] - xp.count_nonzero(aliased, axis=-1)
    return count <= terms if ridge is None else (count <= terms) & (ridge == 0)


def _near_mean(shift: Array, offset: Real) -> tuple[Array, Array]:
    """A shift and an offset as floats. Double-double allows a shift too far off to predict from."""
    if isinstance(offset, DoubleDouble):
        shift, offset = recentred(shift, offset)
    return shift, rounded(offset)


def _in_units(xp: Backend, s: Solution, units: Units) -> Solution:
    """The solution for the data as it was before it was divided by `units`."""
    design = replace(
        s.design,
        shift=s.design.shift * units.x,
        offset=s.design.offset * units.x,
        spread=s.design.spread * units.x,
        factor=s.design.factor / units.x[..., None],
    )
    ratio = units.y[..., None] / units.x
    coef = xp.where(s.coef == 0, 0.0, s.coef * ratio)
    is_normal = xp.isfinite(coef) & (ratio >= float(xp.finfo(ratio.dtype).smallest_normal))
    is_out_of_range = ~xp.all(is_normal | (s.coef == 0), axis=-1)
    return replace(
        s,
        design=design,
        coef=coef,
        intercept=s.intercept * units.y,
        y_shift=s.y_shift * units.y,
        centred_intercept=s.centred_intercept * units.y,
        unit=s.unit * units.y,
        status=xp.maximum(s.status, flag(xp, is_out_of_range, Status.INACCURATE)),
    )
