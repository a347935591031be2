"""Moments: all that a regression needs to know about its rows.

A pass sums products about an origin near the data. With z = x - x₀, v = y - y₀ and W = Σ w,

    xx = Σ w z z' - (Σ w z)(Σ w z)' / W,        xy = Σ w z v - (Σ w z)(Σ w v) / W

are then the products about the means. Little cancels, however far the data lies from 0.
"""

from ..._backend import Array, Backend, record, replace, static, tree_map
from ..arithmetic import double_double as dd
from ..arithmetic.double_double import DOUBLE_DOUBLE_ERROR, DoubleDouble, Real, rounded
from ..arithmetic.guards import positive_or_one
from ..arithmetic.status import Status, flag
from ..data.passes import BULK_PRODUCTS, DOUBLE_DOUBLE, LITTLE_DATA, PRODUCTS, SURVEY
from ..data.problems import Block, RowSource
from .origin import Origin, Tally, find_origin

FLOAT32_ROOT_UNIT = 2.0**100  # The root of a sum of such weights is still far from overflow.

_FAR_ORIGIN = 3.0
"""About an origin far from the data, all the terms are alike and are rounded alike. Σ z² then errs
by the full allowance, and (Σ z)² / n by twice that, with either sign."""


@record
class RoundingNoise:
    """The rounding error in moments: that of `xx[i, j]` is within about `sqrt(x[i] * x[j])`."""

    x: Array  # (..., k)
    y: Array
    relative_error: Array  # That of the sums that the moments came from.


@record
class Units:
    """Powers of two that the data was divided by, to keep its squares in range."""

    x: Array  # (..., k)
    y: Array


@record
class Sums:
    """The weighted sums of products that one pass over the rows yields."""

    products: tuple[Real, ...]  # The weighted sums of 1, x, x x', y, x y and y² about the origin.
    origin: Origin
    units: Units | None
    relative_error: float = static()
    in_blocks: bool = static(default=True)
    """Whether the rows were added in blocks, as `_FAR_ORIGIN` supposes. Windows' runs err less."""


@record
class CentredMoments:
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
    noise: RoundingNoise
    units: Units | None


def product_sums(xp: Backend, rows: RowSource) -> Sums:
    """X'WX, X'Wy and the other sums, from one pass in working precision."""
    origin = find_origin(xp, rows)
    origin = replace(origin, x=rows.shared_origin(xp, origin.x))
    blocking = PRODUCTS if rows.entries <= LITTLE_DATA else BULK_PRODUCTS
    products = rows.accumulate(xp, blocking, _block_products, origin)
    return Sums(products, origin, None, blocking.relative_error(xp, rows.n, rows.k, rows.dtype))


def _block_products(xp: Backend, block: Block, origin: Origin) -> tuple[Array, ...]:
    w = relative_weights(xp, block, origin.root_unit)
    return xp.kernels.cross_products(block.x, block.y, w, origin.x, origin.y)


def centred(xp: Backend, sums: Sums) -> CentredMoments:
    """The moments about the means."""
    origin, error = sums.origin, sums.relative_error
    weight, x_sum, xx, y_sum, xy, yy = sums.products
    x_offset, y_offset = x_sum / weight[..., None], y_sum / weight
    x_squares, y_squares = xp.diagonal(rounded(xx)), rounded(yy)
    # Overflow makes a sum of squares infinite, never NaN; only bad data does that.
    nonfinite = xp.isnan(xp.sum(x_squares, axis=-1) + y_squares)
    status = xp.maximum(origin.status, flag(xp, nonfinite, Status.NONFINITE))
    root_unit = origin.root_unit
    if root_unit.dtype != y_squares.dtype:
        # The slopes do not depend on the scale of the weights, but sigma does.
        nearest = xp.minimum(xp.maximum(root_unit, 1 / FLOAT32_ROOT_UNIT), FLOAT32_ROOT_UNIT)
        status = xp.maximum(status, flag(xp, ~(nearest == root_unit), Status.INACCURATE))
        root_unit = xp.astype(nearest, y_squares.dtype)
    y_excess = y_sum * y_offset
    if sums.in_blocks and not isinstance(weight, DoubleDouble):
        x_squares = xp.maximum(x_squares, _FAR_ORIGIN * x_sum * x_offset)
        y_squares = xp.maximum(y_squares, _FAR_ORIGIN * y_excess)
    return CentredMoments(
        count=origin.count,
        status=status,
        tally=origin.tally,
        root_unit=root_unit,
        weight=weight,
        x_shift=origin.x,
        y_shift=origin.y,
        x_offset=x_offset,
        y_offset=y_offset,
        xx=xx - x_sum[..., None] * x_offset[..., None, :],
        xy=xy - x_sum * y_offset[..., None],
        yy=yy - y_excess,
        noise=RoundingNoise(error * x_squares, error * y_squares, xp.full_like(root_unit, error)),
        units=sums.units,
    )


