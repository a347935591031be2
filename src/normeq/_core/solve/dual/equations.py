"""The dual normal equations, which have one unknown for each row.

Let s be each row's share of the total weight W, and let Z and v be X and y less their means. The
slopes are a combination of the rows, β = Z'α, and with μ = λ / W the residuals are μ α / s. So

    (ZZ' + μ diag(1 / s) + c 11') α = v.

Centring makes ZZ' singular, and the last term mends that. It changes no solution, as each has
1'α = 0. The columns are summed about one row, and P = I - 1s' then centres their products.
"""

import math

from ...._backend import Array, Backend, record, replace, static, tree_map
from ...arithmetic import double_double as dd
from ...arithmetic.double_double import Real, rounded
from ...arithmetic.guards import positive_or_one
from ...arithmetic.status import Status, flag
from ...data.columns import accumulate_columns
from ...data.passes import AT_ONCE, DOUBLE_DOUBLE, WHITENED, Blocking
from ...data.rows import Rows
from ...moments.origin import Origin, find_origin
from ...moments.sums import relative_weights
from ..solution import LinearModel


@record
class Weighting:
    """How the n rows of a design count."""

    share: Array  # (..., n): of the total weight
    present: Array | None  # (..., n)
    heaviest: Array | None  # (..., 1): the row that the others are measured from, with an intercept

    def deviations(self, xp: Backend, x: Array) -> tuple[Array, Array]:
        """Columns `(..., columns, n)` less their origin, with 0 in absent rows; and the origin."""
        if self.heaviest is None:
            return self.masked(xp, x), xp.zeros_like(x[..., 0])
        row = self.heaviest[(*[None] * (x.ndim - 1 - self.heaviest.ndim), ..., None)]
        shift = xp.take_along_axis(x, row, axis=-1)
        return self.masked(xp, x - shift), shift[..., 0]

    def across(self) -> "Weighting":
        """The same, for the rows of a matrix."""
        return tree_map(lambda a: a[..., None, :], self)

    def masked(self, xp: Backend, x: Real) -> Real:
        """Columns with 0 in the rows that are absent."""
        return x if self.present is None else dd.choose(xp, self.present[..., None, :], x, 0.0)

    def mean(self, xp: Backend, v: Real) -> Real:
        """The weighted mean of values for each row, `(..., n)`."""
        return dd.dot(xp, v, self._share_like(xp, v))

    def centred(self, xp: Backend, v: Real) -> Real:
        """Pv: values for each row, `(..., n)`, less their mean."""
        return v if self.heaviest is None else v - self.mean(xp, v)[..., None]

    def balanced(self, xp: Backend, a: Real) -> Real:
        """P'a: what to multiply uncentred rows by, for the combination `a` of the centred ones."""
        if self.heaviest is None:
            return a
        return a - self._share_like(xp, a) * dd.total(xp, a, -1)[..., None]

    def _share_like(self, xp: Backend, a: Real) -> Real:
        """The shares, which add up to 1 in the precision of `a`."""
        if not isinstance(a, dd.DoubleDouble):
            return self.share
        share = dd.as_double_double(xp, self.share)
        return share / dd.total(xp, share, -1)[..., None]


@record
class Dual:
    """The fits' weights, responses and penalties: all but X."""

    weighting: Weighting
    origin: Origin  # That of y, with the count and the status of the rows.
    root_weight: Array
    y: Array  # (..., n): over `unit`, like the shift; 0 in absent rows
    y_shift: Array
    unit: Array  # A power of two.
    mean_penalty: Array  # μ
    has_intercept: bool = static()

    @property
    def v(self) -> Array:
        """y less its origin."""
        return self.y - self.y_shift[..., None]

    def is_absent(self, xp: Backend) -> Array:
        """Which rows do not count, `(..., n)`."""
        share, present = self.weighting.share, self.weighting.present
        return xp.zeros_like(share, dtype=xp.bool) if present is None else ~present

    def penalties(self, xp: Backend) -> Array:
        """μ / s for each row. That of a row too light to matter is capped."""
        least = float(xp.finfo(self.y.dtype).smallest_normal) ** 0.5
        return self.mean_penalty[..., None] / xp.clip(self.weighting.share, min=least)


