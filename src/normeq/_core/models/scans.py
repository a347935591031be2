"""A scan: the slope of each of many columns g, in the model that has it beside shared controls.

The controls are eliminated once. With U their whitened columns and r the residuals of y on them,

    h = U'g,        left = g'g - h'h,        β = g'r / left,        rss = r'r - β g'r.

So one product of [U, r] with the columns serves them all. Where that cancels, as for a column that
the controls explain, or where a column has gaps, its full model is fitted as any other is. So are
all of them for a robust covariance.
"""

import math
from typing import Any, NamedTuple

from ..._backend import Array, Backend, Shape, compiled, record, replace, tree_map
from ..arithmetic.guards import norm
from ..arithmetic.rounding import PerColumn, along_columns, epsilon, in_range, per_column, promise
from ..arithmetic.status import Status, has_failed
from ..data.passes import SCAN
from ..data.problems import Block
from ..data.rows import Rows
from ..data.scans import Scan
from ..data.schedule import recompute_flagged, with_derivatives
from ..inference.estimates import FittedModel
from ..inference.meat import Meat, line_size
from ..inference.whitening import (
    amplification,
    is_term,
    residual_scale,
    root_shares,
    squared_scale,
    whitened,
)
from ..moments.sums import centred, product_sums
from ..solve.casting import Cast, flag_lossy_cast, may_round
from ..solve.normal_equations import masked_factor, normal_equations
from ..solve.solution import Design, LinearModel, Solution, kept_factor
from ..solve.solver import solve_rows
from .least_squares import least_squares

_Fits = tuple[Solution, Meat | None]


def scan(xp: Backend, data: Scan, model: LinearModel, cast: Cast | None) -> FittedModel:
    """The fit of each column. `model` and `cast` are those of the controls and one column."""
    s, meat = with_derivatives(xp, _fit, _smooth, data, model, cast)
    intercepts = {"has_intercept": False, "has_other_intercept": model.has_intercept}
    return FittedModel(s, meat, replace(model, x_rounding=_last(model.x_rounding), **intercepts))  # type: ignore[arg-type]


def _fit(xp: Backend, data: Scan, model: LinearModel, cast: Cast | None) -> _Fits:
    if model.cov != "classical" or model.precision == "extended" or 0 in data.shape:
        return compiled(_full_models_in_tiles)(xp, data, model, cast)
    s, is_in_doubt = compiled(_by_elimination)(xp, data, model, cast)
    return (
        _refit(xp, data, s, is_in_doubt, model, cast) if xp.may_be_any(is_in_doubt) else s
    ), None


def _smooth(xp: Backend, found: _Fits, data: Scan, model: LinearModel, cast: Cast | None) -> _Fits:
    return _full_models(xp, data, model, cast)


def _full_models(xp: Backend, data: Scan, model: LinearModel, cast: Cast | None) -> _Fits:
    """Fit each column with the controls, and keep what bears on its own slope."""
    fitted = least_squares(xp, data.full_models(xp), model)
    s, meat = fitted.solution, fitted.meat
    s = s if cast is None else flag_lossy_cast(xp, s, model, cast)
    design = s.design
    own = (design.shift + design.offset, design.spread, design.aliased, xp.diagonal(design.factor))
    others = xp.count_nonzero(~design.aliased[..., :-1], axis=-1) + int(model.has_intercept)
    if meat is not None:  # The last whitened term is the slope's alone.
        variance = meat.of_terms[..., -1:, None]
        meat = replace(meat, rotation=xp.ones_like(variance), matrix=variance)
        meat = replace(meat, of_terms=variance[..., 0])
    column = _Column._make([*(a[..., -1] for a in own), others])
    return _one_term(xp, data, s, column, s.coef[..., -1], s.y_shift + s.y_offset(xp)), meat


def _full_models_in_tiles(xp: Backend, data: Scan, *args: Any) -> _Fits:
    entries = data.n * (data.k + data.shape[-1])
    return data.in_tiles(xp, lambda xp, some: _full_models(xp, some, *args), entries)


@compiled
def _refit(xp: Backend, data: Scan, s: Solution, flags: Array, *args: Any) -> Solution:
    def of_lot(xp: Backend, lot: Scan, old: Solution, *args: Any) -> Solution:
        return _full_models(xp, lot, *args)[0]

    return recompute_flagged(xp, data, flags, of_lot, s, *args)


class _Column(NamedTuple):
    """What a fit knows of its own column, as in `Design`."""

    mean: Array
    spread: Array
    aliased: Array
    factor: Array
    other_terms: Array


