"""Fitted lines at new rows, and how well they do there. Rows lie along the last axis.

A line is evaluated about a point of the data, so that no offset cancels:

    ŷ = y_shift + centred_intercept + (x - shift)'β.
"""

import functools
import math
from typing import Any, Generic, NamedTuple

from ..._backend import A, Array, Backend, DType, Shape, T, nominal, replace, tree_map
from ..arithmetic.guards import positive_or_one
from ..arithmetic.status import has_failed
from ..data.passes import Blocking
from ..data.problems import Block, RowSource
from ..data.tiles import map_passes
from ..moments.origin import Origin, find_origin
from ..moments.sums import relative_weights
from ..solve.solution import LinearModel, Solution
from .absorbed import without_effects
from .estimable import is_estimable


class Score(NamedTuple, Generic[A]):
    """Errors of prediction as scikit-learn's metrics define them, one for each fit."""

    mae: A
    """The mean absolute error."""
    mse: A
    """The mean squared error."""
    r2: A
    """One less the squared error over that of the mean of these rows' y."""


def lines_alone(s: Solution, *, may_be_aliased: bool) -> Solution:
    """Only what predictions read. Without aliased columns, that leaves no matrix to carry along."""
    unread = dict.fromkeys(("tally", "root_weight", "whitened_mean", "is_accurate", "factor_error"))
    design = replace(s.design, **unread)
    if not may_be_aliased or design.factor is None:
        design = replace(design, aliased=None, factor=None, offset=None, spread=None)
    unread = dict.fromkeys(("intercept", "unit", "explained", "unexplained", "is_in_range"))
    return replace(s, design=design, ridge=None, loo_mse=None, **unread)


def in_type(xp: Backend, fit: T, fitted: DType, dtype: DType) -> T:
    """A fit whose floats are of the type `fitted`, cast to `dtype`, the type of the new rows."""
    if fitted == dtype:
        return fit
    return tree_map(lambda a: xp.astype(a, dtype) if a.dtype == fitted else a, fit)


def sharing(s: Solution, row_designs: Shape) -> int:
    """How many neighbouring fits have one design, both as they were fitted and in the new rows."""
    count = 1
    shapes = (s.status.shape, s.design.count.shape, row_designs)
    for fits, *designs in zip(*(shape[::-1] for shape in shapes), strict=True):
        if max(map(nominal, designs)) > 1:
            break
        count *= max(nominal(fits), 1)
    return count


def as_fitted(xp: Backend, model: LinearModel, block: Block) -> tuple[Block, Array | None]:
    """New rows without any effects or columns that are off; and what that took from y."""
    taken = None
    if model.absorbed is not None:
        block, taken = without_effects(xp, model.absorbed, block)
    return replace(block, x=model.selected(xp, block.x)), taken


def predict(xp: Backend, s: Solution, x: Array) -> Array:
    """The lines at rows `(..., q, k)`, even where a row is not estimable or a fit failed."""
    lines = _rise(xp, s, x)
    lines += s.y_shift[..., None]
    return lines


def can_predict(xp: Backend, s: Solution, model: LinearModel, x: Array) -> Array:
    """Whether each of the rows `(..., q, k)` is estimable."""
    return is_estimable(xp, s, model, xp.ones((1,), dtype=x.dtype, device=xp.device(x)), x)


def where_known(xp: Backend, s: Solution, model: LinearModel, block: Block, values: Array) -> Array:
    """The values, with NaN for failed fits and for the rows that are absent or not estimable."""
    if xp.may_be_any(failed := has_failed(s.status)):
        values = xp.where(failed[..., None], math.nan, values)
    if block.w is not None:
        values = xp.where(block.w == 0, math.nan, values)
    if s.design.factor is None or not xp.may_be_any(s.design.aliased):
        return values
    return xp.where(can_predict(xp, s, model, block.x), values, math.nan)


def residuals(xp: Backend, s: Solution, x: Array, y: Array) -> Array:
    """y less the lines. The offset of y cancels before anything is rounded."""
    return (y - s.y_shift[..., None]) - _rise(xp, s, x)


