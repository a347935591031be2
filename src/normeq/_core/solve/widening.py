"""Fitting float32 data in float64, where the library has it.

Products of float32 numbers are exact in float64, so one ordinary pass there is as accurate as one
in double-double, at a tenth of the cost. The result is held to the promise for float32.
"""

from collections.abc import Callable

from ..._backend import Array, Backend, T, leaves, replace, tree_map
from ..arithmetic.guards import positive_or_one
from ..arithmetic.status import Status, flag
from ..data.problems import RowSource
from ..moments.sums import FLOAT32_ROOT_UNIT
from .solution import LinearModel, Solution


def can_widen(xp: Backend, rows: RowSource) -> bool:
    """Whether the rows are float32, on a device that has float64."""
    return rows.dtype == xp.float32 and xp.has_float64(leaves(rows)[0])


def in_float64(
    xp: Backend,
    solver: Callable[..., Solution],
    rows: RowSource,
    model: LinearModel,
    ridge: Array | None,
) -> Solution:
    """`solver(xp, rows, model, ridge)` in float64, with its solution in float32."""
    integers = xp.default_dtype("integral", leaves(rows)[0])
    with xp.allowing_float64():
        ridge = tree_map(lambda a: xp.astype(a, xp.float64), ridge)
        s = solver(xp, rows.read_as(xp.float64), replace(model, is_widened=True), ridge)
        return as_float32(xp, _within_float32(xp, s), integers)


def as_float32(xp: Backend, tree: T, integers: object) -> T:
    """The arrays, with their floats as float32 and their integers in this type."""

    def cast(a: Array) -> Array:
        if a.dtype == xp.float64:
            return xp.astype(a, xp.float32)
        return a if a.dtype == xp.bool else xp.astype(a, integers, copy=False)

    return tree_map(cast, tree)


def _within_float32(xp: Backend, s: Solution) -> Solution:
    """The same lines, about a point that float32 can hold, and in units that it has room for."""
    design, info = s.design, xp.finfo(xp.float32)
    y_offset, y_spread = s.y_offset(xp), s.y_spread(xp)
    means = design.shift + design.offset, s.y_shift + y_offset
    shift, y_shift = (xp.astype(xp.astype(a, xp.float32), xp.float64) for a in means)
    offset = design.shift - shift + design.offset
    unit = xp.power_of_two(positive_or_one(xp, y_spread))

    factor = design.factor
    if factor is not None and xp.may_be_any(design.aliased):
        # A null vector has any scale. In its column's units it is as large as a kept one.
        size = xp.power_of_two(positive_or_one(xp, xp.hypot(design.spread, shift)))
        size = size * xp.abs(xp.diagonal(factor))
        factor = factor / xp.where(design.aliased, size, 1.0)[..., None, :]
    # The slopes do not depend on the scale of the weights, but sigma does.
    root_weight = xp.clip(design.root_weight, 1 / FLOAT32_ROOT_UNIT, 2**16 * FLOAT32_ROOT_UNIT)
    is_large = y_spread[..., None] >= design.spread * float(info.smallest_normal)
    is_held = (is_large & (xp.abs(s.coef) <= float(info.max))) | (s.coef == 0)
    is_held = xp.all(is_held, axis=-1) & (root_weight == design.root_weight)
    return replace(
        s,
        design=replace(design, shift=shift, offset=offset, factor=factor, root_weight=root_weight),
        y_shift=y_shift,
        centred_intercept=s.y_shift - y_shift + y_offset - xp.inner(offset, s.coef),
        unit=unit,
        explained=s.explained * (s.unit / unit) ** 2,
        unexplained=s.unexplained * (s.unit / unit) ** 2,
        status=xp.maximum(s.status, flag(xp, ~is_held, Status.INACCURATE)),
    )
