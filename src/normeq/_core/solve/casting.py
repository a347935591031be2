"""What it costs a fit that its input was rounded on the way to floats.

To first order, errors dX and dy move the slopes by (X'X)⁻¹ (dX'r + X'(dy - dX β)).
"""

import math

from ..._backend import Array, Backend, compiled, record, replace, static
from ..arithmetic.guards import norm
from ..arithmetic.rounding import ROUNDING, PerColumn, by_column, epsilon, promise
from ..arithmetic.status import Status, flag
from .solution import LinearModel, Solution, kept_factor


@record
class Cast:
    """What the conversion of a fit's input may have changed."""

    x_limit: PerColumn = static()  # The magnitude up to which the cast of X was exact.
    y_limit: float = static()
    raised_weights: bool = static(default=False)  # Up to the least normal float.
    lowered_weights: bool = static(default=False)  # Down to the largest float.


def merged_cast(a: Cast | None, b: Cast | None) -> Cast | None:
    """The cast of the rows of two chunks."""
    if a is None or b is None:
        return a or b
    return Cast(
        by_column(min, a.x_limit, b.x_limit),
        min(a.y_limit, b.y_limit),
        a.raised_weights or b.raised_weights,
        a.lowered_weights or b.lowered_weights,
    )


@compiled
def flag_lossy_cast(xp: Backend, s: Solution, model: LinearModel, cast: Cast) -> Solution:
    """Mark the fits in which the conversion of the input may have broken the promise."""
    design, info = s.design, xp.finfo(s.coef.dtype)
    root_count = xp.sqrt(xp.astype(design.count, s.coef.dtype))
    # Raised weights do not matter below eps² of the mean weight, which leaves room for outliers.
    least = math.sqrt(info.smallest_normal) / float(info.eps) if cast.raised_weights else 0.0
    most = math.sqrt(info.max) / 2 if cast.lowered_weights else math.inf
    clamping_shows = (design.root_weight < least * root_count) | (design.root_weight > most)
    broken = clamping_shows | _rounding_shows(xp, s, model, cast, root_count)
    return replace(s, status=xp.maximum(s.status, flag(xp, broken, Status.INACCURATE)))


def may_round(xp: Backend, mean: Array, spread: Array, root_n: Array, limit: PerColumn) -> Array:
    """Whether a value may be beyond the limit. None is further than √n spreads from the mean."""
    limits = xp.asarray(limit, dtype=mean.dtype, device=xp.device(mean))
    return xp.abs(mean) + spread * root_n > limits


def _rounding_shows(
    xp: Backend, s: Solution, model: LinearModel, cast: Cast, root_count: Array
) -> Array:
    """Where rounding each value once may have moved the slopes or sigma too far."""
    design, half_eps = s.design, epsilon(xp, s.coef) / 2

    def rounding(mean: Array, spread: Array, root_n: Array, limit: PerColumn) -> Array:
        """The rms error of a column."""
        return xp.where(
            may_round(xp, mean, spread, root_n, limit), half_eps * xp.hypot(mean, spread), 0.0
        )

    x, y = (design.shift, design.spread), (s.y_shift, s.y_spread(xp))
    if (a := model.absorbed) is not None:
        x, y = (a.x.mean, a.x.spread), (a.y.mean, a.y.spread)
    x_error = rounding(*x, root_count[..., None], cast.x_limit)
    return errors_show(xp, s, x_error, rounding(*y, root_count, cast.y_limit))


def errors_show(xp: Backend, s: Solution, x_error: Array, y_error: Array) -> Array:
    """Where errors of these root mean squares may have moved the slopes or sigma too far."""
    design, y_spread, residual_rms = s.design, s.y_spread(xp), s.residual_rms(xp)
    if design.factor is None:  # Nothing then bounds what the rounding does.
        return xp.any(x_error > 0, axis=-1) | (y_error > 0)
    factor = kept_factor(xp, s)
    standard = factor * design.spread[..., None]
    line_error = xp.inner(xp.abs(s.coef), x_error) + y_error
    through_line = norm(xp, standard) * line_error[..., None]
    through_residuals = xp.matvec(xp.abs(standard @ factor.mT), x_error) * residual_rms[..., None]

    allowed = promise(xp, s.coef.dtype)
    terms = xp.concat([xp.abs(s.coef) * design.spread, y_spread[..., None]], axis=-1)
    slack = allowed.coef * xp.max(terms, axis=-1, keepdims=True)
    moves_slope = (through_line + through_residuals > slack) | (design.aliased & (x_error > 0))
    # Sigma moves by no more than the line, and is promised no closer than the rounding of y.
    y_rounding = ROUNDING * epsilon(xp, y_spread) * xp.hypot(s.y_shift, y_spread)
    moves_sigma = line_error > xp.maximum(allowed.stderr * residual_rms, y_rounding)
    return xp.any(moves_slope, axis=-1) | moves_sigma
