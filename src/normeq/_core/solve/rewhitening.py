"""A better factor from a second pass over the rows, in whitened coordinates (CholeskyQR2).

A rough factor T still makes the columns of U = (X - x̄)T nearly orthonormal, so their Gram matrix
is well conditioned. With S its own factor,

    S'(U'WU + λT'T)S = I,        T ← T S.

The error of T falls from κ² eps to κ eps, which is the rounding of U.
"""

import math

from ..._backend import Array, Backend, replace
from ..arithmetic.double_double import two_sum
from ..arithmetic.guards import norm
from ..arithmetic.rounding import epsilon, promise
from ..data.passes import WHITENED
from ..data.problems import Block, RowSource
from ..moments.sums import relative_weights
from .solution import (
    Design,
    LinearModel,
    Solution,
    kept_factor,
    mean_penalty,
    restated,
    variance_inflation,
)


def rewhiten(
    xp: Backend, rows: RowSource, s: Solution, model: LinearModel, ridge: Array | None
) -> Solution:
    """The solution with a better factor. Its lines are still to be corrected."""
    design, factor = s.design, kept_factor(xp, s)
    kept = replace(design, factor=factor)
    weight, total, gram, squares = rows.accumulate(xp, WHITENED, _whitened_products, kept)
    gram = gram / weight[..., None, None]
    if ridge is not None:
        gram = gram + mean_penalty(xp, design, ridge)[..., None, None] * xp.gram(factor)
    is_aliased = design.aliased[..., None, :]
    second = xp.kernels.inverse_cholesky(xp.where(is_aliased, xp.identity(gram), gram))
    mean = design.whitened_mean + total / weight[..., None] * float(model.has_intercept)
    mean = xp.matvec(second.mT, mean)

    # An entry of U is a sum of k terms, which are larger than it by the amplification.
    rounding = (2 + math.sqrt(rows.k) / 4) * epsilon(xp, factor)
    inflation = variance_inflation(xp, s)
    error = 2 * rounding * xp.sqrt(xp.sum(inflation, axis=-1))
    error = error + math.sqrt(rows.k) * WHITENED.relative_error(xp, rows.n, rows.k, rows.dtype)
    mean_terms = factor * (design.shift + design.offset)[..., None]
    mean_error = rounding * xp.sqrt(xp.sum(xp.inner(mean_terms, mean_terms), axis=-1))
    variance_error = error + 2 * mean_error / (1 + norm(xp, mean))
    is_accurate = variance_error <= 2 * promise(xp, model.result_type(xp, factor)).stderr
    is_accurate = is_accurate & xp.all(xp.isfinite(xp.diagonal(second)), axis=-1)
    # A lot may hold designs whose rank is in doubt, and this pass does not settle that.
    is_accurate = is_accurate & (design.factor_error < math.inf)
    # The origin may be what made the factor rough. Spreads and predictions cancel about it too.
    centre = two_sum(design.shift, design.offset)
    design = replace(
        design,
        shift=centre.hi,
        offset=centre.lo,
        spread=xp.sqrt(squares / weight[..., None]),
        factor=xp.where(is_aliased, design.factor, factor @ second),
        whitened_mean=mean,
        is_accurate=is_accurate,
        factor_error=xp.where(is_accurate, error, math.inf),
    )
    return restated(xp, s, design)


def _whitened_products(xp: Backend, block: Block, design: Design) -> tuple[Array, ...]:
    z = xp.deviations(xp.deviations(block.x, design.shift), design.offset)
    w = relative_weights(xp, block, design.root_weight)
    squares = xp.inner(z.mT if w is None else xp.weighted_columns(z, w), z.mT)
    return *xp.kernels.design_products(z @ design.factor, w), squares
