"""Derivatives of a dual solution, to any order.

As in the primal, the fit is posed again where it is trivial. With the α and the factor T that were
found, and M and v as functions of the data,

    α(X, y) = α + T (T'MT)⁻¹ T'(v - Mα),        β(X, y) = Z'α(X, y).

In value T'MT is the identity and v - Mα is 0.
"""

from ...._backend import Array, Backend, replace
from ...arithmetic.guards import positive_or_one, root
from ...data.rows import Rows
from ..derivative import mask_failed_fits
from ..solution import LinearModel, Solution
from .dependent_rows import inconsistent_part
from .equations import dual_of


def smooth_dual(
    xp: Backend, solution: Solution, rows: Rows, model: LinearModel, ridge: Array | None
) -> Solution:
    """The solution, as a function of the rows and the ridge near their values."""
    s, dual = mask_failed_fits(xp, solution), dual_of(xp, rows, model, ridge)
    design, share = s.design, dual.weighting.share
    factor: Array = design.dual_factor
    x = xp.astype(rows.x.mT[..., None, :, :], rows.dtype)
    z = dual.weighting.masked(xp, xp.where(xp.isfinite(x), x, 0.0) - design.shift[..., None])
    offset = xp.with_value(xp.matvec(z, share) * float(model.has_intercept), design.offset)
    z = dual.weighting.masked(xp, z - offset[..., None])  # (..., k, n)
    spread = xp.with_value(root(xp, xp.matvec(z * z, share)), design.spread)
    penalties, is_kept = dual.penalties(xp), xp.diagonal(factor) != 0
    # M has the term c 11', with the c of `dual_matrix`.
    lift = xp.constant(xp.inner(design.spread, design.spread) + xp.inner(offset, offset))
    lift = positive_or_one(xp, lift)[..., None] * float(model.has_intercept)

    def times(a: Array) -> Array:
        return (
            xp.matvec(z.mT, xp.matvec(z, a)) + penalties * a + lift * xp.sum(a, axis=-1)[..., None]
        )

    def whitened_times(effects: Array) -> Array:
        return xp.where(is_kept, xp.matvec(factor.mT, times(xp.matvec(factor, effects))), effects)

    whitened, total = z @ factor, xp.sum(factor, axis=-2)
    gram = xp.gram(whitened) + factor.mT @ (penalties[..., None] * factor)
    gram = gram + (lift * total)[..., None] * total[..., None, :]
    gram = xp.with_value(gram, xp.identity(gram))

    unit = dual.unit[..., None]
    v, unfitted = dual.weighting.centred(xp, dual.v) * unit, 0.0
    if model.minimum_norm:  # The relations among the rows move with the data.
        cross = whitened.mT @ z + (lift * total)[..., None]
        slopes = factor @ xp.solve_identity(gram[..., None, :, :], cross.mT).mT
        is_dependent = ~is_kept & ~dual.is_absent(xp)
        unfitted = inconsistent_part(xp, dual, xp.identity(gram) - slopes, is_dependent)[0] * unit

    alpha = s.dual_coef
    coef = xp.with_value(xp.matvec(z, alpha), s.coef)
    left = v - unfitted - xp.matvec(z.mT, coef) - penalties * alpha
    effects = xp.with_value(xp.matvec(factor.mT, left), 0.0)
    step = xp.matvec(factor, xp.solve_identity(gram, effects, whitened_times))
    coef = coef + xp.matvec(z, step)

    residuals, v = (a / s.unit[..., None] for a in (penalties * (alpha + step) + unfitted, v))
    unexplained = xp.inner(residuals * share, residuals)
    y_offset = xp.inner(dual.v, share) * dual.unit * float(model.has_intercept)
    at_shift = y_offset - xp.inner(offset, coef)
    root_weight = xp.with_value(dual.root_weight, design.root_weight)
    return replace(
        s,
        design=replace(design, offset=offset, spread=spread, root_weight=root_weight),
        coef=coef,
        intercept=xp.with_value(at_shift - xp.inner(design.shift, coef), s.intercept),
        centred_intercept=xp.with_value(at_shift, s.centred_intercept),
        explained=xp.with_value(xp.inner(v * share, v) - unexplained, s.explained),
        unexplained=xp.with_value(unexplained, s.unexplained),
    )
