"""The meat of a robust covariance, M = Σ s_i s_i' over the scores s_i, and its rounding error.

A combination c of the whitened terms has the variance c'Mc. The classical estimate of M is the
identity over `df_resid`. `sandwich` decides which of the estimates here a fit needs.
"""

import functools

from ..._backend import Array, Backend, record, replace, tree_map
from ..arithmetic.double_double import Real, as_double_double
from ..arithmetic.guards import largest, norm, positive_or_one
from ..arithmetic.rounding import ROUNDING, epsilon, promise
from ..arithmetic.status import has_failed
from ..data.passes import AT_ONCE, SQUARES
from ..data.problems import Block, RowSource, where_fits
from ..solve.derivative import finite_rows, mask_failed_fits
from ..solve.solution import LinearModel, Solution
from . import whitening
from .passes import Passes
from .scores import Checks, Correction, ExactChecks, is_dependent, score_sums, with_each_key
from .statistics import df_of_noise, is_perfect, y_rounding
from .whitening import amplification, is_term, residual_scale


@record
class Meat:
    """The covariance of the whitened terms, over `whitening.squared_scale`."""

    rotation: Array  # (..., p, p): orthogonal
    matrix: Array  # (..., p, p): `rotation' M rotation`
    of_terms: Array  # (..., p): c'Mc / c'c for the intercept and each slope; 0 where it vanishes
    noise: Array  # The error of √(c'Mc) where |c| is 1.
    df: Array  # For tests, as floats. 0 where the rows do not determine the covariance.
    is_classical: Array  # Where the residuals are all 0, and so have no pattern to weigh.
    cancelled: Array | None = None
    """(..., p): a bound on the diagonals of any matrices that were added up to make `matrix`."""


@record
class MeatEstimate:
    """A meat, and what may be wrong with it."""

    meat: Meat
    may_cancel: Array
    is_inexact: Array
    error: Array  # (..., p): that of `Meat.of_terms`


def in_working_precision(
    xp: Backend, passes: Passes, old: MeatEstimate | None, model: LinearModel, s: Solution
) -> MeatEstimate:
    """The meat, summed along the eigenvectors of an earlier estimate if there is one."""
    s, eps = mask_failed_fits(xp, s), epsilon(xp, s.coef)
    terms, _ = _unit_terms(xp, s, model)
    rotation = xp.identity(terms) if old is None else _eigenvectors(xp, old.meat)
    basis = None if old is None else _basis(xp, rotation, terms)
    products, keys, *sums = passes.score_sums(xp, model, s, basis, None)
    checks = Checks(*sums)
    if old is None:
        matrix, of_terms = products, _per_unit_norm(xp, products, terms)
        may_cancel = _may_cancel(xp, matrix, is_term(xp, s, model))
    else:
        (matrix, of_terms), may_cancel = _split(xp, products, terms), False

    # U'U - I and U'r show the error of the solution. The rest is the rounding of each row.
    excess = checks.gram - _kept_identity(xp, s, model)
    whitening_error = eps * amplification(xp, s)
    bread_error = largest(xp, xp.abs(excess), (-2, -1)) + whitening_error
    residual_error = eps * line_size(xp, s) / residual_scale(xp, s) + norm(xp, checks.moment)
    noise = bread_error * (_root_trace(xp, matrix) + xp.sqrt(checks.through_leverage))
    if is_dependent(model):  # Errors may have one sign throughout a total.
        noise = noise + residual_error + whitening_error + ROUNDING * eps
    else:
        noise = noise + residual_error * xp.sqrt(checks.through_residuals)

    holds = _keeps_promise(xp, of_terms, noise[..., None]) | ~is_term(xp, s, model)
    if old is not None:  # An F test rests on the quietest direction that is not just 0.
        quiet, error = xp.diagonal(matrix), noise[..., None]
        holds = holds & (_keeps_promise(xp, quiet, error) | (quiet <= error**2))
    is_inexact = ~xp.all(holds, axis=-1) | (checks.saturated > 0)
    factor, df = _small_sample(xp, s, model, keys)
    meat = Meat(rotation, matrix, of_terms, noise, df, is_classical=False)
    error = _variance_error(xp, of_terms, noise[..., None])
    return _finished(xp, s, model, factor, MeatEstimate(meat, may_cancel, is_inexact, error))


