"""From moments to a fitted line. Every kind of fit comes through here."""

import math
from dataclasses import replace

from .._backend import Array, Backend, record, static, tree_map
from .accuracy import judge
from .anchor import Tally
from .equations import ROUNDING, Equations, by_cholesky, by_elimination, normal_equations, penalised
from .moments import Moments, Units
from .status import Status, flag
from .wide import Real, Wide, dot, rounded, two_sum


@record
class Model:
    """What to fit, whatever the rows."""

    has_intercept: bool = static(default=True)
    rank_tol: float = static(default=0.0)
    has_ridge: bool = static(default=False)
    minimum_norm: bool = static(default=False)
    extended: bool = static(default=False)
    cov: str = static(default="classical")  # Or "HC0" to "HC3", "cluster" or "Newey-West".
    lags: int = static(default=0)
    has_periods: bool = static(default=False)  # Whether Newey-West was given each row's time.
    x_rounding: float | tuple[float, ...] = static(default=0.0)
    """The relative error to allow for in the stored values of all columns, or of each. It comes
    from the type that they were stored in, which may be narrower than the fit's."""
    y_rounding: float = static(default=0.0)

    @property
    def has_inference(self) -> bool:
        """A ridge biases the slopes, and the data does not determine those of minimum norm."""
        return not (self.has_ridge or self.minimum_norm)


@record
class Design:
    """What a fit knows of X and the weights. Targets that share these share one of it.

    Without an intercept, the "mean" is 0 and everything is measured from there.
    """

    count: Array
    tally: Tally | None
    root_weight: Array  # The root of the sum of the weights.
    shift: Array  # (..., k)
    offset: Array  # (..., k): the mean is `shift + offset`
    spread: Array  # (..., k): the root mean square about the mean
    aliased: Array  # (..., k)
    factor: Array
    """(..., k, k), upper triangular unless it was pivoted for a minimum norm. The columns of
    `(x - mean) @ factor` are uncorrelated, with a mean square of 1, or, where aliased, zero up to
    rounding."""
    centre: Array  # (..., k): `mean @ factor`, before that could cancel; 0 where aliased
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
    unit: Array  # A power of two that keeps the next two in range.
    explained: Array  # The mean square of y about its mean, less the next; over `unit**2`.
    unexplained: Array  # The mean square of the residuals, over `unit**2`.
    coef_is_accurate: Array
    status: Array
    is_withheld: Array | None = None
    """(..., k + 1): whether the intercept and each slope is reported as NaN all the same."""


def solve(
    xp: Backend, moments: Moments, model: Model, ridge: Array | None, aliased: Array | None = None
) -> Solution:
    """Solve the normal equations in the precision that the moments come in."""
    equations = normal_equations(xp, moments, model.x_rounding, has_intercept=model.has_intercept)
    if ridge is not None:
        penalty, overflow = _penalty(xp, moments, ridge)
        equations = penalised(xp, equations, penalty)
    if isinstance(moments.weight, Wide):
        units = moments.units.x if model.minimum_norm and moments.units else None
        solved = by_elimination(xp, equations, model.rank_tol, units)
    else:
        solved = by_cholesky(xp, equations, aliased)
    weight, coef = rounded(moments.weight), rounded(solved.coef)
    explained, rss, data_status = solved.explained, solved.rss, moments.status
    if ridge is not None:
        paid = dot(xp, solved.coef * penalty, solved.coef)
        explained, rss = explained + rounded(paid), rss - paid
    rss = rounded(rss)
    total_weight = weight if model.has_intercept else None
    verdict = judge(xp, equations, replace(solved, rss=rss), total_weight, model.rank_tol)

    n_aliased = xp.count_nonzero(solved.aliased, axis=-1)
    interpolates = moments.count + n_aliased <= coef.shape[-1] + model.has_intercept
    rss_holds = verdict.rss
    if isinstance(moments.weight, Wide):
        rss_holds = rss_holds | _is_below_rounding(xp, moments, equations, solved.aliased)
    if ridge is not None:
        interpolates = interpolates & (ridge == 0)
        is_bad = ~((ridge >= 0) & (ridge < math.inf))
        data_status = xp.maximum(data_status, flag(xp, is_bad, Status.BAD_WEIGHTS))
    accurate = verdict.coef & (rss_holds | interpolates)
    rss = xp.where(interpolates | (rss < 0), 0.0, rss)
    status = xp.maximum(
        flag(xp, n_aliased > 0, Status.RANK_DEFICIENT), flag(xp, ~accurate, Status.INACCURATE)
    )

    x_shift, x_offset = _near_mean(moments.x_shift, moments.x_offset)
    y_shift, y_offset = _near_mean(moments.y_shift, moments.y_offset)
    level = y_offset - xp.inner(x_offset, coef)
    intercept = rounded(equations.y_mean - dot(xp, solved.coef, equations.x_mean))
    if not model.has_intercept:
        x_shift, x_offset, y_shift, level, intercept = map(
            xp.zeros_like, (x_shift, x_offset, y_shift, level, intercept)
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
        level=level,
        unit=xp.ones_like(rss),
        explained=xp.abs(explained) / weight,
        unexplained=rss / weight,
        coef_is_accurate=verdict.coef & (data_status < Status.INACCURATE.value),
        status=xp.maximum(status, data_status),
    )
    if moments.units is None:
        return solution
    solution = _in_units(xp, solution, moments.units)
    return solution if ridge is None else replace(solution, coef=solution.coef / overflow)


