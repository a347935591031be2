"""Solving the normal equations. Every kind of fit comes through here.

With the moments xx, xy and yy about the means, the slopes and the intercept are given by

    (xx + λI) β = xy,        β₀ = ȳ - x̄'β.

Cholesky's method finds an upper triangular T with T' xx T = I. Then the effects are e = T' xy, the
slopes are β = T e, and the residual sum of squares is yy - e'e.
"""

from dataclasses import replace

from ..._backend import Array, Backend
from ..arithmetic.double_double import DoubleDouble, dot, rounded
from ..arithmetic.rounding import epsilon, stored_rounding
from ..moments.sums import CentredMoments, Sums, centred
from .accuracy import check_accuracy
from .assembly import assemble
from .elimination import by_elimination
from .solution import Elimination, Equations, LinearModel, Solution


def solve_sums(xp: Backend, sums: Sums, model: LinearModel, ridge: Array | None) -> Solution:
    """Centre the sums of a pass, and solve."""
    return solve_moments(xp, centred(xp, sums), model, ridge)


def solve_moments(
    xp: Backend,
    moments: CentredMoments,
    model: LinearModel,
    ridge: Array | None,
    aliased: Array | None = None,
) -> Solution:
    """Solve in the precision that the moments come in, and estimate the error."""
    equations, overflow = normal_equations(xp, moments, model), None
    if ridge is not None:
        penalty, overflow = _penalty(xp, moments, ridge)
        equations = _penalised(xp, equations, penalty)
    if isinstance(moments.weight, DoubleDouble):
        units = moments.units.x if model.minimum_norm and moments.units else None
        solved = by_elimination(xp, equations, model.rank_tol, units)
    else:
        solved = by_cholesky(xp, equations, aliased)
    if ridge is not None:  # What was minimised includes the penalty, and `rss` does not.
        paid = dot(xp, solved.coef * penalty, solved.coef)
        solved = replace(solved, explained=solved.explained + rounded(paid), rss=solved.rss - paid)
    verdict = check_accuracy(xp, moments, equations, solved, model)
    return assemble(xp, moments, equations, solved, verdict, model, ridge, overflow)


def normal_equations(xp: Backend, m: CentredMoments, model: LinearModel) -> Equations:
    """The equations that the moments pose."""
    x_mean, y_mean = m.x_offset + m.x_shift, m.y_offset + m.y_shift
    xx, xy, yy, noise = m.xx, m.xy, m.yy, m.noise
    weight = rounded(m.weight)
    stored = xp.abs(xp.diagonal(rounded(xx))) + weight[..., None] * rounded(x_mean) ** 2
    if not model.has_intercept:  # The sums are about 0, then.
        x_sum = x_mean * m.weight[..., None]
        xx = xx + x_sum[..., None] * x_mean[..., None, :]
        xy = xy + x_sum * y_mean[..., None]
        yy = yy + y_mean * y_mean * m.weight
        eps = epsilon(xp, weight)
        error = 4 * (eps**2 if isinstance(yy, DoubleDouble) else eps)
        noise = replace(noise, x=noise.x + error * stored, y=noise.y + error * rounded(yy))
    x_squares = xp.abs(xp.diagonal(rounded(xx)))
    rounding = stored * stored_rounding(xp, model.x_rounding, stored) ** 2
    return Equations(xx, xy, yy, x_mean, y_mean, x_squares, stored, rounding, noise)


def by_cholesky(xp: Backend, equations: Equations, aliased: Array | None) -> Elimination:
    """Solve in working precision, supposing that these columns are aliased, or none."""
    if aliased is None:
        factor = xp.kernels.inverse_cholesky(equations.xx)
        aliased = xp.zeros(factor.shape[:-1], dtype=xp.bool, device=xp.device(factor))
    else:
        is_out = aliased[..., None] | aliased[..., None, :]
        kept = xp.where(is_out, xp.identity(equations.xx), equations.xx)
        factor = xp.where(is_out, 0.0, xp.kernels.inverse_cholesky(kept))
    effects = xp.matvec(factor.mT, equations.xy)
    explained = xp.inner(effects, effects)
    coef = xp.matvec(factor, effects)
    centre = xp.matvec(factor.mT, equations.x_mean)
    return Elimination(factor, centre, aliased, coef, explained, equations.yy - explained)


def _penalty(xp: Backend, moments: CentredMoments, ridge: Array) -> tuple[Array, Array]:
    """Each column's penalty in the units of the moments, and the factor that it was capped by.

    Beyond the cap a column no longer affects the others, and its slope falls as 1 / penalty.
    """
    root = xp.sqrt(ridge) / xp.astype(moments.root_unit, ridge.dtype)  # The ridge may be wider.
    root = xp.astype(root, moments.x_shift.dtype)[..., None] * xp.ones_like(moments.x_shift)
    if moments.units is None:
        return root**2, xp.ones_like(root)
    cap = epsilon(xp, root) ** -2.25
    root = root / moments.units.x
    return xp.where(root > cap, cap, root) ** 2, xp.where(root > cap, root / cap, 1.0) ** 2


def _penalised(xp: Backend, equations: Equations, penalty: Array) -> Equations:
    """The equations with `sum(penalty * coef**2)` added to the sum of squares."""
    eps, noise = epsilon(xp, penalty), equations.noise
    error = eps**2 if isinstance(equations.yy, DoubleDouble) else eps
    return replace(
        equations,
        xx=equations.xx + xp.identity(penalty) * penalty[..., None],
        stored=xp.where(penalty > 0, 0.0, equations.stored),  # No penalised column is aliased.
        rounding=xp.where(penalty > 0, 0.0, equations.rounding),
        noise=replace(noise, x=noise.x + 4 * error * penalty),
    )
