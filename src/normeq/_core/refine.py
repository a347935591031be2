"""A second pass, on the residuals, for fits so close that their `rss` cancelled."""

from dataclasses import replace

from .._backend import Array, Backend
from .accuracy import promise
from .equations import ROUNDING
from .moments import relative_weights
from .solve import Model, Solution, kept_factor, mean_penalty
from .source import Block, Plan, Source
from .status import Status, flag


def refine(xp: Backend, rows: Source, s: Solution, model: Model, ridge: Array | None) -> Solution:
    """Regress the residuals on the same design: that corrects the line, and leaves `rss`.

    The solution comes from the fast tier, so its `unit` is 1.
    """
    design = s.design

    def products(xp: Backend, block: Block, s: Solution) -> tuple[Array, ...]:
        z = xp.deviations(block.x, s.design.shift)
        residuals = block.y - s.y_shift[..., None] - xp.matvec(z, s.coef) - s.level[..., None]
        sums = xp.target_products(z, residuals, relative_weights(xp, block, s.design.root_weight))
        return tuple(a / rows.n for a in sums) if block.w is None else sums

    plan = Plan(xp.block_rows(rows.k, rows.dtype))
    mean, moment, mean_square = rows.fold(xp, plan, products, s)
    mean = mean if model.has_intercept else xp.zeros_like(mean)
    factor = kept_factor(xp, s)
    moment = moment - design.offset * mean[..., None]
    penalty = 0.0 if ridge is None else mean_penalty(xp, design, ridge)[..., None]
    effects = xp.matvec(factor.mT, moment - penalty * s.coef)
    step = xp.matvec(factor, effects)
    unexplained = mean_square - mean**2 - xp.inner(effects, effects)
    if ridge is not None:
        unexplained = unexplained - xp.inner(penalty * step, 2 * s.coef + step)
    unexplained = xp.clip(unexplained, min=0.0)

    # Each residual was rounded. That is harmless if they are far larger, or are only rounding.
    eps, rms = float(xp.finfo(rows.dtype).eps), xp.sqrt(unexplained)
    terms = s.coef * xp.hypot(design.spread, design.offset)
    error = eps * xp.sqrt(xp.inner(terms, terms) + s.explained + s.level**2)
    is_rounding = rms <= ROUNDING * (error + eps * xp.abs(s.y_shift))
    accurate = (error <= promise(xp, rows.dtype).stderr * rms) | is_rounding

    coef, level = s.coef + step, s.level + (mean - xp.inner(design.offset, step))
    return replace(
        s,
        coef=coef,
        intercept=s.y_shift - xp.inner(design.shift, coef) + level,
        level=level,
        unexplained=unexplained,
        status=xp.maximum(
            flag(xp, xp.any(design.aliased, axis=-1), Status.RANK_DEFICIENT),
            flag(xp, ~accurate, Status.INACCURATE),
        ),
    )