def dual_of(xp: Backend, rows: Rows, model: LinearModel, ridge: Array | None) -> Dual:
    """Read the weights and y. X is read only for its gaps."""
    rows = rows.with_gaps_in_weights(xp)
    rows = replace(rows, x=rows.x[..., :0], shares_x=False)
    origin, block = xp.constant(find_origin(xp, rows)), rows.block(xp, 0, 1, rows.n)
    w = relative_weights(xp, block, origin.root_unit)
    w = xp.ones_like(block.y[..., :1, :]) if w is None else xp.where(xp.isfinite(w), xp.abs(w), 0.0)
    weight = positive_or_one(xp, xp.sum(w, axis=-1))
    present = None if block.w is None else block.w != 0
    heaviest = xp.argmax(w, axis=-1, keepdims=True) if model.has_intercept else None

    peak = xp.constant(xp.max(xp.abs(block.y), axis=-1))
    is_finite, least = xp.isfinite(peak), float(xp.finfo(peak.dtype).smallest_normal)
    status = xp.maximum(origin.status, flag(xp, ~is_finite, Status.NONFINITE))
    status = xp.maximum(status, flag(xp, origin.count < model.min_obs, Status.TOO_FEW_ROWS))
    unit = xp.power_of_two(xp.where(is_finite & (peak > least), peak, 1.0))
    y = xp.where(is_finite[..., None], block.y, 0.0) / unit[..., None]
    y_shift = xp.where(is_finite, origin.y, 0.0) / unit * float(model.has_intercept)

    penalty = xp.zeros_like(weight)
    if ridge is not None:
        is_bad = ~((ridge >= 0) & (ridge < math.inf))
        status = xp.maximum(status, flag(xp, is_bad, Status.BAD_WEIGHTS))
        root_unit = xp.astype(origin.root_unit, ridge.dtype)  # Either may be float64.
        penalty = xp.astype(xp.where(is_bad, 1.0, ridge) / root_unit / root_unit, y.dtype) / weight
    root_weight = xp.sqrt(weight) * xp.astype(origin.root_unit, y.dtype)
    weighting = Weighting(w / weight[..., None], present, heaviest)
    origin = replace(origin, status=status)
    return Dual(weighting, origin, root_weight, y, y_shift, unit, penalty, model.has_intercept)


def row_products(
    xp: Backend, rows: Rows, weighting: Weighting, blocking: Blocking = WHITENED
) -> tuple[Array, Array]:
    """The products of the rows about their origin, `(..., n, n)`; and the origin's squared norm."""

    def products(xp: Backend, x: Array, _: Array, weighting: Weighting) -> tuple[Array, Array]:
        z, shift = weighting.deviations(xp, x)
        z = xp.where(xp.isfinite(z), z, 0.0) if blocking is AT_ONCE else z
        return xp.gram(z), xp.inner(shift, shift)

    gram, shift_square = accumulate_columns(xp, rows, blocking, products, None, weighting)
    return gram, shift_square


def exact_row_products(xp: Backend, rows: Rows, weighting: Weighting, units: Array) -> Real:
    """`row_products` in double-double. `units` are powers of two near the norm of each row."""

    def products(xp: Backend, x: Array, _: Array, *per_fit: Array) -> tuple[Real]:
        return (dd.sliced_gram(xp, dd.slices(xp, exact_deviations(xp, x, *per_fit), -2)),)

    (gram,) = accumulate_columns(xp, rows, DOUBLE_DOUBLE, products, None, weighting, units)
    return gram.scaled(units[..., None] * units[..., None, :])


def exact_deviations(xp: Backend, x: Array, weighting: Weighting, units: Array) -> Real:
    """`Weighting.deviations` in double-double, with each row over its unit."""
    shift = weighting.deviations(xp, x)[1][..., None]
    return weighting.masked(xp, dd.two_sum(x, -shift)).scaled(1 / units[..., None, :])


def dual_matrix(xp: Backend, dual: Dual, products: Real) -> tuple[Real, Array]:
    """The matrix of the equations, and for each row the size of the terms of its diagonal entry."""
    weighting, penalties = dual.weighting, dual.penalties(xp)
    squares = xp.diagonal(rounded(products))
    if dual.has_intercept:
        mean_square = ones_weight(xp, dual, products)
        # The products are symmetric, so the means of their rows are those of their columns.
        means = weighting.across().mean(xp, products)
        rest = weighting.centred(xp, means) - mean_square
        products, squares = products - means[..., None] - rest[..., None, :], squares + mean_square
    return products + xp.identity(penalties) * penalties[..., None], squares + penalties


def ones_weight(xp: Backend, dual: Dual, products: Real) -> Array:
    """c, as `(..., 1)`: the mean square of the rows, which leaves M no worse conditioned."""
    mean_square = dual.weighting.mean(xp, xp.diagonal(rounded(products)))[..., None]
    return xp.constant(positive_or_one(xp, mean_square)) * float(dual.has_intercept)


def sum_error(xp: Backend, rows: Rows, is_exact: bool = False) -> float:
    """The relative error of an entry of the matrix."""
    if is_exact:
        return dd.DOUBLE_DOUBLE_ERROR * float(xp.finfo(rows.dtype).eps) ** 2
    return WHITENED.relative_error(xp, rows.k, rows.n, rows.dtype)
