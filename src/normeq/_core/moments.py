"""All that a regression needs to know about its rows, in working precision or in double words."""

import math
from dataclasses import replace

from .._backend import Array, Backend, record, static, tree_map
from .anchor import Anchor, Tally, find_anchor, middle_row
from .rows import Rows
from .source import Block, Plan, Source
from .status import Status, flag
from .wide import Real, Wide, rounded, sliced_product, slices, two_sum, widened

# The error of sums and of elimination in double words, in units of eps². Like
# `_summation_noise`, it is held to account by the property test of the promise.
WIDE_NOISE = 4.0
_WIDE_COPIES = 4  # A pass in double words holds this many times more data at once.
_FLOAT32_ROOT_UNIT = 2.0**100  # The root of a sum of such weights is still far from overflow.


@record
class Noise:
    """The rounding error in moments: that of `xx[i, j]` is within about `sqrt(x[i] * x[j])`."""

    x: Array  # (..., k)
    y: Array
    level: Array  # The relative error of the sums that the moments came from.


@record
class Units:
    """Powers of two that the data was divided by, to keep its squares in range."""

    x: Array  # (..., k)
    y: Array


@record
class Sums:
    """What a pass over the rows yields."""

    products: tuple[Real, ...]  # The weighted sums of 1, x, x x', y, x y and y² about the anchor.
    anchor: Anchor
    units: Units | None
    level: float = static()  # Their relative error.


@record
class Moments:
    """Weighted means, and sums of products about them.

    A mean is `shift + offset`. The shift is near the data, so the offset keeps its digits.
    """

    count: Array
    status: Array
    tally: Tally | None
    root_unit: Array  # The weights were divided by its square.
    weight: Real
    x_shift: Array  # (..., k)
    y_shift: Array
    x_offset: Real  # (..., k)
    y_offset: Real
    xx: Real  # (..., k, k)
    xy: Real  # (..., k)
    yy: Real
    noise: Noise
    units: Units | None


def fast_sums(xp: Backend, rows: Source) -> Sums:
    """Sums from one pass of ordinary products."""
    anchor = find_anchor(xp, rows)
    if isinstance(rows, Rows) and rows.shares_x:
        # A fit whose own rows lie far from this one has more noise, and is judged by that.
        anchor = replace(anchor, x=middle_row(xp, rows.x, rows.dtype)[..., None, :])

    def products(xp: Backend, block: Block, anchor: Anchor) -> tuple[Array, ...]:
        w = relative_weights(xp, block, anchor.root_unit)
        return xp.cross_products(block.x, block.y, w, anchor.x, anchor.y)

    plan = Plan(xp.block_rows(rows.k, rows.dtype), only_products=True)
    level = _summation_noise(rows.n, plan.block_rows) * float(xp.finfo(rows.dtype).eps)
    return Sums(rows.fold(xp, plan, products, anchor), anchor, None, level)


def extended_sums(xp: Backend, rows: Source) -> Sums:
    """Sums in double words, in any units."""
    anchor, units = _survey(xp, rows)
    level = WIDE_NOISE * float(xp.finfo(rows.dtype).eps) ** 2
    return Sums(wide_sums(xp, rows, anchor, units), anchor, units, level)


def wide_sums(xp: Backend, rows: Source, anchor: Anchor, units: Units) -> tuple[Wide, ...]:
    """`Sums.products` in double words and in these units, which the anchor is in too."""
    # Longer blocks would leave three slices too few bits to cover the significand.
    plan = Plan(2048 if rows.dtype == xp.float64 else 256, _WIDE_COPIES)
    gram, xy, yy = rows.fold(xp, plan, _wide_products, anchor, units)
    return gram[..., 0, 0], gram[..., 0, 1:], gram[..., 1:, 1:], xy[..., 0], xy[..., 1:], yy


def centred(xp: Backend, sums: Sums) -> Moments:
    """The moments about the means."""
    anchor, level = sums.anchor, sums.level
    weight, x_sum, xx, y_sum, xy, yy = sums.products
    x_offset, y_offset = x_sum / weight[..., None], y_sum / weight
    x_squares, y_squares = xp.diagonal(rounded(xx)), rounded(yy)
    # Overflow makes a sum of squares infinite, never NaN; only bad data does that.
    nonfinite = xp.isnan(xp.sum(x_squares, axis=-1) + y_squares)
    status = xp.maximum(anchor.status, flag(xp, nonfinite, Status.NONFINITE))
    root_unit = anchor.root_unit
    if root_unit.dtype != y_squares.dtype:
        # The slopes do not depend on the scale of the weights, but sigma does.
        nearest = xp.minimum(xp.maximum(root_unit, 1 / _FLOAT32_ROOT_UNIT), _FLOAT32_ROOT_UNIT)
        status = xp.maximum(status, flag(xp, ~(nearest == root_unit), Status.INACCURATE))
        root_unit = xp.astype(nearest, y_squares.dtype)
    return Moments(
        count=anchor.count,
        status=status,
        tally=anchor.tally,
        root_unit=root_unit,
        weight=weight,
        x_shift=anchor.x,
        y_shift=anchor.y,
        x_offset=x_offset,
        y_offset=y_offset,
        xx=xx - x_sum[..., None] * x_offset[..., None, :],
        xy=xy - x_sum * y_offset[..., None],
        yy=yy - y_sum * y_offset,
        noise=Noise(level * x_squares, level * y_squares, xp.full_like(root_unit, level)),
        units=sums.units,
    )


