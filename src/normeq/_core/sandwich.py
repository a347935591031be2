"""Robust covariances: (X'WX)⁻¹ M (X'WX)⁻¹.

In whitened coordinates the bread is the identity, so only the meat M is left: the outer products
of the rows' scores (see `scores`). A combination c of the whitened terms has the variance c'Mc.
The classical estimate of M is the identity over `df_resid`.

Each fit takes as many of these steps as it needs to keep the promise for standard errors.

1. Sum M in working precision, and estimate the error of the scores.
2. If c'Mc can cancel, as when one group is much quieter than another, sum again along the
   eigenvectors of M and along each term, where nothing is left to cancel.
3. If the scores themselves are too rough, as they are at a row of high leverage, correct the
   solution and do the same in double words.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from .._backend import Array, Backend, Pick, record, tree_map
from . import statistics
from .accuracy import promise
from .derivative import finite_rows, harmless
from .equations import ROUNDING
from .perfect import is_perfect, line_size, y_rounding
from .scores import (
    WIDE_COPIES,
    Checks,
    Correction,
    ExactChecks,
    block_rows,
    exact_equations,
    is_dependent,
    score_sums,
)
from .solve import Model, Solution
from .source import AT_ONCE, Block, Plan, Source, where_fits
from .status import has_failed
from .whitening import amplification, is_term, rms, terms_on_whitened, terms_on_whitened_exactly
from .wide import Real, Wide, widened


@record
class Meat:
    """The covariance of the whitened terms, over `whitening.mean_square`."""

    rotation: Array  # (..., p, p): orthogonal
    matrix: Array  # (..., p, p): `rotation' M rotation`
    of_terms: Array  # (..., p): c'Mc / c'c for the intercept and each slope; 0 where it vanishes
    noise: Array  # The error of √(c'Mc) where |c| is 1.
    df: Array  # For tests, as floats. 0 where the rows cannot tell the covariance.
    is_classical: Array  # Where the residuals are all 0, and so have no pattern to weigh.


@record
class Estimate:
    """A meat, and what may be wrong with it."""

    meat: Meat
    may_cancel: Array
    is_rough: Array


class Passes(Protocol):
    """The sums of `scores` over all the rows of each fit, wherever those rows are."""

    def exact_equations(self, s: Solution) -> tuple[Any, ...]: ...

    def score_sums(self, s: Solution, basis: Real, correction: Any) -> tuple[Any, ...]: ...


def sandwich(xp: Backend, rows: Source, model: Model, s: Solution) -> tuple[Meat, Array]:
    """The meat of each fit, and whether it misses the promise even so."""
    estimate = xp.run(_first, rows, model, s)
    # Step 3 does the work of step 2 as well, so a traced fit need not compile both.
    if not xp.is_traced(estimate.may_cancel) and xp.may_be_any(estimate.may_cancel):
        estimate = xp.run(_rotated, rows, model, s, estimate)
    if xp.may_be_any(estimate.may_cancel) or xp.may_be_any(estimate.is_rough):
        estimate = xp.run(_exact, rows, model, s, estimate)
    return estimate.meat, estimate.is_rough


def smooth_sandwich(
    xp: Backend, found: tuple[Meat, Array], rows: Source, model: Model, s: Solution
) -> tuple[Meat, Array]:
    """The same meat, as a function of the rows and their solution."""
    (meat, is_rough), s = found, harmless(xp, s)

    def sums(xp: Backend, block: Block, s: Solution) -> tuple[Array, ...]:
        return score_sums(xp, finite_rows(xp, block), model, s, None, None)[:2]

    products, keys = rows.fold(xp, AT_ONCE, sums, s)
    matrix = products * _small_sample_factor(xp, s, model, keys)[..., None, None]
    matrix = where_fits(xp, meat.is_classical, 0.0, matrix)
    of_terms = _per_unit_norm(xp, matrix, _unit_terms(xp, s, model)[0])
    smooth = replace(
        meat,
        matrix=xp.with_value(meat.rotation.mT @ matrix @ meat.rotation, meat.matrix),
        of_terms=xp.with_value(of_terms, meat.of_terms),
    )
    return smooth, is_rough


def in_working_precision(
    xp: Backend, passes: Passes, model: Model, s: Solution, before: Meat | None = None
) -> Estimate:
    """Step 1, or step 2 if the meat of step 1 is given."""
    eps = float(xp.finfo(s.coef.dtype).eps)
    terms, _ = _unit_terms(xp, s, model)
    rotation = _identity(xp, terms) if before is None else _eigenvectors(xp, before)
    basis = None if before is None else _side_by_side(xp, rotation, terms.mT)
    products, keys, *sums = passes.score_sums(s, basis, None)
    checks = Checks(*sums)
    if before is None:
        matrix, of_terms = products, _per_unit_norm(xp, products, terms)
        may_cancel = _may_cancel(xp, matrix, is_term(xp, s, model))
    else:
        matrix, of_terms = _split(xp, products, terms)
        may_cancel = xp.zeros_like(s.status, dtype=xp.bool)

    # U'U - I and U'r show the error of the solution. The rest is the rounding of each row.
    excess = checks.gram - _kept_identity(xp, s, model)
    whitening_error = eps * amplification(xp, s)
    bread_error = _largest_entry(xp, excess) + whitening_error
    residual_error = eps * line_size(xp, s) / rms(xp, s) + _norm(xp, checks.moment)
    noise = bread_error * (_root_trace(xp, matrix) + xp.sqrt(checks.through_leverage))
    if is_dependent(model):  # Errors may have one sign throughout a total.
        noise = noise + residual_error + whitening_error + ROUNDING * eps
    else:
        noise = noise + residual_error * xp.sqrt(checks.through_residuals)

    holds = _keeps_promise(xp, of_terms, noise[..., None]) | ~is_term(xp, s, model)
    is_rough = ~xp.all(holds, axis=-1) | (checks.saturated > 0)
    meat = Meat(rotation, matrix, of_terms, noise, _freedom(xp, s, model, keys), _is_void(xp, s))
    return _finished(xp, s, model, keys, Estimate(meat, may_cancel, is_rough))


def in_double_words(
    xp: Backend, passes: Passes, model: Model, s: Solution, before: Meat
) -> Estimate:
    """Step 3. A variance that is 0 within its error is taken to be 0 by construction."""
    eps = float(xp.finfo(s.coef.dtype).eps)
    terms, unit = _unit_terms(xp, s, model)
    exact_terms = tree_map(lambda a: a / unit, terms_on_whitened_exactly(xp, s, model))
    c = _correction(xp, s, model, terms, *passes.exact_equations(s))
    rotation = _eigenvectors(xp, before)
    basis = tree_map(lambda q, t: _side_by_side(xp, q, t.mT), widened(xp, rotation), exact_terms)
    products, keys, *sums = passes.score_sums(s, basis - c.shrinkage @ basis.hi, c)
    checks, norms = ExactChecks(*sums), _squared_norms(xp, terms)
    matrix, of_terms = _split(xp, products, terms)

    noise = (c.leverage_error * _root_trace(xp, matrix))[..., None] + xp.sqrt(checks.error / norms)
    least = 4 * noise
    if is_dependent(model):
        noise = noise + (c.residual_error + c.leverage_error + (ROUNDING * eps) ** 2)[..., None]
        # Totals that cancel to within the rounding of their terms say nothing.
        least = 4 * noise + ROUNDING * eps * xp.sqrt(checks.independent / norms)
    vanishes = (of_terms <= least**2) | ~is_term(xp, s, model)
    is_saturated = checks.saturated > 0
    # As for sigma, a perfect fit need only keep its error below the rounding of y.
    df = xp.clip(statistics.freedom(xp, s, model), min=1.0)
    rounding = y_rounding(xp, s, 0.0) / rms(xp, s) / xp.sqrt(df)
    is_excused = is_perfect(xp, s, 0.0)[..., None] & (noise <= rounding[..., None] / 4)
    holds = vanishes | is_excused | _keeps_promise(xp, of_terms, noise)
    is_rough = ~xp.all(holds, axis=-1) & ~is_saturated
    is_exact = xp.all((vanishes & is_excused) | ~is_term(xp, s, model), axis=-1)
    meat = Meat(
        rotation=rotation,
        matrix=matrix,
        of_terms=xp.where(vanishes, 0.0, of_terms),
        noise=_largest_entry(xp, least[..., None]) / 2,
        df=xp.where(is_saturated, 0.0, _freedom(xp, s, model, keys)),
        is_classical=is_exact | _is_void(xp, s),
    )
    return _finished(xp, s, model, keys, Estimate(meat, xp.zeros_like(is_rough), is_rough))


def _correction(
    xp: Backend, s: Solution, model: Model, terms: Array, gram: Wide, moment: Wide
) -> Correction:
    """Solve the whitened normal equations. What they add is small, so its rounding is too."""
    eps = float(xp.finfo(terms.dtype).eps)
    excess = (gram - _kept_identity(xp, s, model)).hi
    factor = xp.inverse_cholesky(excess + _identity(xp, excess))
    inverse = factor @ factor.mT
    step = xp.matvec(inverse, moment.hi)
    wide_eps = ROUNDING * eps**2
    return Correction(
        step=step,
        shrinkage=inverse @ excess,
        terms=terms.mT,
        residual_error=wide_eps * line_size(xp, s) / rms(xp, s) + 2 * eps * _norm(xp, step),
        leverage_error=wide_eps * amplification(xp, s) + 4 * eps * _largest_entry(xp, excess),
    )


def _finished(xp: Backend, s: Solution, model: Model, keys: Array, found: Estimate) -> Estimate:
    """The estimate with its small-sample factor. Where no more can be had, nothing is in doubt."""
    meat, factor = found.meat, _small_sample_factor(xp, s, model, keys)
    robust = Meat(
        rotation=xp.broadcast_to(meat.rotation, meat.matrix.shape),
        matrix=meat.matrix * factor[..., None, None],
        of_terms=meat.of_terms * factor[..., None],
        noise=meat.noise * xp.sqrt(factor),
        df=xp.where(has_failed(s.status), 0.0, meat.df),
        is_classical=meat.is_classical,
    )
    is_classical = meat.is_classical
    if xp.may_be_any(is_classical):
        variance = 1 / xp.clip(statistics.freedom(xp, s, model), min=1.0)[..., None]
        identity, zero = _identity(xp, meat.matrix), xp.zeros_like(meat.noise)
        classical = Meat(
            identity, identity * variance[..., None], variance, zero, robust.df, is_classical
        )
        robust = where_fits(xp, is_classical, classical, robust)
    is_open = ~is_classical & (robust.df > 0)
    return Estimate(robust, found.may_cancel & is_open, found.is_rough & is_open)


def _is_void(xp: Backend, s: Solution) -> Array:
    """Whether a fit failed or its y is constant, so that there are no residuals to look at."""
    return has_failed(s.status) | (s.explained + s.unexplained == 0)


def _small_sample_factor(xp: Backend, s: Solution, model: Model, keys: Array) -> Array:
    df = xp.clip(statistics.freedom(xp, s, model), min=1.0)
    n, keys = (xp.astype(a, df.dtype) for a in (s.design.count, keys))
    if model.cov == "cluster":
        return keys / xp.clip(keys - 1, min=1.0) * (n - 1) / df
    return n / df if model.cov == "HC1" else xp.ones_like(df)


def _freedom(xp: Backend, s: Solution, model: Model, keys: Array) -> Array:
    """The degrees of freedom of tests. The totals of the keys add up to 0, which costs one."""
    df = statistics.freedom(xp, s, model)
    if not is_dependent(model):
        return df
    of_keys = xp.astype(keys, df.dtype) - 1
    if model.cov == "cluster":
        return xp.where(df > 0, of_keys, 0.0)
    return xp.minimum(df, of_keys) if model.has_periods else df


def _may_cancel(xp: Backend, matrix: Array, is_kept: Array) -> Array:
    """Whether the rounding of the entries of M could break the promise for some c'Mc.

    The loss is read off the diagonal of the inverse of M, once M is scaled to a unit diagonal.
    """
    matrix = xp.where(is_kept[..., None], matrix, _identity(xp, matrix))
    factor = xp.inverse_cholesky(matrix)
    loss = 1 + xp.sum(xp.diagonal(matrix) * xp.inner(factor, factor) - 1, axis=-1)
    error = block_rows(xp, matrix.dtype) / 8 * float(xp.finfo(matrix.dtype).eps)
    return ~(error * loss <= promise(xp, matrix.dtype).stderr)


def _keeps_promise(xp: Backend, variance: Array, noise: Array) -> Array:
    return (2 * noise / promise(xp, variance.dtype).stderr) ** 2 <= variance


def _eigenvectors(xp: Backend, meat: Meat) -> Array:
    """Those of M. LAPACK would raise for a matrix that is not finite."""
    matrix = xp.where(xp.isfinite(meat.matrix), meat.matrix, 0.0)
    return meat.rotation @ xp.linalg.eigh(matrix)[1]


def _unit_terms(xp: Backend, s: Solution, model: Model) -> tuple[Array, Array]:
    """The rows of `terms_on_whitened` over powers of two near their sizes, and those powers."""
    terms = terms_on_whitened(xp, s, model)
    size = _largest_entry(xp, xp.constant(terms)[..., None])[..., None]
    least = float(xp.finfo(size.dtype).smallest_normal)
    unit = xp.power_of_two(xp.where(size >= least, size, 1.0))
    return terms / unit, unit


def _per_unit_norm(xp: Backend, matrix: Array, rows: Array) -> Array:
    return xp.inner(rows @ matrix, rows) / _squared_norms(xp, rows)


def _split(xp: Backend, products: Array, terms: Array) -> tuple[Array, Array]:
    """`Meat.matrix` and `of_terms`, from the outer products along the rotation and the terms."""
    p = terms.shape[-1]
    return products[..., :p, :p], xp.diagonal(products)[..., p:] / _squared_norms(xp, terms)


def _squared_norms(xp: Backend, rows: Array) -> Array:
    """Those of the rows, and 1 for an aliased term's row of zeros."""
    squares = xp.inner(rows, rows)
    return xp.where(squares > 0, squares, 1.0)


