"""The scores of a robust covariance, and their sums over a block of rows.

In whitened coordinates (see `whitening`) the score of row i is u_i r_i g_i. The adjustment g_i is
1 / (1 - h_i) for HC3, the root of that for HC2, and otherwise 1. A pass sums the outer products of
the scores, or of their totals (see `dependence`), along with the sums that bound their error.
"""

import functools
from typing import Any, NamedTuple

from ..._backend import Array, Backend, record, tree_map
from ..arithmetic.double_double import DoubleDouble, Real, dot, matmul, rounded
from ..data.problems import Block, RowSource
from ..data.tiles import map_block, sum_in_blocks
from ..solve.solution import LinearModel, Solution
from .dependence import dependent_totals
from .whitening import leverage, whitened, whitened_exactly


@record
class Correction:
    """A step of iterative refinement in whitened coordinates, and the errors that it leaves."""

    step: Array  # (..., p): the regression of r on U, which should be 0
    shrinkage: Array  # (..., p, p): I - (U'U)⁻¹, which should be 0
    terms: Array  # (..., p, p): the intercept and slopes on the whitened terms, as columns
    residual_error: Array  # That of r_i, over |u_i|.
    leverage_error: Array  # That of h_i, over h_i.


class Checks(NamedTuple):
    """The sums that bound the error of scores in working precision."""

    saturated: Array  # The number of rows whose leverage is 1 within its error.
    gram: Array  # U'U
    moment: Array  # U'r
    through_residuals: Array  # The scores' squared error, if each r_i is off by |u_i|.
    through_leverage: Array  # The same, if each h_i is off by h_i.


class ExactChecks(NamedTuple):
    """The sums that bound the error of scores in double-double."""

    saturated: Array
    error: Array  # (..., p): the squared error of each term's scores
    independent: Array  # (..., p): each term's variance, were the rows independent


def is_dependent(model: LinearModel) -> bool:
    """Whether scores are added up before they are squared."""
    return not model.cov.startswith("HC")


def with_each_key(rows: RowSource, model: LinearModel) -> list[RowSource]:
    """The rows for each meat that is needed: with two ways, by a, by b and by their pairs."""
    return [rows.with_key(i) for i in range(3)] if model.is_two_way else [rows]


def score_sums(
    xp: Backend, block: Block, model: LinearModel, s: Solution, basis: Real, correction: Any
) -> tuple[Array, ...]:
    """The outer products in this basis, the number of keys, and the checks."""
    values, is_present, checks = row_scores(xp, block, model, s, correction)
    keys = xp.zeros_like(checks[0])
    if is_dependent(model):
        values, keys = dependent_totals(xp, values, is_present, block, model.lags)
    return outer_products(xp, values, basis), keys, *checks


def row_scores(
    xp: Backend, block: Block, model: LinearModel, s: Solution, correction: Correction | None
) -> tuple[Real, Array, tuple[Array, ...]]:
    """The scores `(..., n, p)`, which rows are present, and `Checks`; exactly, if corrected."""
    if correction is not None:
        return _exact_scores(xp, block, model, s, correction)
    u, r, is_present = whitened(xp, block, s, model)
    h, is_below_1 = leverage(xp, u, s)
    one_minus_h, g, saturated = _leverage_adjustment(xp, model, 1 - h, is_below_1)
    adjusted, by_r, by_h = r, h, h[..., :0]  # The last two: how errors in r and h reach the scores.
    if g is not None:
        adjusted, by_r = r * g, h * g
        by_h = adjusted / one_minus_h * h
    gram, moment = outer_products(xp, u, None), xp.matvec(u.mT, r)
    checks = Checks(saturated, gram, moment, xp.inner(by_r, by_r), xp.inner(by_h, by_h))
    return u * adjusted[..., None], is_present, tuple(checks)


def exact_equations(
    xp: Backend, block: Block, model: LinearModel, s: Solution
) -> tuple[DoubleDouble, DoubleDouble]:
    """U'U and U'r in double-double."""
    u, r, _ = whitened_exactly(xp, block, s, model)
    transposed = tree_map(lambda a: a.mT, u)
    return matmul(xp, transposed, u), matmul(xp, transposed, r[..., None])[..., 0]


def outer_products(xp: Backend, rows: Real, basis: Real | None) -> Array:
    """The Gram matrix of `rows @ basis`, summed in blocks. Only that product must be exact."""

    def of_block(xp: Backend, rows: Real, basis: Real | None) -> Array:
        return xp.gram(rounded(rows if basis is None else matmul(xp, rows, basis)))

    return sum_in_blocks(xp, of_block, rows, basis)


def _exact_scores(
    xp: Backend, block: Block, model: LinearModel, s: Solution, c: Correction
) -> tuple[Real, Array, tuple[Array, ...]]:
    u, r, is_present = map_block(xp, functools.partial(whitened_exactly, model=model), block, s)
    r = r - xp.matvec(u.hi, c.step)
    h = dot(xp, u, u) - xp.inner(u.hi @ c.shrinkage, u.hi)
    one_minus_h, h_error = (-h + 1.0).hi, c.leverage_error[..., None]
    is_below_1 = one_minus_h > 4 * h_error
    one_minus_h, g, saturated = _leverage_adjustment(xp, model, one_minus_h, is_below_1)
    error = c.residual_error[..., None] * xp.sqrt(xp.abs(h.hi))
    if g is not None:
        r = r * g
        error = error * g + xp.abs(r.hi) * h.hi * (h_error / one_minus_h)
    squares = ((u.hi @ c.terms) ** 2).mT
    checks = ExactChecks(saturated, xp.matvec(squares, error**2), xp.matvec(squares, r.hi**2))
    return u * r[..., None], is_present, tuple(checks)


def _leverage_adjustment(
    xp: Backend, model: LinearModel, one_minus_h: Array, is_below_1: Array
) -> tuple[Any, Any, Array]:
    """1 - h and g, which are None where g is 1, and the number of rows that have no g."""
    if model.cov not in ("HC2", "HC3"):
        return None, None, xp.count_nonzero(is_below_1[..., :0], axis=-1)
    one_minus_h = xp.where(is_below_1, one_minus_h, 1.0)
    g = 1 / (one_minus_h if model.cov == "HC3" else xp.sqrt(one_minus_h))
    return one_minus_h, g, xp.count_nonzero(~is_below_1, axis=-1)