def relative_weights(xp: Backend, block: Block, root_unit: Array) -> Array | None:
    """The weights over the square of `root_unit`, which itself may be out of range."""
    w = block.w
    if w is None:
        return None
    if xp.may_be_any(root_unit != 1):
        root_unit = xp.astype(root_unit, w.dtype, copy=False)[..., None]
        w = w / root_unit / root_unit
    return xp.astype(w, block.y.dtype, copy=False)


def _summation_noise(n: int, block_rows: float) -> float:
    """The error of a fold of plain sums, in units of eps times the sum of magnitudes.

    Equal terms round the same way each time, so a running sum of n is off by up to about n/8.
    That holds within a block, and then among blocks; 5 covers the short sums and the solver.
    """
    length = min(block_rows, n)
    return math.hypot(5, length / 8, math.sqrt(n / length) / 16)


def _survey(xp: Backend, rows: Source) -> tuple[Anchor, Units]:
    """Units near the spread of each column, and an anchor near its mean, in those units."""
    anchor = find_anchor(xp, rows)
    info = xp.finfo(rows.dtype)

    def first_moments(xp: Backend, block: Block, anchor: Anchor) -> tuple[Array, ...]:
        # Halves and shares of 1/n: no finite data overflows.
        w = relative_weights(xp, block, anchor.root_unit)
        if w is None:
            w = xp.ones(block.x.shape[:-1], dtype=rows.dtype, device=xp.device(block.x))
        share, root_share = w / (4 * rows.n), xp.sqrt(w) / (4 * rows.n)
        z = xp.deviations(block.x / 2, anchor.x / 2).mT
        v = block.y / 2 - anchor.y[..., None] / 2
        means = xp.matvec(z, share), xp.inner(v, share)
        spreads = xp.matvec(xp.abs(z), root_share), xp.inner(xp.abs(v), root_share)
        return xp.sum(share, axis=-1), *means, *spreads

    share, x_mean, y_mean, x_spread, y_spread = rows.fold(xp, Plan(2048), first_moments, anchor)

    def rescaled(point: Array, half_offset: Array, spread: Array) -> tuple[Array, Array]:
        # A spread below the rounding of the values is no use as a unit: they would overflow.
        least = xp.abs(point) * float(info.eps) + float(info.smallest_normal / info.eps)
        unit = xp.power_of_two(xp.maximum(spread, least))
        unit = xp.where(xp.isfinite(spread), unit, 1.0)
        return point / unit + 2 * (half_offset / unit), unit

    x, x_unit = rescaled(anchor.x, x_mean / share[..., None], x_spread)
    y, y_unit = rescaled(anchor.y, y_mean / share, y_spread)
    return replace(anchor, x=x, y=y), Units(x_unit, y_unit)


def _wide_products(xp: Backend, block: Block, anchor: Anchor, units: Units) -> tuple[Wide, ...]:
    """With z = [1, x], the weighted sums of z z', z y and y² about the anchor."""
    columns = xp.columns_apart(block.x).mT  # (..., k, n)
    x = two_sum(columns / units.x[..., None], -anchor.x[..., None])
    ones = xp.ones((*x.hi.shape[:-2], 1, x.hi.shape[-1]), dtype=x.hi.dtype, device=xp.device(x.hi))
    z = tree_map(lambda a, b: xp.concat([a, b], axis=-2), widened(xp, ones), x)
    v = two_sum(block.y / units.y[..., None], -anchor.y[..., None])
    if block.w is None:
        z = wz = slices(xp, z, -1)
        v = wv = slices(xp, v, -1)
    else:
        # Both sides get a power of two near the root of the weight, so that a huge value in a
        # light row cannot push the heavy rows out of the slices.
        root = xp.power_of_two(xp.sqrt(xp.where(block.w > 0, block.w, 1.0)))
        rest = block.w / root / root
        root = xp.where(block.w > 0, root / anchor.root_unit[..., None], 0.0)
        root, rest = (xp.astype(a, v.hi.dtype, copy=False) for a in (root, rest))
        z, v = z.scaled(root[..., None, :]), v.scaled(root)
        z, wz, v, wv = (slices(xp, a, -1) for a in (z, z * rest[..., None, :], v, v * rest))
    return (
        sliced_product(lambda a, b: a @ b.mT, wz, z),
        sliced_product(xp.matvec, wz, v),
        sliced_product(xp.inner, wv, v),
    )