def in_double_double(
    xp: Backend, passes: Passes, old: MeatEstimate, model: LinearModel, s: Solution
) -> MeatEstimate:
    """The meat of a corrected solution. A variance that is 0 within its error is taken as 0."""
    s, eps = mask_failed_fits(xp, s), epsilon(xp, s.coef)
    terms, unit = _unit_terms(xp, s, model)
    exact_terms = tree_map(lambda a: a / unit, whitening.terms_on_whitened_exactly(xp, s, model))
    c = _correction(xp, s, model, terms, *passes.exact_equations(xp, model, s))
    rotation = _eigenvectors(xp, old.meat)
    basis = tree_map(functools.partial(_basis, xp), as_double_double(xp, rotation), exact_terms)
    products, keys, *sums = passes.score_sums(xp, model, s, basis - c.shrinkage @ basis.hi, c)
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
    df = xp.clip(df_of_noise(xp, s, model), min=1.0)
    as_fitted = replace(model, y_rounding=0.0)
    rounding = y_rounding(xp, s, as_fitted) / residual_scale(xp, s) / xp.sqrt(df)
    is_excused = is_perfect(xp, s, as_fitted)[..., None] & (noise <= rounding[..., None] / 4)
    holds = vanishes | is_excused | _keeps_promise(xp, of_terms, noise)
    is_inexact = ~xp.all(holds, axis=-1) & ~is_saturated
    is_exact = xp.all((vanishes & is_excused) | ~is_term(xp, s, model), axis=-1)
    error = _variance_error(xp, of_terms, noise)
    of_terms, noise = xp.where(vanishes, 0.0, of_terms), largest(xp, xp.abs(least)) / 2
    factor, df = _small_sample(xp, s, model, keys)
    meat = Meat(rotation, matrix, of_terms, noise, xp.where(is_saturated, 0.0, df), is_exact)
    return _finished(xp, s, model, factor, MeatEstimate(meat, False, is_inexact, error))


def two_way(
    xp: Backend, parts: tuple[MeatEstimate, ...], model: LinearModel, s: Solution
) -> MeatEstimate:
    """M_a + M_b - M_ab (Cameron, Gelbach and Miller), from the meats of a, of b and of their pairs.

    It is inexact where that cancels too far. A variance below its error is taken as 0.
    """
    meats = [part.meat for part in parts]
    turns = [meats[0].rotation.mT @ meat.rotation for meat in meats]
    a, b, both = (turn @ meat.matrix @ turn.mT for turn, meat in zip(turns, meats, strict=True))
    of_terms = meats[0].of_terms + (meats[1].of_terms - meats[2].of_terms)
    error: Array = sum(part.error for part in parts)
    cancels = (xp.abs(of_terms) * (2 * promise(xp, a.dtype).stderr) < error) & is_term(xp, s, model)
    is_inexact = xp.any(cancels & (of_terms > error), axis=-1)
    is_inexact = functools.reduce(xp.logical_or, (part.is_inexact for part in parts), is_inexact)
    sds = (xp.sqrt(xp.abs(xp.diagonal(meat.matrix))) for meat in meats)
    meat = replace(
        meats[0],
        cancelled=sum(
            xp.matvec(xp.abs(turn), sd) ** 2 for turn, sd in zip(turns, sds, strict=True)
        ),
        matrix=a + (b - both),
        of_terms=xp.where(meats[0].is_classical[..., None] | (of_terms > error), of_terms, 0.0),
        noise=sum(meat.noise for meat in meats),
        df=xp.minimum(meats[0].df, meats[1].df),
    )
    matters = ~meat.is_classical & (meat.df > 0)
    return MeatEstimate(meat, matters & xp.any(cancels, axis=-1), matters & is_inexact, error)


def smooth_meat(
    xp: Backend, found: tuple[Meat, Array], rows: RowSource, model: LinearModel, s: Solution
) -> tuple[Meat, Array]:
    """The meat that was found, as a differentiable function of the rows and their solution."""
    (meat, is_inexact), s = found, mask_failed_fits(xp, s)

    def sums(xp: Backend, block: Block, s: Solution) -> tuple[Array, ...]:
        return score_sums(xp, finite_rows(xp, block), model, s, None, None)[:2]

    def of_rows(rows: RowSource) -> Array:
        products, keys = rows.accumulate(xp, AT_ONCE, sums, s)
        return products * _small_sample(xp, s, model, keys)[0][..., None, None]

    parts = [of_rows(each) for each in with_each_key(rows, model)]
    matrix = parts[0] + parts[1] - parts[2] if model.is_two_way else parts[0]
    matrix = where_fits(xp, meat.is_classical, 0.0, matrix)
    of_terms = _per_unit_norm(xp, matrix, _unit_terms(xp, s, model)[0])
    matrix = xp.with_value(meat.rotation.mT @ matrix @ meat.rotation, meat.matrix)
    return replace(meat, matrix=matrix, of_terms=xp.with_value(of_terms, meat.of_terms)), is_inexact


def _correction(
    xp: Backend, s: Solution, model: LinearModel, terms: Array, gram: Real, moment: Real
) -> Correction:
    """Solve the whitened normal equations. What they add is small, so its rounding is too."""
    eps = epsilon(xp, terms)
    excess = (gram - _kept_identity(xp, s, model)).hi
    factor = xp.kernels.inverse_cholesky(excess + xp.identity(excess))
    inverse = factor @ factor.mT
    step = xp.matvec(inverse, moment.hi)
    exact_eps = ROUNDING * eps**2
    r_error = exact_eps * line_size(xp, s) / residual_scale(xp, s) + 2 * eps * norm(xp, step)
    h_error = exact_eps * amplification(xp, s) + 4 * eps * largest(xp, xp.abs(excess), (-2, -1))
    return Correction(step, inverse @ excess, terms.mT, r_error, h_error)