def of_columns(xp: Backend, m: CentredMoments, columns: Array) -> CentredMoments:
    """The moments as they would be with zeros in the other columns, whatever those hold."""
    ones = xp.astype(columns, m.x_shift.dtype)
    pairs = ones[..., None] * ones[..., None, :]  # To multiply is much quicker than `where`.
    vectors = m.x_shift, m.x_offset, m.xy, m.noise.x
    x_shift, x_offset, xy, x_noise = (dd.choose(xp, columns, a, 0.0) for a in vectors)
    # The noise is a multiple of the sums of squares, so it still shows overflow and bad data.
    is_bad = xp.isnan(xp.sum(x_noise, axis=-1) + m.noise.y + 0 * rounded(m.weight))
    is_cleared = (m.status == Status.NONFINITE.value) & ~is_bad
    is_clamped = (m.root_unit == FLOAT32_ROOT_UNIT) | (m.root_unit == 1 / FLOAT32_ROOT_UNIT)
    return replace(
        m,
        status=xp.where(is_cleared, flag(xp, is_clamped, Status.INACCURATE), m.status),
        x_shift=x_shift,
        x_offset=x_offset,
        xx=tree_map(lambda a: pairs * xp.where(xp.isfinite(a), a, 0.0), m.xx),
        xy=xy,
        noise=replace(m.noise, x=x_noise),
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


def double_double_sums(xp: Backend, rows: RowSource) -> Sums:
    """X'WX, X'Wy and the other sums in double-double, in units that keep finite data in range."""
    origin, units = _survey(xp, rows)
    error = DOUBLE_DOUBLE_ERROR * float(xp.finfo(rows.dtype).eps) ** 2
    return Sums(double_double_products(xp, rows, origin, units), origin, units, error)


def double_double_products(
    xp: Backend, rows: RowSource, origin: Origin, units: Units
) -> tuple[DoubleDouble, ...]:
    """`Sums.products` in double-double and in these units, which the origin is in too."""
    gram, xy, yy = rows.accumulate(xp, DOUBLE_DOUBLE, _exact_block_products, origin, units)
    return gram[..., 0, 0], gram[..., 0, 1:], gram[..., 1:, 1:], xy[..., 0], xy[..., 1:], yy


def _survey(xp: Backend, rows: RowSource) -> tuple[Origin, Units]:
    """Units near the spread of each column, and an origin near its mean, in those units."""
    origin = find_origin(xp, rows)
    info = xp.finfo(rows.dtype)

    def first_moments(xp: Backend, block: Block, origin: Origin) -> tuple[Array, ...]:
        # Halves and shares of 1/n: no finite data overflows.
        w = relative_weights(xp, block, origin.root_unit)
        if w is None:
            w = xp.ones(block.x.shape[:-1], dtype=rows.dtype, device=xp.device(block.x))
        share, root_share = w / (4 * rows.n), xp.sqrt(w) / (4 * rows.n)
        z = xp.deviations(block.x / 2, origin.x / 2).mT
        v = block.y / 2 - origin.y[..., None] / 2
        means = xp.matvec(z, share), xp.inner(v, share)
        spreads = xp.matvec(xp.abs(z), root_share), xp.inner(xp.abs(v), root_share)
        return xp.sum(share, axis=-1), *means, *spreads

    share, x_mean, y_mean, x_spread, y_spread = rows.accumulate(xp, SURVEY, first_moments, origin)

    def rescaled(point: Array, half_offset: Array, spread: Array) -> tuple[Array, Array]:
        # A spread below the rounding of the values is no use as a unit: they would overflow.
        least = xp.abs(point) * float(info.eps) + float(info.smallest_normal / info.eps)
        unit = xp.power_of_two(xp.maximum(spread, least))
        unit = xp.where(xp.isfinite(spread), unit, 1.0)
        return point / unit + 2 * (half_offset / unit), unit

    x, x_unit = rescaled(origin.x, x_mean / share[..., None], x_spread)
    y, y_unit = rescaled(origin.y, y_mean / share, y_spread)
    return replace(origin, x=x, y=y), Units(x_unit, y_unit)


def _exact_block_products(
    xp: Backend, block: Block, origin: Origin, units: Units
) -> tuple[DoubleDouble, ...]:
    """With z = [1, x], the weighted sums of z z', z y and y² about the origin."""
    x = dd.two_sum(block.x.mT / units.x[..., None], -origin.x[..., None])
    v = dd.two_sum(block.y / units.y[..., None], -origin.y[..., None])
    if block.x_low is not None and block.y_low is not None:
        x, v = x + block.x_low.mT / units.x[..., None], v + block.y_low / units.y[..., None]
    ones = xp.ones((*x.hi.shape[:-2], 1, x.hi.shape[-1]), dtype=x.hi.dtype, device=xp.device(x.hi))
    z = tree_map(lambda a, b: xp.concat([a, b], axis=-2), dd.as_double_double(xp, ones), x)
    if block.w is None:
        z = wz = dd.slices(xp, z, -1)
        v = wv = dd.slices(xp, v, -1)
        gram = dd.sliced_gram(xp, z.mT)
    else:
        # Both sides get a power of two near the root of the weight, so that a huge value in a
        # light row cannot push the heavy rows out of the slices.
        root = xp.power_of_two(xp.sqrt(positive_or_one(xp, block.w)))
        rest = block.w / root / root
        root = xp.where(block.w > 0, root / origin.root_unit[..., None], 0.0)
        root, rest = (xp.astype(a, v.hi.dtype, copy=False) for a in (root, rest))
        z, v = z.scaled(root[..., None, :]), v.scaled(root)
        z, wz, v, wv = (dd.slices(xp, a, -1) for a in (z, z * rest[..., None, :], v, v * rest))
        gram = dd.sliced_product(lambda a, b: a @ b.mT, wz, z)
    return gram, dd.sliced_product(xp.matvec, wz, v), dd.sliced_product(xp.inner, wv, v)