def _one_term(
    xp: Backend, data: Scan, s: Solution, column: _Column, slope: Array, y_mean: Array
) -> Solution:
    """A solution with one slope, which has the rows, the sums of squares and the status of `s`."""
    old, zero = s.design, xp.zeros_like(column.mean[..., None])
    design = Design(
        count=old.count,
        tally=old.tally,
        root_weight=old.root_weight,
        shift=column.mean[..., None],
        offset=zero,
        spread=column.spread[..., None],
        aliased=column.aliased[..., None],
        factor=column.factor[..., None, None],
        whitened_mean=zero,
        is_accurate=None,
        factor_error=None,
        other_terms=column.other_terms,
    )
    lines = Solution(
        design=None,  # type: ignore[arg-type]
        coef=slope[..., None],
        intercept=xp.full_like(slope, math.nan),
        y_shift=y_mean,
        centred_intercept=xp.zeros_like(slope),
        unit=s.unit,
        explained=s.explained,
        unexplained=s.unexplained,
        is_in_range=None,
        status=s.status,
    )

    def for_each(shape: Shape, tree: Any) -> Any:
        """Arrays of their own, as lots of them may be replaced."""
        return tree_map(
            lambda a: xp.astype(xp.broadcast_to(a, (*shape, *a.shape[2:])), a.dtype), tree
        )

    return replace(for_each(data.shape, lines), design=for_each(data.design_shape, design))


@record
class _Controls:
    """The fit of y on the controls, with what each column's elimination needs of it."""

    solution: Solution
    rows: Array  # (designs, n, p + targets + 1): U, r and the root of the share, times that root
    present: Array | None  # (designs, n, 1)
    heaviest: Array  # (designs,): the row that each column is measured from
    factor: Array  # (1, designs, p, p): that of U'U, which is near the identity
    effects: Array  # (1, targets, p): what is left of r in U
    rss: Array  # (1, targets): the rest of r'r


def _by_elimination(
    xp: Backend, data: Scan, model: LinearModel, cast: Cast | None
) -> tuple[Solution, Array]:
    """Each column's fit from the one product, and whether it may miss the promise."""
    controls = _fit_controls(xp, data.controls, model)

    def of_tile(xp: Backend, some: Scan) -> tuple[Solution, Array]:
        return _eliminated(xp, some, controls, model, cast)

    return data.in_tiles(xp, of_tile, 16 * (data.k + data.shape[-1]))


def _fit_controls(xp: Backend, rows: Rows, model: LinearModel) -> _Controls:
    own = replace(model, x_rounding=_but_last(model.x_rounding))
    s = solve_rows(xp, rows, own, None)
    block, designs = rows.block(xp, 0, 1, rows.n), rows.design_shape[-1]
    u, r, _ = whitened(xp, block, s, own)
    root = root_shares(xp, block, s.design) * xp.ones_like(block.y[..., :designs, :])
    root = (root if block.w is None else xp.where(block.w != 0, root, 0.0))[0, ..., None]
    u, r = u[0, ...], xp.reshape(r, (designs, -1, rows.n)).mT

    plain = LinearModel(has_intercept=False)
    left = normal_equations(xp, centred(xp, product_sums(xp, Rows(u, r, None, rows.dtype))), plain)
    factor = masked_factor(xp, left.xx[:, 0, ...], ~is_term(xp, s, own)[0, ...])[None, ...]
    effects = xp.matvec(factor.mT, xp.reshape(left.xy, (*rows.shape, u.shape[-1])))
    return _Controls(
        solution=s,
        rows=xp.concat([u, r, root], axis=-1) * root,
        present=None if block.w is None else (block.w != 0)[0, ..., None],
        heaviest=xp.argmax(root[..., 0], axis=-1),
        factor=factor,
        effects=effects,
        rss=xp.reshape(left.yy, rows.shape) - xp.inner(effects, effects),
    )