def kept_factor(xp: Backend, s: Solution) -> Array:
    """`Design.factor`, with zeros for the aliased columns."""
    return xp.where(s.design.aliased[..., None, :], 0.0, s.design.factor)


def mean_penalty(xp: Backend, design: Design, ridge: Array) -> Array:
    """The ridge over the total weight: the penalty beside mean squares. 0 if it is not finite."""
    root_weight = xp.astype(design.root_weight, ridge.dtype)
    penalty = xp.where(xp.isfinite(ridge), ridge, 0.0) / root_weight / root_weight
    return xp.astype(penalty, design.root_weight.dtype)


def moved(xp: Backend, s: Solution, change: Array, lift: Array | float = 0.0) -> Solution:
    """The lines with their slopes changed about the mean of x, and lifted there."""
    rise = lift - xp.inner(s.design.offset, change)
    return replace(
        s,
        coef=s.coef + change,
        intercept=s.intercept + (rise - xp.inner(s.design.shift, change)),
        level=s.level + rise,
    )


def _near_mean(shift: Array, offset: Real) -> tuple[Array, Array]:
    """A shift and an offset as floats. Double words allow a shift too far off to predict from."""
    if not isinstance(offset, Wide):
        return shift, offset
    nearer = shift + offset.hi
    return nearer, (offset - two_sum(nearer, -shift)).hi


def _is_below_rounding(xp: Backend, m: Moments, equations: Equations, aliased: Array) -> Array:
    """Whether the sums are so exact that the error of `rss` is below the rounding of y.

    That takes double words throughout, and a shift within four standard deviations of the mean.
    """
    weight, eps = m.weight.hi, float(xp.finfo(m.x_shift.dtype).eps)
    x_is_near = weight[..., None] * m.x_offset.hi**2 <= 16 * equations.x_squares
    y_is_near = weight * m.y_offset.hi**2 <= 16 * equations.yy.hi
    is_wide = m.noise.level <= (2 * ROUNDING * eps) ** 2
    return is_wide & y_is_near & xp.all(x_is_near | aliased, axis=-1)


def _penalty(xp: Backend, moments: Moments, ridge: Array) -> tuple[Array, Array]:
    """Each column's penalty in the units of the moments, and the factor that it was capped by.

    Beyond the cap a column no longer affects the others, and its slope falls as 1 / penalty.
    """
    root = xp.sqrt(ridge) / xp.astype(moments.root_unit, ridge.dtype)  # The ridge may be wider.
    root = xp.astype(root, moments.x_shift.dtype)[..., None] * xp.ones_like(moments.x_shift)
    if moments.units is None:
        return root**2, xp.ones_like(root)
    cap = float(xp.finfo(root.dtype).eps) ** -2.25
    root = root / moments.units.x
    return xp.where(root > cap, cap, root) ** 2, xp.where(root > cap, root / cap, 1.0) ** 2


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
        level=s.level * units.y,
        unit=s.unit * units.y,
        coef_is_accurate=s.coef_is_accurate & ~lost,
        status=xp.maximum(s.status, flag(xp, lost, Status.INACCURATE)),
    )
