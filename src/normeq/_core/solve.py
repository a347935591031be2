"""From moments to a fitted line. Every kind of fit comes through here."""

from dataclasses import replace

from .._backend import Array, Backend, record, static
from .accuracy import judge
from .equations import by_cholesky, by_elimination, normal_equations
from .moments import Moments, Units
from .status import Status, flag
from .wide import Wide, dot, rounded


@record
class Model:
    """What to fit, whatever the rows."""

    has_intercept: bool = static(default=True)
    rank_tol: float = static(default=0.0)


@record
class Design:
    """What a fit knows of X and the weights. Targets that share these share one of it.

    Without an intercept, the "mean" is 0 and everything is measured from there.
    """

    count: Array
    root_weight: Array  # The root of the sum of the weights.
    shift: Array  # (..., k)
    offset: Array  # (..., k): the mean is `shift + offset`
    spread: Array  # (..., k): the root mean square about the mean
    aliased: Array  # (..., k)
    factor: Array
    """(..., k, k), upper triangular. The columns of `(x - mean) @ factor` are uncorrelated, with
    a mean square of 1, or, where aliased, zero up to rounding."""
    is_accurate: Array


@record
class Solution:
    """Fitted lines `y = y_shift + level + (x - design.shift) @ coef`.

    Aliased slopes are 0. The numbers of a failed fit mean nothing.
    """

    design: Design
    coef: Array  # (..., k)
    intercept: Array
    y_shift: Array
    level: Array
    fitted_rms: Array  # About the mean.
    residual_rms: Array
    coef_is_accurate: Array
    status: Array


def solve(xp: Backend, moments: Moments, model: Model) -> Solution:
    """Solve the normal equations in the precision that the moments come in."""
    equations = normal_equations(xp, moments, has_intercept=model.has_intercept)
    if isinstance(moments.weight, Wide):
        solved = by_elimination(xp, equations, model.rank_tol)
    else:
        solved = by_cholesky(xp, equations)
    weight, coef = rounded(moments.weight), rounded(solved.coef)
    verdict = judge(xp, equations, solved, weight if model.has_intercept else None, model.rank_tol)

    n_aliased = xp.count_nonzero(solved.aliased, axis=-1)
    interpolates = moments.count + n_aliased <= coef.shape[-1] + model.has_intercept
    rss = xp.where(interpolates | (solved.rss < 0), 0.0, solved.rss)
    accurate = verdict.coef & (verdict.rss | interpolates)
    status = xp.maximum(
        flag(xp, n_aliased > 0, Status.RANK_DEFICIENT), flag(xp, ~accurate, Status.INACCURATE)
    )

    x_shift, x_offset = moments.x_shift, rounded(moments.x_offset)
    y_shift, level = moments.y_shift, rounded(moments.y_offset) - xp.inner(x_offset, coef)
    intercept = rounded(equations.y_mean - dot(xp, solved.coef, equations.x_mean))
    if not model.has_intercept:
        x_shift, x_offset, y_shift, level, intercept = map(
            xp.zeros_like, (x_shift, x_offset, y_shift, level, intercept)
        )
    root_weight = xp.sqrt(weight)
    design = Design(
        count=xp.broadcast_to(moments.count, verdict.design.shape),
        root_weight=xp.broadcast_to(root_weight * moments.root_unit, verdict.design.shape),
        shift=x_shift,
        offset=x_offset,
        spread=xp.sqrt(xp.abs(xp.diagonal(rounded(equations.xx))) / weight[..., None]),
        aliased=solved.aliased,
        factor=solved.factor * root_weight[..., None, None],
        is_accurate=verdict.design,
    )
    solution = Solution(
        design=design,
        coef=coef,
        intercept=intercept,
        y_shift=xp.broadcast_to(y_shift, level.shape),
        level=level,
        fitted_rms=xp.sqrt(xp.abs(solved.explained) / weight),
        residual_rms=xp.sqrt(rss / weight),
        coef_is_accurate=verdict.coef,
        status=xp.maximum(status, moments.status),
    )
    return solution if moments.units is None else _in_units(xp, solution, moments.units)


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
    return Solution(
        design=design,
        coef=coef,
        intercept=s.intercept * units.y,
        y_shift=s.y_shift * units.y,
        level=s.level * units.y,
        fitted_rms=s.fitted_rms * units.y,
        residual_rms=s.residual_rms * units.y,
        coef_is_accurate=s.coef_is_accurate & ~lost,
        status=xp.maximum(s.status, flag(xp, lost, Status.INACCURATE)),
    )