def _eliminated(
    xp: Backend, data: Scan, controls: _Controls, model: LinearModel, cast: Cast | None
) -> tuple[Solution, Array]:
    s, p = controls.solution, controls.factor.shape[-1]
    shift, products, squares = _column_sums(xp, data, controls, model)
    h = xp.matvec(controls.factor.mT, products[..., :p])
    left = squares - xp.inner(h, h)
    cross = xp.reshape(products[..., p:-1], data.shape) - _with_each(xp, h, controls.effects)
    slope = cross / left
    rss, scale = controls.rss - slope * cross, squared_scale(xp, s)
    offset = products[..., -1] * float(model.has_intercept)
    mean, spread = shift + offset, xp.sqrt(xp.abs(squares - offset * offset))

    # The errors of the sums, and of the rows of U and r, each of which is rounded once.
    eps, allowed, rms = epsilon(xp, left), promise(xp, left.dtype), residual_scale(xp, s)
    error = SCAN.relative_error(xp, data.n, p, left.dtype) + 2 * eps * amplification(xp, s)
    r_error = (1 + math.sqrt(p) / 4) * eps * line_size(xp, s) / rms
    left_error = 3 * error * squares
    cross_error = error * xp.sqrt(squares) + r_error * xp.sqrt(left)
    slope_error = (cross_error + xp.abs(slope) * left_error) / left
    rss_error = error + 2 * r_error + xp.abs(slope) * (cross_error + slope_error * left)
    holds = (slope_error * spread * rms <= allowed.coef * s.y_spread(xp)) & in_range(xp, left)
    holds = holds & (left_error <= allowed.stderr * left) & (rss_error <= allowed.stderr * rss)
    holds = holds & _is_clear_of_aliasing(xp, s, model, xp.hypot(mean, spread), h, left)
    holds = holds & (s.status < Status.INACCURATE.value)
    if cast is not None:
        holds = holds & ~_may_round(xp, s, mean, spread, cast)
    is_settled = (holds | has_failed(s.status)) & xp.isfinite(squares)
    if data.mask is not None:
        is_settled = is_settled & ~xp.any(data.mask, axis=-1)

    others = xp.count_nonzero(is_term(xp, s, model), axis=-1)
    column = _Column(mean, spread, left != left, 1 / xp.sqrt(left), others)
    full = replace(s, explained=s.explained + slope * cross * scale, unexplained=rss * scale)
    return _one_term(xp, data, full, column, slope * rms, s.y_shift + s.y_offset(xp)), ~is_settled


def _column_sums(
    xp: Backend, data: Scan, controls: _Controls, model: LinearModel
) -> tuple[Array, Array, Array]:
    """Each column's origin, its products with `controls.rows` and its mean square about that."""

    def sums(xp: Backend, block: Block, shift: Array) -> tuple[Array, Array]:
        z, v = block.x, xp.row_deviations(block.y, shift)
        if block.w is None:
            return xp.matvec(z.mT, v), xp.inner(v, v) / data.n
        return xp.matvec(z.mT, v), xp.matvec(z[..., None, :, -1], v * v)[..., 0]

    matrix = data.columns[:, 0, :].mT
    shift = xp.astype(xp.take(matrix, controls.heaviest, axis=0), data.dtype)
    shift = shift if model.has_intercept else xp.zeros_like(shift)
    rows = Rows(controls.rows, matrix[None, ...], controls.present, data.dtype)
    products, squares = rows.accumulate(xp, SCAN, sums, shift)
    return shift.mT, xp.permute_dims(products, (1, 0, 2)), squares.mT


def _with_each(xp: Backend, h: Array, effects: Array) -> Array:
    """The inner product of each column's h with the effects of each target."""
    return xp.inner(h, effects) if h.shape[-2] != 1 else h[:, 0, :] @ effects[0, ...].mT


def _is_clear_of_aliasing(
    xp: Backend, s: Solution, model: LinearModel, stored: Array, h: Array, left: Array
) -> Array:
    """The rule for rank, with a bound in place of the column's slopes on the controls."""
    design = s.design
    rounding = along_columns(xp, _but_last(model.x_rounding), left)
    sizes = xp.hypot(design.shift + design.offset, design.spread) * rounding
    floor = norm(xp, h) * xp.inner(sizes, norm(xp, kept_factor(xp, s)))
    floor = floor + stored * max(_last(model.x_rounding), _last(model.rank_tol))
    return xp.sqrt(left) > 2 * floor


def _may_round(xp: Backend, s: Solution, mean: Array, spread: Array, cast: Cast) -> Array:
    """Whether converting the column, the controls or y to floats may have changed a value."""
    design = s.design
    root_n = xp.sqrt(xp.astype(design.count, mean.dtype))
    of_x = may_round(xp, design.shift, design.spread, root_n[..., None], _but_last(cast.x_limit))
    of_y = may_round(xp, s.y_shift, s.y_spread(xp), root_n, cast.y_limit)
    of_own = may_round(xp, mean, spread, root_n, _last(cast.x_limit))
    return xp.any(of_x, axis=-1) | of_y | of_own | cast.raised_weights | cast.lowered_weights


def _last(values: PerColumn) -> float:
    return values[-1] if isinstance(values, tuple) else values


def _but_last(values: PerColumn) -> PerColumn:
    return per_column(values[:-1]) if isinstance(values, tuple) else values
