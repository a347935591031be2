"""Robust covariances, from a second pass over the rows.

In whitened coordinates the bread of the sandwich is the identity, so only the meat is left: the
cross products of the rows' scores. The classical estimate of it is the identity over `df_resid`.
"""

import functools
from collections.abc import Callable
from typing import Any

from .._backend import Array, Backend, Pick, record, tree_map
from . import statistics
from .accuracy import promise
from .dependence import dependent_products
from .derivative import finite_rows, harmless
from .equations import ROUNDING
from .solve import Model, Solution
from .source import AT_ONCE, Block, Plan, Source, where_fits
from .status import has_failed
from .whitening import Whitened, amplification, leverage, whitened, whitened_exactly, with_first

_BLOCK_ROWS = 2048  # Squares of one sign lose at most 256 eps in a run, far within the promise.


@record
class Meat:
    """The covariance of the whitened terms, over the mean square of the residuals."""

    matrix: Array  # (..., p, p)
    df: Array  # For tests, as floats. 0 where the rows cannot tell the covariance.


def sandwich(xp: Backend, rows: Source, model: Model, solution: Solution) -> Meat:
    """The meat of each fit, with double words for those whose rounding would show."""
    meat, in_doubt = xp.run(_plain, rows, model, solution)
    return (
        xp.run(_mended, rows, model, solution, meat, in_doubt) if xp.may_be_any(in_doubt) else meat
    )


def smooth_sandwich(xp: Backend, meat: Meat, rows: Source, model: Model, s: Solution) -> Meat:
    """The same meat, as a function of the rows and their solution."""
    s = harmless(xp, s)

    def terms(xp: Backend, block: Block, s: Solution) -> tuple[Array, ...]:
        return score_products(xp, block, whitened(xp, finite_rows(xp, block), s, model), s, model)

    found = scaled_meat(xp, s, model, *rows.fold(xp, AT_ONCE, terms, s))
    return Meat(xp.with_value(found.matrix, meat.matrix), meat.df)


def score_products(
    xp: Backend, block: Block, rows: Whitened, s: Solution, model: Model
) -> tuple[Array, Array]:
    """The sum of the scores' cross products; and a count, of clusters or rows of leverage 1."""
    scores, count = row_scores(xp, rows, s, model)
    if model.cov.startswith("HC"):
        return xp.gram(scores), count
    return dependent_products(xp, scores, rows.share != 0, block, model.lags)


def row_scores(xp: Backend, rows: Whitened, s: Solution, model: Model) -> tuple[Array, Array]:
    """Each row's pull on the terms, and the number of rows whose pull cannot be told."""
    pull, is_told = rows.share * rows.residuals, xp.ones_like(rows.share, dtype=xp.bool)
    if model.cov in ("HC2", "HC3"):
        h, is_told = leverage(xp, rows, s)
        room = xp.where(is_told, 1 - h, 1.0)
        pull = pull / (room if model.cov == "HC3" else xp.sqrt(room))
    return rows.terms * pull[..., None], xp.count_nonzero(~is_told, axis=-1)


def scaled_meat(xp: Backend, s: Solution, model: Model, products: Array, count: Array) -> Meat:
    """The meat from the totals of `score_products`, with its small-sample factor."""
    df = statistics.freedom(xp, s, model)
    n, count = (xp.astype(a, df.dtype) for a in (s.design.count, count))
    factor = n / xp.clip(df, min=1.0) if model.cov == "HC1" else xp.ones_like(df)
    if model.cov == "cluster":
        factor = count / xp.clip(count - 1, min=1.0) * (n - 1) / xp.clip(df, min=1.0)
        df = xp.where(df > 0, count - 1, 0.0)
    elif model.cov.startswith("HC"):
        df = xp.where(count > 0, 0.0, df)
    failed = has_failed(s.status)
    matrix = xp.where(failed[..., None, None], 0.0, products * factor[..., None, None])
    return Meat(matrix, xp.where(failed, 0.0, df))