def _finished(
    xp: Backend, s: Solution, model: LinearModel, factor: Array, found: MeatEstimate
) -> MeatEstimate:
    """The estimate with its small-sample factor. A classical or undefined meat needs no retry."""
    meat, failed = found.meat, has_failed(s.status)
    is_classical = failed | (s.explained + s.unexplained == 0) | meat.is_classical
    robust = Meat(
        rotation=xp.broadcast_to(meat.rotation, meat.matrix.shape),
        matrix=meat.matrix * factor[..., None, None],
        of_terms=meat.of_terms * factor[..., None],
        noise=meat.noise * xp.sqrt(factor),
        df=xp.where(failed, 0.0, meat.df),
        is_classical=is_classical,
    )
    if xp.may_be_any(is_classical):
        variance = 1 / xp.clip(df_of_noise(xp, s, model), min=1.0)[..., None]
        identity, zero = xp.identity(meat.matrix), xp.zeros_like(meat.noise)
        matrix = identity * variance[..., None]
        classical = Meat(identity, matrix, variance, zero, robust.df, is_classical)
        robust = where_fits(xp, is_classical, classical, robust)
    may_improve = ~is_classical & (robust.df > 0)
    doubts = may_improve & found.may_cancel, may_improve & found.is_inexact
    return MeatEstimate(robust, *doubts, found.error * factor[..., None])


def _small_sample(xp: Backend, s: Solution, model: LinearModel, keys: Array) -> tuple[Array, Array]:
    """The factor for M, and the degrees of freedom of tests, given how many keys there are."""
    df = df_of_noise(xp, s, model)
    n, keys = (xp.astype(a, df.dtype) for a in (s.design.count, keys))
    divisor, of_keys = xp.clip(df, min=1.0), keys - 1  # The keys' totals add up to 0.
    if model.cov == "cluster":
        if (a := model.absorbed) is not None:
            divisor = xp.clip(df + xp.astype(a.rank - a.rank_in_clusters, df.dtype), min=1.0)
        return keys / xp.clip(of_keys, min=1.0) * (n - 1) / divisor, xp.where(df > 0, of_keys, 0.0)
    factor = n / divisor if model.cov == "HC1" else xp.ones_like(df)
    return factor, xp.minimum(df, of_keys) if model.has_periods else df


def _may_cancel(xp: Backend, matrix: Array, is_kept: Array) -> Array:
    """Whether the rounding of the entries of M could break the promise for some c'Mc.

    The loss is read off the diagonal of the inverse of M, once M is scaled to a unit diagonal.
    """
    matrix = xp.where(is_kept[..., None], matrix, xp.identity(matrix))
    factor = xp.kernels.inverse_cholesky(matrix)
    loss = 1 + xp.sum(xp.diagonal(matrix) * xp.inner(factor, factor) - 1, axis=-1)
    error = SQUARES.rows(xp, 0, 0, matrix.dtype) / 8 * epsilon(xp, matrix)
    return ~(error * loss <= promise(xp, matrix.dtype).stderr)


def line_size(xp: Backend, s: Solution) -> Array:
    """The size of the numbers that cancel in a residual, once the shifts are subtracted."""
    terms = xp.abs(s.coef) * (s.design.spread + xp.abs(s.design.offset))
    return xp.sum(terms, axis=-1) + xp.abs(s.centred_intercept) + s.residual_rms(xp)


def _variance_error(xp: Backend, variance: Array, noise: Array) -> Array:
    """From the error of the scores, and from the rounding of the sum of their squares."""
    return 2 * noise * xp.sqrt(xp.abs(variance)) + 4 * ROUNDING * epsilon(xp, noise) * variance


def _keeps_promise(xp: Backend, variance: Array, noise: Array) -> Array:
    return (2 * noise / promise(xp, variance.dtype).stderr) ** 2 <= variance


def _eigenvectors(xp: Backend, meat: Meat) -> Array:
    """The eigenvectors of M. LAPACK would raise for a matrix that is not finite."""
    matrix = xp.where(xp.isfinite(meat.matrix), meat.matrix, 0.0)
    return meat.rotation @ xp.linalg.eigh(matrix)[1]


def _unit_terms(xp: Backend, s: Solution, model: LinearModel) -> tuple[Array, Array]:
    """The rows of `terms_on_whitened` over powers of two near their sizes, and those powers."""
    terms = whitening.terms_on_whitened(xp, s, model)
    size = largest(xp, xp.abs(xp.constant(terms)))[..., None]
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
    """The squared norm of each row, and 1 for an aliased term's row of zeros."""
    return positive_or_one(xp, xp.inner(rows, rows))


def _basis(xp: Backend, rotation: Array, terms: Array) -> Array:
    """The directions to sum along, as columns: the rotation's, and then each term's."""
    return xp.concat(xp.broadcast_arrays(rotation, terms.mT), axis=-1)


def _kept_identity(xp: Backend, s: Solution, model: LinearModel) -> Array:
    """What U'U should be."""
    is_kept = xp.astype(is_term(xp, s, model), s.coef.dtype)
    return xp.identity(is_kept) * is_kept[..., None]


def _root_trace(xp: Backend, matrix: Array) -> Array:
    return xp.sqrt(xp.sum(xp.diagonal(matrix), axis=-1))
