"""Double-double numbers: a value is the unevaluated sum hi + lo, with twice a float's precision.

The sum and the product of two floats are such numbers exactly:

    a + b = fl(a + b) + e    (Knuth),        a b = fl(a b) + e    (Dekker).

Compilers fuse a multiplication into the next addition, which breaks the usual forms of these
algorithms. Here every product whose rounding would matter is exact, so fusing changes nothing.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from ..._backend import Array, Backend, backend_of, record, tree_map
from .rounding import epsilon

Real: TypeAlias = Any
"""An array or a `DoubleDouble`. Where the two meet in arithmetic, the latter goes on the left."""

DOUBLE_DOUBLE_ERROR = 4.0
"""The error of sums and of elimination, in eps². The tests of the promise hold it to account."""


@record
class DoubleDouble:
    """An array of numbers `hi + lo`, where `hi` is that sum rounded."""

    hi: Array
    lo: Array

    def __getitem__(self, index: Any) -> "DoubleDouble":
        return DoubleDouble(self.hi[index], self.lo[index])

    def __neg__(self) -> "DoubleDouble":
        return DoubleDouble(-self.hi, -self.lo)

    def __add__(self, other: Real) -> "DoubleDouble":
        exact = two_sum(self.hi, rounded(other))
        small = self.lo + other.lo if isinstance(other, DoubleDouble) else self.lo
        return _normalised(exact.hi, exact.lo + small)

    def __sub__(self, other: Real) -> "DoubleDouble":
        return self + -other

    def __mul__(self, other: Real) -> "DoubleDouble":
        exact = two_product(self.hi, rounded(other))
        small = self.lo * rounded(other)
        if isinstance(other, DoubleDouble):
            small = small + self.hi * other.lo
        return _normalised(exact.hi, exact.lo + small)

    def __truediv__(self, other: "DoubleDouble") -> "DoubleDouble":
        quotient = self.hi / other.hi
        return _normalised(quotient, (self - other * quotient).hi / other.hi)

    def scaled(self, power_of_two: Array) -> "DoubleDouble":
        """The product with a power of two, which needs no rounding."""
        return DoubleDouble(self.hi * power_of_two, self.lo * power_of_two)


def rounded(a: Real) -> Array:
    """The floats nearest to double-double numbers. An array is left as it is."""
    return a.hi if isinstance(a, DoubleDouble) else a


def as_double_double(xp: Backend, a: Real) -> DoubleDouble:
    """Floats as double-double numbers, with a `lo` of 0."""
    return a if isinstance(a, DoubleDouble) else DoubleDouble(a, xp.zeros_like(a))


def choose(xp: Backend, condition: Array, a: Real, b: Real) -> Real:
    """`where`, for arrays or double-double. `b` may be 0."""
    if isinstance(b, float):
        return tree_map(lambda part: xp.where(condition, part, b), a)
    return tree_map(lambda one, other: xp.where(condition, one, other), a, b)


def total(xp: Backend, a: Real, axis: int) -> Real:
    """The sum along an axis."""
    return xp.reduce(operator.add, a, axis) if isinstance(a, DoubleDouble) else xp.sum(a, axis=axis)


def dot(xp: Backend, a: Real, b: Real) -> Real:
    """The sum of `a * b` along the last axis."""
    return total(xp, a * b, -1) if isinstance(a, DoubleDouble) else xp.inner(a, b)


def two_sum(a: Array, b: Array) -> DoubleDouble:
    """The exact sum of two arrays (Knuth)."""
    hi = a + b
    b_part = hi - a
    return DoubleDouble(hi, (a - (hi - b_part)) + (b - b_part))


def recentred(shift: Array, offset: DoubleDouble) -> tuple[Array, DoubleDouble]:
    """The same `shift + offset`, with the shift as near to it as a float can be."""
    nearer = shift + offset.hi
    return nearer, offset - two_sum(nearer, -shift)


def two_product(a: Array, b: Array) -> DoubleDouble:
    """The exact product of two arrays (Dekker), as two parts that may overlap by a bit."""
    (a_hi, a_lo), (b_hi, b_lo) = _halves(a), _halves(b)
    leading = _normalised(a_hi * b_hi, a_hi * b_lo + a_lo * b_hi)
    return DoubleDouble(leading.hi, leading.lo + a_lo * b_lo)


def slices(xp: Backend, a: DoubleDouble, axis: int) -> Array:
    """Three slices of `a` and what they leave, along a new first axis (Ozaki's scheme).

    The slices hold so few bits that ordinary sums of their products along `axis` are exact.
    The largest numbers in the data should be of the order of 1.
    """
    bits = (_precision(a.hi) - math.ceil(math.log2(a.hi.shape[axis]))) // 2
    peak = xp.max(xp.abs(a.hi), axis=axis, keepdims=True) + epsilon(xp, a.hi) ** 2
    unit, rest, parts = 2 * xp.power_of_two(peak), a.hi, []
    for is_last in (False, False, True):
        unit = unit * 2.0**-bits
        lift = unit * (1.5 * 2.0 ** (_precision(a.hi) - 1))  # Floats near it are `unit` apart.
        part = (rest + a.lo if is_last else rest) + lift
        part -= lift
        parts.append(part)
        rest = rest - part
    return xp.stack([*parts, rest + a.lo])


def sliced_product(product: Callable[[Array, Array], Array], a: Array, b: Array) -> DoubleDouble:
    """A sum of products in double-double, from the `slices` of its operands."""
    pairs = product(a[:, None, ...], b[None, ...])
    # Products of one order of magnitude share a unit, so the three leading sums are exact too.
    orders = [
        sum(pairs[i, order - i, ...] for i in range(4) if 0 <= order - i < 4) for order in range(7)
    ]
    return two_sum(orders[0], orders[1]) + two_sum(orders[2], sum(orders[:2:-1]))


def sliced_gram(xp: Backend, parts: Array) -> DoubleDouble:
    """`a.mT @ a` from its `slices`. Symmetry saves over half of the products."""
    first, second, third, rest = xp.unstack(parts)
    tail = third + rest

    def both_ways(a: Array) -> Array:
        return a + a.mT

    leading = two_sum(xp.gram(first), both_ways(first.mT @ second))
    small = both_ways(first.mT @ rest + second.mT @ tail) + xp.gram(tail)
    return leading + two_sum(both_ways(first.mT @ third) + xp.gram(second), small)


def matmul(xp: Backend, a: Real, b: Real) -> Real:
    """`a @ b`, in double-double if `a` is."""
    if not isinstance(a, DoubleDouble):
        return a @ b
    if 0 in a.hi.shape:
        return as_double_double(xp, a.hi @ rounded(b))
    # The slices go along a new first axis, so the operands need equally many.
    axes = max(a.hi.ndim, rounded(b).ndim)
    operands = a, as_double_double(xp, b)
    a, b = tree_map(lambda part: part[(*[None] * (axes - part.ndim), ...)], operands)
    return sliced_product(operator.matmul, slices(xp, a, -1), slices(xp, b, -2))


def matvec(xp: Backend, matrix: Real, vector: Real) -> Real:
    """`xp.matvec`, in double-double if the matrix is."""
    if not isinstance(matrix, DoubleDouble):
        return xp.matvec(matrix, vector)
    parts = slices(xp, matrix, -1), slices(xp, as_double_double(xp, vector), -1)
    return sliced_product(xp.matvec, *parts)


def square_root(xp: Backend, a: Array) -> DoubleDouble:
    """The root of positive floats, by one step of Newton's method."""
    root = xp.sqrt(a)
    return _normalised(root, (-two_product(root, root) + a).hi / (2 * root))


def _normalised(large: Array, small: Array) -> DoubleDouble:
    hi = large + small
    return DoubleDouble(hi, small - (hi - large))


def _halves(a: Array) -> tuple[Array, Array]:
    """Two floats of half the precision each, whose sum is `a` (Veltkamp)."""
    lifted = a * 2.0 ** ((_precision(a) + 1) // 2) + a
    hi = lifted - (lifted - a)
    return hi, a - hi


def _precision(a: Array) -> int:
    """Bits in the significand."""
    return 53 if a.dtype == backend_of(a).float64 else 24