def _side_by_side(xp: Backend, a: Array, b: Array) -> Array:
    return xp.concat(xp.broadcast_arrays(a, b), axis=-1)


def _identity(xp: Backend, like: Array) -> Array:
    return xp.eye(like.shape[-1], dtype=like.dtype, device=xp.device(like))


def _kept_identity(xp: Backend, s: Solution, model: Model) -> Array:
    """What U'U should be."""
    is_kept = xp.astype(is_term(xp, s, model), s.coef.dtype)
    return _identity(xp, is_kept) * is_kept[..., None]


def _largest_entry(xp: Backend, matrix: Array) -> Array:
    if 0 in matrix.shape[-2:]:
        return xp.sum(matrix, axis=(-2, -1))
    return xp.max(xp.abs(matrix), axis=(-2, -1))


def _norm(xp: Backend, vector: Array) -> Array:
    return xp.sqrt(xp.inner(vector, vector))


def _root_trace(xp: Backend, matrix: Array) -> Array:
    return xp.sqrt(xp.sum(xp.diagonal(matrix), axis=-1))


class InMemory:
    """The `Passes` over a source of rows."""

    def __init__(self, xp: Backend, rows: Source, model: Model) -> None:
        self.xp, self.rows, self.model = xp, rows, model
        # Each target has scores of its own.
        self.copies = 3 * (rows.k + 1 if rows.sharing > 1 else 1)

    def exact_equations(self, s: Solution) -> tuple[Any, ...]:
        plan = Plan(block_rows(self.xp, self.rows.dtype), WIDE_COPIES * self.copies / 3)
        return self.rows.fold(self.xp, plan, self._with_model(exact_equations), s)

    def score_sums(self, s: Solution, basis: Real, correction: Any) -> tuple[Any, ...]:
        # Rows that depend on each other must be seen together.
        length = math.inf if is_dependent(self.model) else block_rows(self.xp, self.rows.dtype)
        plan = Plan(length, self.copies * (1 if correction is None else WIDE_COPIES / 2))
        return self.rows.fold(self.xp, plan, self._with_model(score_sums), s, basis, correction)

    def _with_model(self, summand: Callable[..., Any]) -> Callable[..., Any]:
        return lambda xp, block, *own: summand(xp, block, self.model, *own)


def _first(xp: Backend, rows: Source, model: Model, s: Solution) -> Estimate:
    return in_working_precision(xp, InMemory(xp, rows, model), model, harmless(xp, s))


def _rotated(xp: Backend, rows: Source, model: Model, s: Solution, old: Estimate) -> Estimate:
    return _redone(xp, in_working_precision, old.may_cancel, rows, model, s, old)


def _exact(xp: Backend, rows: Source, model: Model, s: Solution, old: Estimate) -> Estimate:
    return _redone(xp, in_double_words, old.may_cancel | old.is_rough, rows, model, s, old)


def _redone(
    xp: Backend,
    step: Callable[..., Estimate],
    flags: Array,
    rows: Source,
    model: Model,
    s: Solution,
    old: Estimate,
) -> Estimate:
    """Take a step for the flagged fits."""

    def compute(pick: Pick, before: Estimate) -> Estimate:
        passes, own = InMemory(xp, rows.take(pick), model), harmless(xp, tree_map(pick, s))
        return where_fits(xp, pick(flags), step(xp, passes, model, own, before.meat), before)

    return xp.redo(flags, compute, old, *rows.chunks(xp))
