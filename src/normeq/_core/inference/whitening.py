"""Rows in the coordinates where a fit is trivial.

With T the factor of the design and W the total weight, row i becomes

    u_i = √(w_i / W) [1, (x_i - mean) T],    r_i = √(w_i / W) residual_i / rms.

Then U'U = I, U'r = 0 and r'r = 1, and the row's leverage is |u_i|². The 1 is there only with an
intercept, and an aliased column's entry is 0.
"""

from typing import TypeAlias

from ..._backend import Array, Backend, replace
from ..arithmetic.double_double import DoubleDouble, Real, choose, matmul, square_root, two_sum
from ..arithmetic.guards import positive_or_one
from ..arithmetic.rounding import epsilon, promise
from ..data.problems import Block
from ..solve.solution import Design, LinearModel, Solution, kept_factor, variance_inflation
from .prediction import residuals

Whitened: TypeAlias = tuple[Real, Real, Array]
"""U, `(..., n, p)`; r, `(..., n)`; and whether each row is present. An absent row is all zeros."""


def whitened(xp: Backend, block: Block, s: Solution, model: LinearModel) -> Whitened:
    """A block's whitened rows and residuals, in working precision."""
    block = replace(block, x=model.selected(xp, block.x))
    z = xp.deviations(xp.deviations(block.x, s.design.shift), s.design.offset)
    terms = with_first(xp, 1.0, xp.transformed(z, kept_factor(xp, s)), model)
    r = residuals(xp, s, block.x, block.y) / residual_scale(xp, s)[..., None]
    return _weighted(xp, block, terms, r, root_shares(xp, block, s.design))


def root_shares(xp: Backend, block: Block, design: Design) -> Array:
    """The root of each row's share of the weight. That of an absent row means nothing."""
    root_weight = design.root_weight[..., None]
    if block.w is None:
        return 1 / root_weight
    root = xp.sqrt(positive_or_one(xp, block.w)) / xp.astype(root_weight, block.w.dtype)
    return xp.astype(root, block.x.dtype, copy=False)


def whitened_exactly(xp: Backend, block: Block, s: Solution, model: LinearModel) -> Whitened:
    """`whitened` in double-double, for the line and the factor as they are stored."""
    design, unit = s.design, _column_units(xp, s)
    z = two_sum(block.x / unit, -design.shift[..., None, :] / unit)
    z = z if block.x_low is None else z + block.x_low / unit
    z = choose(xp, ~design.aliased[..., None, :], z, 0.0)
    u = matmul(xp, z - design.offset[..., None, :] / unit, kept_factor(xp, s) * unit.mT)
    terms = DoubleDouble(with_first(xp, 1.0, u.hi, model), with_first(xp, 0.0, u.lo, model))

    y_rms = residual_scale(xp, s)[..., None]
    y_unit = xp.power_of_two(y_rms)
    v = two_sum(block.y / y_unit, -s.y_shift[..., None] / y_unit)
    v = v if block.y_low is None else v + block.y_low / y_unit
    v = v - s.centred_intercept[..., None] / y_unit
    r = (v - matmul(xp, z, (s.coef / y_unit)[..., None] * unit.mT)[..., 0]) * (y_unit / y_rms)

    root_weight = design.root_weight[..., None]
    if block.w is None:
        return _weighted(xp, block, terms, r, 1 / root_weight)
    w = positive_or_one(xp, block.w)
    near_root = xp.power_of_two(xp.sqrt(w))
    rest, scale = w / near_root / near_root, near_root / xp.astype(root_weight, w.dtype)
    rest, scale = (xp.astype(a, y_rms.dtype) for a in (rest, scale))
    return _weighted(xp, block, terms, r, square_root(xp, rest) * scale)


def terms_on_whitened(xp: Backend, s: Solution, model: LinearModel) -> Array:
    """The intercept and each slope on the whitened terms, as the rows of `(..., p, p)`."""
    return _with_intercept(xp, -s.design.whitened_mean, kept_factor(xp, s), model, 1.0)


def terms_on_whitened_exactly(xp: Backend, s: Solution, model: LinearModel) -> DoubleDouble:
    """`terms_on_whitened` in double-double, to match `whitened_exactly`."""
    design, unit, factor = s.design, _column_units(xp, s), kept_factor(xp, s)
    mean = two_sum(design.shift[..., None, :] / unit, design.offset[..., None, :] / unit)
    mean = choose(xp, ~design.aliased[..., None, :], mean, 0.0)
    centre = -matmul(xp, mean, factor * unit.mT)[..., 0, :]
    hi = _with_intercept(xp, centre.hi, factor, model, 1.0)
    return DoubleDouble(hi, _with_intercept(xp, centre.lo, xp.zeros_like(factor), model, 0.0))


def with_first(xp: Backend, first: Array | float, rest: Array, model: LinearModel) -> Array:
    """The intercept's entry, if there is one, before those of the columns."""
    if not model.has_intercept:
        return rest
    zero = xp.zeros((*rest.shape[:-1], 1), dtype=rest.dtype, device=xp.device(rest))
    first = zero + (first if isinstance(first, float) else first[..., None])
    return xp.concat([first, xp.broadcast_to(rest, (*first.shape[:-1], rest.shape[-1]))], axis=-1)


def is_term(xp: Backend, s: Solution, model: LinearModel) -> Array:
    """Which of the p terms are not aliased."""
    return with_first(xp, 1.0, xp.astype(~s.design.aliased, s.coef.dtype), model) > 0


def residual_scale(xp: Backend, s: Solution) -> Array:
    """The scale of the residuals: their root mean square, unless that is lost in rounding."""
    return s.unit * xp.sqrt(squared_scale(xp, s))


def squared_scale(xp: Backend, s: Solution) -> Array:
    """The square of `residual_scale`, over `unit**2`. It is never 0."""
    least = epsilon(xp, s.unit) ** 2 * s.explained
    return xp.where(s.unexplained > least, s.unexplained, positive_or_one(xp, least))


def leverage(xp: Backend, u: Array, s: Solution) -> tuple[Array, Array]:
    """The leverage h of each whitened row, and whether it is below 1 by more than its error."""
    h = xp.inner(u, u)
    error = promise(xp, h.dtype).coef + epsilon(xp, h) * amplification(xp, s)
    return h, 1 - h > 4 * error[..., None]


def amplification(xp: Backend, s: Solution) -> Array:
    """By how much whitening magnifies the rounding of a row."""
    return xp.sqrt(1 + xp.sum(variance_inflation(xp, s), axis=-1))


def _weighted(xp: Backend, block: Block, terms: Real, r: Real, root: Real) -> Whitened:
    terms, r = terms * root[..., None], r * root
    if block.w is None:
        return terms, r, xp.ones_like(block.y, dtype=xp.bool)
    # An absent row's zeros may lie so far from the data that they overflow.
    is_present = block.w != 0
    return choose(xp, is_present[..., None], terms, 0.0), choose(xp, is_present, r, 0.0), is_present


def _with_intercept(
    xp: Backend, centre: Array, factor: Array, model: LinearModel, one: float
) -> Array:
    slopes = with_first(xp, 0.0, factor, model)
    if not model.has_intercept:
        return slopes
    return xp.concat([with_first(xp, one, centre, model)[..., None, :], slopes], axis=-2)


def _column_units(xp: Backend, s: Solution) -> Array:
    """Powers of two near the spread of each column, `(..., 1, k)`."""
    return xp.power_of_two(positive_or_one(xp, s.design.spread))[..., None, :]
