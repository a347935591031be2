"""A second pass, on the residuals, for fits so close that their `rss` cancelled."""

from dataclasses import replace

from .._backend import Array, Backend
from .accuracy import promise
from .equations import ROUNDING
from .moments import relative_weights
from .rows import Block, Rows
from .solve import Model, Solution
from .status import Status, flag


def refine(xp: Backend, rows: Rows, s: Solution, model: Model) -> Solution:
    """Regress the residuals on the same design: that corrects the line, and leaves `rss`."""
    design = s.design

    def products(block: Block, s: Solution) -> tuple[Array, ...]:
        z = xp.deviations(block.x, s.design.shift)
        residuals = block.y - s.y_shift[..., None] - xp.matvec(z, s.coef) - s.level[..., None]
        return xp.target_products(z, residuals, relative_weights(block, s.design.root_weight))

    sums = rows.fold(xp, xp.tiling(rows.k, rows.dtype), products, s)
    mean, moment, mean_square = sums if rows.is_weighted else (a / rows.n for a in sums)
    mean = mean if model.has_intercept else xp.zeros_like(mean)
    effects = xp.matvec(design.factor.mT, moment - design.offset * mean[..., None])
    step = xp.matvec(design.factor, effects)
    rms = xp.sqrt(xp.clip(mean_square - mean**2 - xp.inner(effects, effects), min=0.0))

    # Each residual was rounded. That is harmless if they are far larger, or are only rounding.
    eps = float(xp.finfo(rows.dtype).eps)
    terms = s.coef * xp.hypot(design.spread, design.offset)
    error = eps * xp.sqrt(xp.inner(terms, terms) + s.fitted_rms**2 + s.level**2)
    is_rounding = rms <= ROUNDING * (error + eps * xp.abs(s.y_shift))
    accurate = (error <= promise(xp, rows.dtype).stderr * rms) | is_rounding

    coef, level = s.coef + step, s.level + (mean - xp.inner(design.offset, step))
    return replace(
        s,
        coef=coef,
        intercept=s.y_shift - xp.inner(design.shift, coef) + level,
        level=level,
        residual_rms=rms,
        status=flag(xp, ~accurate, Status.INACCURATE),
    )