def score(xp: Backend, s: Solution, model: LinearModel, rows: RowSource) -> Score:
    """Weighted errors of prediction on these rows; NaN if a row that counts is not estimable."""
    copies, shared = 2 if s.design.factor is None else 6, sharing(s, rows.design_shape)
    return Score(*map_passes(xp, functools.partial(_score, xp), rows, (s, model), copies, shared))


def _score(
    xp: Backend, rows: RowSource, fit: tuple[Solution, LinearModel], blocking: Blocking
) -> tuple[Array, ...]:
    """`score` in two passes: for the mean and the scale of y, and then for the errors."""
    origin = xp.constant(find_origin(xp, rows, blocking._replace(raw=True)))

    def of_y(xp: Backend, block: Block, origin: Origin) -> tuple[Array, ...]:
        v = block.y - origin.y[..., None]
        return _weighted_sums(xp, block, origin, [xp.ones_like(v), v, xp.abs(v)], [])

    def of_errors(xp: Backend, block: Block, origin: Origin, fit: Any, *y_scale: Array) -> Any:
        s, model = fit
        mean, unit = (a[..., None] for a in y_scale)
        s, model = in_type(xp, (s, model), s.coef.dtype, rows.dtype)
        deviations = block.y - origin.y[..., None] - mean  # Before any effects are taken out.
        block, _ = as_fitted(xp, model, block)
        errors = residuals(xp, s, block.x, block.y)
        scaled = [a / unit for a in (errors, deviations)]
        totals = _weighted_sums(xp, block, origin, [xp.abs(errors)], scaled)
        if s.design.factor is None:
            return totals
        is_unknown = ~can_predict(xp, s, model, block.x)
        is_unknown = is_unknown if block.w is None else is_unknown & (block.w != 0)
        return *totals, xp.count_nonzero(is_unknown, axis=-1)

    of_targets = Origin(None, origin.y, origin.root_unit, None, None)
    weight, total, spread = rows.accumulate(xp, blocking, of_y, of_targets)
    weight, varies = positive_or_one(xp, weight), spread > 0
    unit = xp.where(varies, spread / weight, 1.0)
    per_fit = of_targets, fit, total / weight, unit
    absolute, squared, variation, *unknown = rows.accumulate(xp, blocking, of_errors, *per_fit)
    r2 = 1 - squared / xp.where(varies, variation, 1.0)
    r2 = xp.where(varies | xp.isnan(r2), r2, xp.astype(absolute == 0, r2.dtype))
    r2 = xp.where(origin.count > 1, r2, math.nan)
    failed = has_failed(fit[0].status) | has_failed(origin.status)
    failed = failed | (unknown[0] > 0) if unknown else failed
    scores = absolute / weight, squared / weight * unit * unit, r2
    return tuple(xp.where(failed, math.nan, a) for a in scores)


def _weighted_sums(
    xp: Backend, block: Block, origin: Origin, values: list[Array], squared: list[Array]
) -> tuple[Array, ...]:
    """The weighted sums of each of `values`, and of the squares of each of `squared`."""
    w = relative_weights(xp, block, origin.root_unit)
    if w is None:
        terms = [*values, *(a * a for a in squared)]
    else:  # The weight goes in first, as the square of a light outlier may overflow.
        values, squared = ([xp.where(w != 0, a, 0.0) for a in b] for b in (values, squared))
        terms = [*(w * a for a in values), *(w * a * a for a in squared)]
    return tuple(xp.sum(a, axis=-1) for a in terms)


def _rise(xp: Backend, s: Solution, x: Array) -> Array:
    """The lines less `y_shift`. Aliased columns are left out, whatever they hold."""
    z = xp.deviations(x, s.design.shift)
    if s.design.aliased is not None and xp.may_be_any(s.design.aliased):
        z = xp.where(s.design.aliased[..., None, :], 0.0, z)
    rise = xp.matvec(z, s.coef)
    rise += s.centred_intercept[..., None]
    return rise
