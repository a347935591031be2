"""What it costs a fit that its input was rounded on the way to floats."""

from dataclasses import replace

from .._backend import Array, Backend, record, static
from .accuracy import promise
from .solve import Solution, kept_factor
from .status import Status, flag


@record
class Cast:
    """The magnitudes up to which the cast of X and of y was exact."""

    x_limit: float = static()
    y_limit: float = static()


def charge_for_cast(xp: Backend, s: Solution, cast: Cast) -> Solution:
    """Mark the fits in which rounding each value once may have broken the promise."""
    design, half_eps = s.design, float(xp.finfo(s.coef.dtype).eps) / 2
    root_count = xp.sqrt(xp.astype(design.count, s.coef.dtype))

    def rounding(mean: Array, spread: Array, reach: Array, limit: float) -> Array:
        """The rms error of a column in which no value is further than `reach` from the mean."""
        return xp.where(xp.abs(mean) + reach > limit, half_eps * xp.hypot(mean, spread), 0.0)

    y_spread, residual_rms = (
        s.unit * xp.sqrt(a) for a in (s.explained + s.unexplained, s.unexplained)
    )
    x_error = rounding(
        design.shift, design.spread, design.spread * root_count[..., None], cast.x_limit
    )
    y_error = rounding(s.y_shift, y_spread, y_spread * root_count, cast.y_limit)

    # To first order the slopes move by inverse @ (dX' residuals + X' (dy - dX coef)).
    factor = kept_factor(xp, s)
    standard = factor * design.spread[..., None]
    through_line = (xp.inner(xp.abs(s.coef), x_error) + y_error)[..., None]
    through_residuals = xp.matvec(xp.abs(standard @ factor.mT), x_error) * residual_rms[..., None]
    error = xp.sqrt(xp.inner(standard, standard)) * through_line + through_residuals

    terms = xp.concat([xp.abs(s.coef) * design.spread, y_spread[..., None]], axis=-1)
    allowed = promise(xp, s.coef.dtype).coef * xp.max(terms, axis=-1, keepdims=True)
    broken = xp.any((error > allowed) | (design.aliased & (x_error > 0)), axis=-1)
    return replace(s, status=xp.maximum(s.status, flag(xp, broken, Status.INACCURATE)))
