"""Sums of products with each held once, for many sets of rows that lie along the last axis.

With u = [1, x - x₀] and v = y - y₀, a design has the upper triangle of Σ w u u', and a target has
Σ w v [u, v]. About an origin that is d further back, with s = Σ w u and W = Σ w,

    Σ w (u + d)(u + d)' = Σ w u u' + d s' + (s + W d) d'.

Nothing in that cancels if the old origin is near the mean, where s is 0 but for its first entry.
"""

import functools
import operator

from ..._backend import Array, Backend, record, tree_map
from ..arithmetic.double_double import DoubleDouble, Real, as_double_double, rounded, two_sum
from ..arithmetic.guards import positive_or_one
from ..data.problems import Block
from ..data.window_runs import by_window


@record
class PackedSums:
    """Each array is `(..., designs or targets, terms, sets)`."""

    origin: tuple[Array, Array]  # x₀ and y₀
    sums: tuple[Real, ...]  # Those of the design, and those of the targets.

    @property
    def weight(self) -> Array:
        """W, rounded."""
        return rounded(self.sums[0])[..., :1, :]


def products_about(
    xp: Backend, block: Block, origin: tuple[Array, Array], extended: bool
) -> tuple[Real, ...]:
    """Each row's terms, whose totals `packed_sums` takes. The rows' axis is before the sets'."""
    x, y = (as_double_double(xp, a) if extended else a for a in (block.x, block.y))
    return xp.kernels.row_products(x, y, block.w, *(a[..., None, :] for a in origin))


def packed_sums(origin: tuple[Array, Array], totals: tuple[Real, ...]) -> PackedSums:
    """The record for totals of `products_about`."""
    k = origin[0].shape[-2]
    return PackedSums(
        origin, (totals[0][..., : (k + 1) * (k + 2) // 2, :], totals[-1][..., -k - 2 :, :])
    )


def moved(xp: Backend, a: PackedSums, origin: tuple[Array, Array]) -> PackedSums:
    """The same sums, about another origin."""
    (design, targets), size = a.sums, origin[0].shape[-2] + 1
    extended = isinstance(design, DoubleDouble)
    dx, dy = (_less(old, new, extended) for old, new in zip(a.origin, origin, strict=True))
    weight, v_sum = design[..., :1, :], targets[..., :1, :]
    d, s = xp.joined((tree_map(xp.zeros_like, weight), dx), -2), design[..., :size, :]
    new_s = s + d * weight
    left, right = (
        functools.partial(_taken, xp, index=i, axis=-2) for i in xp.upper_entries(size, a.weight)
    )
    design = design + left(d) * right(s) + left(new_s) * right(d)
    change = xp.joined((d, dy), -2) * v_sum + xp.joined((new_s, v_sum + dy * weight), -2) * dy
    return PackedSums(origin, (design, targets + change))


def merged(xp: Backend, a: PackedSums, b: PackedSums) -> PackedSums:
    """The sums of two sets of rows, which are about their means, about the mean of both."""
    share = b.weight / positive_or_one(xp, a.weight + b.weight)
    other_share = a.weight / positive_or_one(xp, a.weight + b.weight)

    def mean(one: Array, other: Array) -> Array:
        step = other - one  # Starting from the heavier side keeps it small.
        return xp.where(share > 0.5, other - other_share * step, one + share * step)

    origin = tree_map(mean, a.origin, b.origin)
    pairs = zip(moved(xp, a, origin).sums, moved(xp, b, origin).sums, strict=True)
    return PackedSums(origin, tuple(one + other for one, other in pairs))


def point_near_mean(xp: Backend, a: PackedSums, row: tuple[Array, Array]) -> tuple[Array, Array]:
    """The mean that the sums are about, but with a row's own values where those are as good.

    A column that has stopped varying is then exactly 0 about it, however far its earlier rows fade.
    """
    (design, targets), k = map(rounded, a.sums), row[0].shape[-2]
    term = xp.indices(k, design) + 1
    squares = _taken(xp, design, _place(term, term, k + 1), -2), targets[..., -1:, :]

    def chosen(value: Array, mean: Array, squares: Array) -> Array:
        return xp.where(16 * a.weight * (value - mean) ** 2 <= squares, value, mean)

    return tree_map(chosen, row, a.origin, squares)


def unpacked(xp: Backend, a: PackedSums) -> tuple[Real, ...]:
    """`Sums.products`, where the sets are the windows."""
    (design, targets), k = a.sums, a.origin[0].shape[-2]
    xx = tree_map(lambda part: square(xp, by_window(xp)(part)[..., k + 1 :], k), design)
    design, targets = tree_map(by_window(xp), (design, targets))
    weight = tree_map(operator.pos, design[..., 0])  # A copy, as it outlives the rest.
    of_x = weight, design[..., 1 : k + 1], xx
    return *of_x, targets[..., 0], targets[..., 1 : k + 1], targets[..., k + 1]


def square(xp: Backend, triangle: Array, k: int) -> Array:
    """Symmetric matrices, from the rows of their upper triangles."""
    row = xp.indices(k, triangle)
    low, high = xp.minimum(row[:, None], row), xp.maximum(row[:, None], row)
    place = xp.reshape(_place(low, high, k), (-1,))
    entries = xp.take(xp.moveaxis(triangle, -1, 0), place, axis=0)  # Each stays along the fits.
    return xp.moveaxis(xp.reshape(entries, (k, k, *triangle.shape[:-1])), (0, 1), (-2, -1))


def triangle(xp: Backend, matrix: Array) -> Array:
    """The rows of the upper triangles of matrices, end to end."""
    rows = [xp.moveaxis(matrix[..., j, j:], -1, 0) for j in range(matrix.shape[-1])]
    return xp.moveaxis(xp.concat(rows, axis=0), 0, -1)


def _place(row: Array, column: Array, size: int) -> Array:
    """Where an entry of an upper triangle is, once its rows lie end to end."""
    return row * (2 * size - row - 1) // 2 + column


def _less(a: Array, b: Array, extended: bool) -> Real:
    return two_sum(a, -b) if extended else a - b


def _taken(xp: Backend, a: Real, index: Array, axis: int) -> Real:
    return tree_map(lambda part: xp.take(part, index, axis=part.ndim + axis), a)
