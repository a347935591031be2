"""A plain fit with far more columns than rows, in time that is not cubic in the columns.

At most n columns are not aliased, and an aliased one has no bearing on those after it. So the
columns are fitted a panel at a time, beside the basis of those that have been kept so far. Every
panel is then fitted beside the final basis, which gives each aliased column its null vector.
"""

import math
from typing import Any

from ..._backend import Array, Backend, compiled, nominal, replace, tree_map
from ..arithmetic.status import Status, flag
from ..data.problems import RowSource
from ..data.rows import Rows
from ..data.schedule import only_if
from .solution import LinearModel, Solution
from .solver import solve_rows

_LEAST_PANEL = 96  # Narrower panels are mostly overhead.
_LEAST_PANELS = 4  # With fewer, one fit of all the columns is as quick.


def suits_panels(rows: RowSource, model: LinearModel) -> bool:
    """Whether the fits are plain and wide, with one rule for the rank of all their columns."""
    has_one_rule = isinstance(model.x_rounding, float) and isinstance(model.rank_tol, float)
    is_plain = model.is_plain and model.columns is None and model.absorbed is None
    is_wide = rows.k > _LEAST_PANELS * max(rows.n, _LEAST_PANEL)
    return isinstance(rows, Rows) and is_plain and has_one_rule and is_wide


@compiled
def solve_by_panels(xp: Backend, rows: Rows, model: LinearModel, ridge: None) -> Solution:
    """Fit every model in `rows`."""
    rows = rows.with_gaps_in_weights(xp)
    if nominal(rows.design_shape[-1]) > 1:  # Each target has its own basis, so they become a batch.
        s = solve_by_panels(xp, rows.with_targets_as_batch(), model, None)
        return tree_map(lambda a: xp.squeeze(a, axis=len(rows.shape)), s)

    width, batch = max(rows.n, _LEAST_PANEL), rows.design_shape[:-1]
    count = math.ceil(rows.k / width)
    panels = xp.reshape(xp.clip(xp.indices(count * width, rows.x), max=rows.k - 1), (count, width))
    basis = _basis(xp, rows, model, panels)
    parts = (basis[..., None, :], rows.n), (panels, width)
    index = xp.concat([xp.broadcast_to(a, (*batch, count, size)) for a, size in parts], axis=-1)
    s = solve_rows(
        xp, _columns(xp, tree_map(lambda a: a[..., None, :, :], rows), index), model, None
    )
    return _joined(xp, s, basis[..., None, :], rows.k)


def _columns(xp: Backend, rows: Rows, index: Array) -> Rows:
    return replace(rows, x=xp.take_along_axis(rows.x, index[..., None, :], axis=-1), key=None)


def _basis(xp: Backend, rows: Rows, model: LinearModel, panels: Array) -> Array:
    """n columns for each design: those that are kept, in their order, and then any others."""
    batch, n = rows.design_shape[:-1], rows.n
    rows = replace(rows, y=xp.zeros_like(rows.y[..., :1]))

    def with_panel(i: Any, basis: Array) -> tuple[Array, Array]:
        panel = xp.broadcast_to(xp.slice_along(panels, 0, i, 1)[0, :], (*batch, panels.shape[-1]))
        index = xp.concat([basis, panel], axis=-1)
        design = solve_rows(xp, _columns(xp, rows, index), model, None).design
        aliased = design.aliased[..., 0, :]
        kept_first = xp.argsort(xp.astype(aliased, xp.int8), axis=-1, stable=True)[..., :n]
        rank = xp.count_nonzero(~aliased, axis=-1) + int(model.has_intercept)
        return xp.take_along_axis(index, kept_first, axis=-1), rank < design.count[..., 0]

    def step(i: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        basis, has_room = state
        return only_if(xp, has_room, lambda: with_panel(i, basis), state)

    first = xp.broadcast_to(panels[0, :n], (*batch, n))
    return xp.loop(step, panels.shape[0], (first, xp.ones_like(first[..., 0], dtype=xp.bool)))[0]


def _joined(xp: Backend, s: Solution, basis: Array, k: int) -> Solution:
    """One solution for all k columns, from those of the basis beside each panel."""
    axis, n = s.status.ndim - 2, basis.shape[-1]
    first = tree_map(lambda a: xp.squeeze(xp.slice_along(a, axis, 0, 1), axis=axis), s)
    index, design = xp.indices(k, basis), first.design
    is_at = (index[:, None] == basis[..., None, :]) & ~design.aliased[..., None, :n]
    is_kept, place = xp.any(is_at, axis=-1), xp.first_true(is_at)[..., 0]

    def in_line(a: Array) -> Array:
        """The panels' entries along the last axis, side by side."""
        a = xp.moveaxis(a[..., n:], axis, -2)
        return xp.reshape(a, (*a.shape[:-2], a.shape[-2] * a.shape[-1]))[..., :k]

    def placed(of_basis: Array, otherwise: Array | float) -> Array:
        return xp.where(is_kept, xp.take_along_axis(of_basis, place, axis=-1), otherwise)

    on_basis = xp.take_along_axis(design.factor[..., :n, :], place[..., None, :], axis=-1)
    on_basis = xp.where(is_kept[..., None, :], on_basis, in_line(s.design.factor[..., :n, :]))
    own = xp.identity(on_basis) * in_line(xp.diagonal(s.design.factor))[..., None]
    factor = xp.where(
        is_kept[..., None], xp.take_along_axis(on_basis, place[..., None], axis=-2), own
    )
    statistics: dict[str, Any] = {
        name: placed(getattr(design, name), in_line(getattr(s.design, name)))
        for name in ("shift", "offset", "spread")
    }
    whitened_mean = placed(design.whitened_mean, 0.0)

    # Every panel must have kept the same columns, which the first has no others beside.
    expected = xp.expand_dims(
        design.aliased | (xp.indices(design.aliased.shape[-1], basis) >= n), axis=axis
    )
    disagrees = xp.any(s.design.aliased != expected, axis=-1)
    status = xp.max(xp.maximum(s.status, flag(xp, disagrees, Status.INACCURATE)), axis=axis)
    design = replace(
        design, aliased=~is_kept, factor=factor, whitened_mean=whitened_mean, **statistics
    )
    return replace(first, design=design, coef=placed(first.coef, 0.0), status=status)
