"""A solution with its status, in the caller's units, from the equations and what solved them."""

import math
from dataclasses import replace

from ..._backend import Array, Backend, tree_map
from ..arithmetic.double_double import DoubleDouble, Real, dot, recentred, rounded
from ..arithmetic.status import Status, flag
from ..moments.sums import CentredMoments, Units
from .accuracy import Verdict
from .solution import Design, Elimination, Equations, LinearModel, Solution


def assemble(
    xp: Backend,
    moments: CentredMoments,
    equations: Equations,
    solved: Elimination,
    verdict: Verdict,
    model: LinearModel,
    ridge: Array | None,
    overflow: Array | None,
) -> Solution:
    """The fitted lines. `overflow` is the factor by which each column's penalty was capped."""
    weight, coef, rss = rounded(moments.weight), rounded(solved.coef), rounded(solved.rss)
    n_aliased, data_status = xp.count_nonzero(solved.aliased, axis=-1), moments.status
    interpolates = moments.count + n_aliased <= coef.shape[-1] + model.has_intercept
    if ridge is not None:
        interpolates = interpolates & (ridge == 0)
        is_bad = ~((ridge >= 0) & (ridge < math.inf))
        data_status = xp.maximum(data_status, flag(xp, is_bad, Status.BAD_WEIGHTS))
    accurate = verdict.coef & (verdict.rss | interpolates)
    rss = xp.where(interpolates | (rss < 0), 0.0, rss)
    status = xp.maximum(
        flag(xp, n_aliased > 0, Status.RANK_DEFICIENT), flag(xp, ~accurate, Status.INACCURATE)
    )

    x_shift, x_offset = _near_mean(moments.x_shift, moments.x_offset)
    y_shift, y_offset = _near_mean(moments.y_shift, moments.y_offset)
    centred = y_offset - xp.inner(x_offset, coef)
    intercept = rounded(equations.y_mean - dot(xp, solved.coef, equations.x_mean))
    if not model.has_intercept:
        x_shift, x_offset, y_shift, centred, intercept = map(
            xp.zeros_like, (x_shift, x_offset, y_shift, centred, intercept)
        )

    def per_design(a: Array) -> Array:
        return xp.broadcast_to(a, (*verdict.design.shape, *a.shape[verdict.design.ndim :]))

    root_weight = xp.sqrt(weight)
    design = Design(
        count=per_design(moments.count),
        tally=tree_map(per_design, moments.tally),
        root_weight=per_design(root_weight * moments.root_unit),
        shift=per_design(x_shift),
        offset=per_design(x_offset),
        spread=per_design(xp.sqrt(equations.x_squares / weight[..., None])),
        aliased=solved.aliased,
        factor=solved.factor * root_weight[..., None, None],
        centre=solved.centre * root_weight[..., None],
        is_accurate=verdict.design,
    )
    solution = Solution(
        design=design,
        coef=coef,
        intercept=intercept,
        y_shift=xp.broadcast_to(y_shift, rss.shape),
        centred_intercept=centred,
        unit=xp.ones_like(rss),
        explained=xp.abs(solved.explained) / weight,
        unexplained=rss / weight,
        coef_is_accurate=verdict.coef & (data_status < Status.INACCURATE.value),
        status=xp.maximum(status, data_status),
    )
    if moments.units is None:
        return solution
    solution = _in_units(xp, solution, moments.units)
    return solution if overflow is None else replace(solution, coef=solution.coef / overflow)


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
    in_range = xp.isfinite(coef) & (ratio >= float(xp.finfo(ratio.dtype).smallest_normal))
    lost = ~xp.all(in_range | (s.coef == 0), axis=-1)
    return replace(
        s,
        design=design,
        coef=coef,
        intercept=s.intercept * units.y,
        y_shift=s.y_shift * units.y,
        centred_intercept=s.centred_intercept * units.y,
        unit=s.unit * units.y,
        coef_is_accurate=s.coef_is_accurate & ~lost,
        status=xp.maximum(s.status, flag(xp, lost, Status.INACCURATE)),
    )
