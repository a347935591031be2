"""The solution for every window of a series.

As in `solver`, each window takes the first of these methods that keeps the promise.

1. Running sums in working precision.
2. Running sums in double-double, unless so few windows are in doubt that the next is cheaper.
3. A pass over the window's rows in double-double, as `fit` would make. This costs its length.
"""

from typing import Any

from ..._backend import Array, Backend, compiled, replace
from ..arithmetic.guards import largest, positive_or_one
from ..arithmetic.rounding import promise
from ..arithmetic.status import Status, flag
from ..data.passes import DOUBLE_DOUBLE_COPIES, WHITENED
from ..data.problems import Block, where_fits
from ..data.schedule import on_small_matrices, only_if, tile_by_tile
from ..data.window_rows import WindowRows
from ..moments.merge import rescaled
from ..moments.sums import Units, centred
from ..moments.window_origins import Windows, windows_of
from ..moments.windows import in_precision, window_sums
from .normal_equations import solve_moments
from .solution import (
    Design,
    LinearModel,
    Solution,
    packed,
    with_implied_members,
    without_implied_members,
)
from .solver import ignoring_old, improve, is_inaccurate, solve_most_accurately


def solve_windows(
    xp: Backend, rows: WindowRows, model: LinearModel, ridge: Array | None
) -> Solution:
    """Fit every window in `rows`, with each ridge."""
    windows = windows_of(xp, rows)
    s = _by_running_sums(xp, windows, model, ridge)
    if model.precision == "fast" or not xp.may_be_any(compiled(_may_have_unsuitable_sums)(xp, s)):
        return s
    if model.precision == "auto" and xp.may_be_any(flags := _to_sum_again(xp, rows, s)):
        s = _sum_again(xp, windows, flags, s, model, ridge)
    flags = _to_refit(xp, rows, s)
    return _refit(xp, rows, flags, s, model, ridge) if xp.may_be_any(flags) else s


@compiled
def _by_running_sums(xp: Backend, windows: Windows, model: LinearModel, ridge: Any) -> Solution:
    if model.precision == "extended":
        return _in_double_double(xp, in_precision(xp, windows, extended=True), model, ridge)
    s = _in_working_precision(xp, in_precision(xp, windows, extended=False), model, ridge)
    return with_implied_members(xp, s) if model.is_packed else s


@tile_by_tile()
def _in_working_precision(
    xp: Backend, windows: Windows, model: LinearModel, ridge: Any
) -> Solution:
    # In two steps, so that the sums are freed before the solver needs its memory.
    moments = on_small_matrices(xp, windows, centred, window_sums(xp, windows))
    s = packed(xp, on_small_matrices(xp, windows, solve_moments, moments, model, ridge), model)
    return without_implied_members(s) if model.is_packed else s


@tile_by_tile(DOUBLE_DOUBLE_COPIES)
def _in_double_double(xp: Backend, windows: Windows, model: LinearModel, ridge: Any) -> Solution:
    m: Any = centred(xp, window_sums(xp, windows))

    def own_unit(unit: Array, noise: Array, weight: Array) -> Array:
        """Elimination wants numbers near 1. The noise is a multiple of the sum of squares."""
        spread = xp.sqrt(noise / weight) / xp.sqrt(xp.max(m.noise.relative_error))
        return unit * xp.power_of_two(
            positive_or_one(xp, xp.where(xp.isfinite(spread), spread, 1.0))
        )

    x_unit = own_unit(m.units.x, m.noise.x, m.weight.hi[..., None])
    m = rescaled(xp, m, Units(x_unit, own_unit(m.units.y, m.noise.y, m.weight.hi)), m.root_unit)
    return packed(xp, solve_moments(xp, m, model, ridge), model)


@compiled
def _to_sum_again(xp: Backend, rows: WindowRows, s: Solution) -> Array:
    flags = is_inaccurate(xp, s)
    return flags & ~rows.are_few(xp, flags)


@compiled
def _sum_again(xp: Backend, windows: Windows, flags: Array, s: Solution, *args: Any) -> Solution:
    def again() -> Solution:
        extended = in_precision(xp, windows, extended=True)
        return improve(xp, extended, flags, ignoring_old(_in_double_double), s, *args)

    return only_if(xp, flags, again, s)


def _may_have_unsuitable_sums(xp: Backend, s: Solution) -> Array:
    return is_inaccurate(xp, s) | (s.status == Status.NONFINITE.value)


@compiled
def _to_refit(xp: Backend, rows: WindowRows, s: Solution) -> Array:
    """The designs of the windows that failed although their rows are finite."""
    flags = is_inaccurate(xp, s)
    if xp.may_be_any(is_nonfinite := s.status == Status.NONFINITE.value):
        flags = flags | (is_nonfinite & rows.are_finite(xp))
    shared = tuple(i for i, extent in enumerate(s.design.count.shape) if extent == 1)
    return rows.affordable(xp, xp.any(flags, axis=shared, keepdims=True) if shared else flags)


@compiled
def _refit(
    xp: Backend,
    rows: WindowRows,
    flags: Array,
    s: Solution,
    model: LinearModel,
    ridge: Array | None,
) -> Solution:
    def from_rows(some: WindowRows, old: Solution, flags: Array, *args: Any) -> Solution:
        new = solve_most_accurately(xp, some, *args)
        new = packed(xp, new if some.clock is None else _flag_faded(xp, some, new), model)
        too_few = flag(xp, old.status == Status.TOO_FEW_ROWS.value, Status.TOO_FEW_ROWS)
        design = replace(new.design, tally=old.design.tally)
        new = replace(new, design=design, status=xp.maximum(new.status, too_few))
        return where_fits(xp, flags, new, old)

    return rows.recompute(xp, flags, from_rows, s, model, ridge)


def _flag_faded(xp: Backend, rows: WindowRows, s: Solution) -> Solution:
    """Mark the fits with a slope that rests on rows whose weights are too small for a float."""

    def faded_share(xp: Backend, block: Block, design: Design) -> tuple[Array]:
        w: Array = block.w
        is_faded = (w > 0) & (w <= float(xp.finfo(w.dtype).smallest_normal))
        root = xp.astype(xp.sqrt(w), rows.dtype) / design.root_weight[..., None]
        z = xp.deviations(block.x, design.shift) * root[..., None] / design.spread[..., None, :]
        return (xp.sum(xp.where(is_faded[..., None], z * z, 0.0), axis=-2),)

    (share,) = rows.accumulate(xp, WHITENED, faded_share, s.design)
    is_used = ~s.design.aliased & (s.design.spread > 0)
    shows = largest(xp, xp.where(is_used, share, 0.0)) > promise(xp, rows.dtype).coef
    return replace(s, status=xp.maximum(s.status, flag(xp, shows, Status.INACCURATE)))