def needs_double_words(xp: Backend, s: Solution) -> Array:
    """Where rounding each whitened row would break the promise for standard errors."""
    eps, design = float(xp.finfo(s.coef.dtype).eps), s.design
    size = xp.inner(xp.abs(s.coef), design.spread + xp.abs(design.offset)) + xp.abs(s.level)
    rms = s.unit * xp.sqrt(s.unexplained)
    error = 4 * eps * (size + amplification(xp, s) * rms)
    is_rounding = rms <= ROUNDING * eps * (size + xp.abs(s.y_shift))
    return (error > promise(xp, s.coef.dtype).stderr * rms) & ~is_rounding & ~has_failed(s.status)


def whitened_products(xp: Backend, block: Block, s: Solution, model: Model) -> tuple[Array, Array]:
    """The normal equations of the residuals on the exactly whitened terms."""
    terms, residuals, share = whitened_exactly(xp, block, s, model)
    weighted = (terms * share[..., None]).mT
    return weighted @ terms, xp.matvec(weighted, residuals)


def correction(
    xp: Backend, s: Solution, model: Model, gram: Array, moment: Array
) -> tuple[Array, Array]:
    """What rounding the solution left undone: a last turn of the terms, and a last step."""
    aliased = with_first(xp, 0.0, xp.astype(s.design.aliased, gram.dtype), model)
    identity = xp.eye(gram.shape[-1], dtype=gram.dtype, device=xp.device(gram))
    turn = xp.inverse_cholesky(gram + identity * aliased[..., None])
    return turn, xp.matvec(turn, xp.matvec(turn.mT, moment))


def corrected(
    xp: Backend, block: Block, s: Solution, model: Model, turn: Array, step: Array
) -> Whitened:
    """The exactly whitened rows, after the `correction`."""
    terms, residuals, share = whitened_exactly(xp, block, s, model)
    return Whitened(terms @ turn, residuals - xp.matvec(terms, step), share)


def _plain(xp: Backend, rows: Source, model: Model, s: Solution) -> tuple[Meat, Array]:
    s = harmless(xp, s)
    totals = _totals(xp, rows, model, 1, functools.partial(whitened, model=model), s)
    return scaled_meat(xp, s, model, *totals), needs_double_words(xp, s)


def _mended(
    xp: Backend, rows: Source, model: Model, solution: Solution, old: Meat, flags: Array
) -> Meat:
    def compute(pick: Pick, before: Meat) -> Meat:
        some, s = rows.take(pick), harmless(xp, tree_map(pick, solution))
        equations = functools.partial(whitened_products, model=model)
        turn, step = correction(xp, s, model, *some.fold(xp, Plan(_BLOCK_ROWS, 32), equations, s))

        def rows_of(xp: Backend, block: Block, s: Solution, turn: Array, step: Array) -> Whitened:
            return corrected(xp, block, s, model, turn, step)

        products, count = _totals(xp, some, model, 16, rows_of, s, turn, step)
        new = scaled_meat(xp, s, model, products, count)
        return where_fits(xp, pick(flags), new, before)

    return xp.redo(flags, compute, old, *rows.chunks(xp))


def _totals(
    xp: Backend,
    rows: Source,
    model: Model,
    copies: int,
    rows_of: Callable[..., Whitened],
    *own: Any,
) -> tuple[Array, ...]:
    def terms(xp: Backend, block: Block, s: Solution, *rest: Any) -> tuple[Array, ...]:
        return score_products(xp, block, rows_of(xp, block, s, *rest), s, model)

    # Each target has scores of its own. Rows that depend on each other must be seen together.
    copies *= 2 * (rows.k + 1 if rows.sharing > 1 else 1)
    block_rows = _BLOCK_ROWS if model.cov.startswith("HC") else AT_ONCE.block_rows
    return rows.fold(xp, Plan(block_rows, copies), terms, *own)
