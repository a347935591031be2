"""A regression that has fixed effects, by the theorem of Frisch, Waugh and Lovell.

The slopes, the residuals and the robust covariances of y on [X, D] are those of ỹ on X̃, where a
tilde takes out the effects. So the fit is an ordinary one, in one of two ways.

1. X̃ and ỹ in working precision, and one pass over them.
2. If their errors or the solver's could break the promise: both in double-double, and any method.
"""

import math
from typing import Any

from ...._backend import Array, Backend, compiled, nominal, replace, tree_map
from ...arithmetic.guards import norm
from ...arithmetic.rounding import promise
from ...arithmetic.status import Status, flag
from ...data.rows import Rows
from ...data.schedule import a_few_at_a_time, only_if, with_derivatives
from ...inference.estimates import FittedModel
from ...inference.whitening import residual_scale
from ...solve.casting import errors_show
from ...solve.solution import LinearModel, kept_factor
from ..regression import regression
from .within import Panel, Within, panel_of, smooth_within, within

_Found = tuple[FittedModel, Rows]


def with_effects(xp: Backend, rows: Rows, model: LinearModel, ridge: Array | None) -> FittedModel:
    """Fit every model in `rows` beside the effects of its levels."""
    model = replace(model, has_intercept=False, has_other_intercept=True)
    return a_few_at_a_time(xp, _absorb, rows, model, ridge)


def _absorb(xp: Backend, rows: Rows, model: LinearModel, ridge: Array | None) -> FittedModel:
    axis = len(rows.shape) - 1
    if nominal(rows.design_shape[-1]) > 1:  # Each target has its own X̃, so they become a batch.
        apart = tree_map(lambda a: xp.expand_dims(a, axis=axis + 1), (model, ridge))
        fitted = _absorb(xp, rows.with_targets_as_batch(), *apart)
        return tree_map(lambda a: xp.squeeze(a, axis=axis + 1), fitted)
    return with_derivatives(xp, _fit, _smooth, rows, model, ridge)[0]


@compiled
def _panel(xp: Backend, rows: Rows, model: LinearModel) -> Panel:
    return panel_of(xp, rows, model.cov == "cluster")


def _fit(xp: Backend, rows: Rows, model: LinearModel, ridge: Array | None) -> _Found:
    panel = _panel(xp, rows, model)
    rough = compiled(within)(xp, panel, None)

    def exactly() -> _Found:
        return _fit_within(xp, compiled(within)(xp, panel, rough), model, ridge, model.precision)

    if model.precision == "extended":
        return exactly()
    fitted, rows = _fit_within(xp, rough, model, ridge, "fast")
    fitted = _flag_errors(xp, fitted, rough.error)
    if model.precision == "fast":
        return fitted, rows
    return only_if(xp, fitted.solution.status == Status.INACCURATE.value, exactly, (fitted, rows))


def _fit_within(
    xp: Backend, found: Within, model: LinearModel, ridge: Array | None, precision: str
) -> _Found:
    """The ordinary fit. Its solver has no use for the effects, and would copy them."""
    a, k = found.absorbed, found.rows.k
    light = replace(a, x=replace(a.x, values=None), y=replace(a.y, values=None), null=None)
    fitted = regression(xp, found.rows, replace(model, absorbed=light, precision=precision), ridge)

    is_open = ~found.has_converged[..., None, :k]
    is_open = is_open if model.columns is None else is_open & model.columns
    is_open = xp.any(is_open, axis=-1) | ~found.has_converged[..., k:]
    s = fitted.solution
    status = xp.maximum(s.status, flag(xp, is_open, Status.INACCURATE))
    s = replace(s, status=status, intercept=xp.full_like(s.intercept, math.nan))
    rows = replace(found.rows, x_low=None, y_low=None)
    return FittedModel(s, fitted.meat, replace(model, absorbed=a)), rows


@compiled
def _flag_errors(xp: Backend, fitted: FittedModel, error: Array) -> FittedModel:
    """Mark the fits in which the errors of X̃ and ỹ may have broken the promise."""
    s, k = fitted.solution, fitted.solution.coef.shape[-1]
    x_error = xp.where(s.design.aliased, 0.0, error[..., None, :k])
    shows = errors_show(xp, s, x_error, error[..., k:])
    if (meat := fitted.meat) is not None:  # By Cauchy-Schwarz, no total of scores moves further.
        of_residuals = xp.inner(xp.abs(s.coef), x_error) + error[..., k:]
        noise = of_residuals / residual_scale(xp, s) + xp.inner(
            norm(xp, kept_factor(xp, s)), x_error
        )
        least = (noise / promise(xp, error.dtype).stderr)[..., None] ** 2
        is_lost = xp.any((meat.of_terms < least) & ~s.design.aliased, axis=-1)
        shows = shows | (is_lost & (meat.df > 0))
    status = xp.maximum(s.status, flag(xp, shows, Status.INACCURATE))
    return replace(fitted, solution=replace(s, status=status))


def _smooth(xp: Backend, found: _Found, rows: Rows, model: LinearModel, ridge: Any) -> _Found:
    """The fit that was found, with the derivatives of the ordinary fit of smooth X̃ and ỹ."""
    old, old_rows = found
    panel = panel_of(xp, rows, False)
    rows, absorbed = smooth_within(xp, panel, old_rows, old.model.absorbed)  # type: ignore[arg-type]
    every = xp.ones_like(xp.concat([rows.x[..., 0, :], rows.y[..., 0, :]], axis=-1), dtype=xp.bool)
    fitted, _ = _fit_within(xp, Within(rows, absorbed, None, every), model, ridge, model.precision)
    status = xp.maximum(old.solution.status, fitted.solution.status)
    return replace(fitted, solution=replace(fitted.solution, status=status)), rows
