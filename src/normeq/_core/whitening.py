"""Rows in the coordinates where a fit is trivial: terms that are uncorrelated, of mean square 1.

The terms are a 1, if there is an intercept, and then the columns. An aliased column's is 0.
"""

from typing import NamedTuple

from .._backend import Array, Backend, tree_map
from .accuracy import promise
from .moments import relative_weights
from .prediction import residuals
from .solve import Model, Solution, kept_factor
from .source import Block
from .wide import Wide, sliced_product, slices, two_sum, widened


class Whitened(NamedTuple):
    """A block of rows. One that is absent has a share of 0."""

    terms: Array  # (..., n, p)
    residuals: Array  # (..., n), over their root mean square
    share: Array  # (..., n), of the fit's weight


def with_first(xp: Backend, first: Array | float, rest: Array, model: Model) -> Array:
    """The intercept's entry, if there is one, before those of the columns."""
    if not model.has_intercept:
        return rest
    zero = xp.zeros((*rest.shape[:-1], 1), dtype=rest.dtype, device=xp.device(rest))
    first = zero + (first if isinstance(first, float) else first[..., None])
    return xp.concat([first, xp.broadcast_to(rest, (*first.shape[:-1], rest.shape[-1]))], axis=-1)


def whitened(xp: Backend, block: Block, s: Solution, model: Model) -> Whitened:
    """The rows, in working precision."""
    z = xp.deviations(xp.deviations(block.x, s.design.shift), s.design.offset)
    return _assembled(
        xp, block, s, model, z @ kept_factor(xp, s), residuals(xp, s, block.x, block.y)
    )


def whitened_exactly(xp: Backend, block: Block, s: Solution, model: Model) -> Whitened:
    """The rows, where the products that whiten them cancel too much for working precision."""
    design = s.design
    unit = xp.power_of_two(xp.where(design.spread > 0, design.spread, 1.0))[..., None, :]
    z = two_sum(block.x / unit, -design.shift[..., None, :] / unit)
    z = tree_map(lambda a: xp.where(design.aliased[..., None, :], 0.0, a), z)

    def times(a: Wide, columns: Array) -> Wide:
        if not columns.shape[-2]:
            return widened(xp, a.hi @ columns)
        b = slices(xp, widened(xp, columns), -2)
        return sliced_product(lambda a, b: a @ b, slices(xp, a, -1), b)

    u = times(z - design.offset[..., None, :] / unit, kept_factor(xp, s) * unit.mT)
    y_unit = xp.power_of_two(rms(xp, s))[..., None]
    v = two_sum(block.y / y_unit, -s.y_shift[..., None] / y_unit) - s.level[..., None] / y_unit
    r = v - times(z, (s.coef / y_unit)[..., None] * unit.mT)[..., 0]
    return _assembled(xp, block, s, model, u.hi, r.hi * y_unit)


def rms(xp: Backend, s: Solution) -> Array:
    """The root mean square of the residuals, or their unit where it is 0."""
    return s.unit * xp.sqrt(xp.where(s.unexplained > 0, s.unexplained, 1.0))


def leverage(xp: Backend, rows: Whitened, s: Solution) -> tuple[Array, Array]:
    """Each row's leverage, and whether it is below 1 by more than its error."""
    h = rows.share * xp.inner(rows.terms, rows.terms)
    error = promise(xp, h.dtype).coef + float(xp.finfo(h.dtype).eps) * amplification(xp, s)
    return h, 1 - h > 4 * error[..., None]


def inflation(xp: Backend, s: Solution) -> Array:
    """The variance inflation factors, which are 0 for aliased columns."""
    standard = kept_factor(xp, s) * s.design.spread[..., None]
    return xp.inner(standard, standard)


def amplification(xp: Backend, s: Solution) -> Array:
    """By how much whitening magnifies the rounding of a row."""
    return xp.sqrt(1 + xp.sum(inflation(xp, s), axis=-1))


def _assembled(
    xp: Backend, block: Block, s: Solution, model: Model, u: Array, r: Array
) -> Whitened:
    share = relative_weights(xp, block, s.design.root_weight)
    if share is None:
        share = (1 / s.design.root_weight**2)[..., None] * xp.ones_like(
            block.x[..., 0] if u.shape[-1] else r
        )
    else:  # An absent row's zeros may lie so far from the data that they overflow.
        u, r = xp.where(share[..., None] != 0, u, 0.0), xp.where(share != 0, r, 0.0)
    return Whitened(with_first(xp, 1.0, u, model), r / rms(xp, s)[..., None], share)
