"""One step of iterative refinement, for fits so close that their `rss` cancelled.

With r = y - Xβ and the factor T of the design, for which T'(X'X + λI)T = I,

    β ← β + T T'(X'r - λβ),

and the residual sum of squares follows from r'r, which is a sum of small terms.
"""

from dataclasses import replace

from ..._backend import Array, Backend
from ..arithmetic.rounding import ROUNDING, epsilon, promise
from ..arithmetic.status import Status, flag
from ..data.passes import RESIDUALS
from ..data.problems import Block, RowSource
from ..moments.sums import relative_weights
from .solution import LinearModel, Solution, kept_factor, mean_penalty


def refine(
    xp: Backend, rows: RowSource, s: Solution, model: LinearModel, ridge: Array | None
) -> Solution:
    """The solution after one step of refinement. `s` is from working precision: its `unit` is 1."""

    def sums(xp: Backend, block: Block, s: Solution) -> tuple[Array, ...]:
        z = xp.deviations(block.x, s.design.shift)
        r = block.y - s.y_shift[..., None] - xp.matvec(z, s.coef) - s.centred_intercept[..., None]
        found = xp.kernels.target_products(z, r, relative_weights(xp, block, s.design.root_weight))
        return tuple(a / rows.n for a in found) if block.w is None else found

    design, factor = s.design, kept_factor(xp, s)
    mean, moment, mean_square = rows.accumulate(xp, RESIDUALS, sums, s)
    if ridge is not None:
        penalty = mean_penalty(xp, design, ridge)[..., None]
        moment = moment - penalty * s.coef
    mean = mean if model.has_intercept else xp.zeros_like(mean)
    means = mean, moment, mean_square
    effects, unexplained = regress_residuals(xp, factor, design.offset, means, is_used=None)
    step = xp.matvec(factor, effects)
    if ridge is not None:
        unexplained = unexplained - xp.inner(penalty * step, 2 * s.coef + step)
    unexplained = xp.clip(unexplained, min=0.0)

    # Each residual was rounded. That does no harm if they are far larger, or are only rounding.
    eps, rms = epsilon(xp, mean), xp.sqrt(unexplained)
    terms = s.coef * xp.hypot(design.spread, design.offset)
    error = eps * xp.sqrt(xp.inner(terms, terms) + s.explained + s.centred_intercept**2)
    is_rounding = rms <= ROUNDING * (error + eps * xp.abs(s.y_shift))
    is_accurate = (error <= promise(xp, rows.dtype).stderr * rms) | is_rounding
    is_deficient = flag(xp, xp.any(design.aliased, axis=-1), Status.RANK_DEFICIENT)

    coef, centred = s.coef + step, s.centred_intercept + (mean - xp.inner(design.offset, step))
    return replace(
        s,
        coef=coef,
        intercept=s.y_shift - xp.inner(design.shift, coef) + centred,
        centred_intercept=centred,
        unexplained=unexplained,
        status=xp.maximum(is_deficient, flag(xp, ~is_accurate, Status.INACCURATE)),
    )


def regress_residuals(
    xp: Backend, factor: Array, offset: Array, means: tuple[Array, ...], is_used: Array | None
) -> tuple[Array, Array]:
    """The slopes of residuals r on the whitened columns that are used, and the mean square left.

    `means` are the weighted means of r (0 without an intercept), of (x - shift) r and of r².
    """
    mean, moment, mean_square = means
    effects = xp.matvec(factor.mT, moment - offset * mean[..., None])
    effects = effects if is_used is None else xp.where(is_used, effects, 0.0)
    return effects, mean_square - mean**2 - xp.inner(effects, effects)
