"""Derivatives of a solution, to any order, whichever method found it.

Solvers branch, round and slice, so they are not differentiated. Given their answer, the same fit
is posed again in coordinates where it is trivial: the residuals are regressed on whitened columns.
With U = (X - x̄)T and r = y - β₀ - Xβ for the factor T and the line that were found,

    β(X, y) = β + T (U'WU)⁻¹ U'Wr.

This is a smooth function of the data that equals the real one. In value U'WU is the identity and
U'Wr is 0, so no condition number is squared, and nothing is factored.
"""

from ..._backend import Array, Backend, replace, tree_map
from ..arithmetic.guards import positive_or_one
from ..arithmetic.status import has_failed
from ..data.passes import AT_ONCE
from ..data.problems import Block, RowSource, where_fits
from ..moments.sums import relative_weights
from .solution import Design, LinearModel, Solution, mean_penalty, moved

# Up to here, the Gram matrix's derivative costs less than another pass over the rows.
_FEW_COLUMNS = 6  # `python -m benchmarks.tuning` varies it.


def smooth_solution(
    xp: Backend, solution: Solution, rows: RowSource, model: LinearModel, ridge: Array | None
) -> Solution:
    """The solution, as a function of the rows and the ridge near their values."""
    s = mask_failed_fits(xp, solution)
    design, tally = s.design, s.design.tally
    weight, z_sum, zz, r_sum, zr, rr, v_sum, vv, logs = rows.accumulate(xp, AT_ONCE, _products, s)
    # What each sum comes to is known, so only its derivatives are computed.
    weight = xp.with_value(weight, 1.0)
    z_mean, r_mean, v_mean = (
        xp.with_value(total, 0.0) / w * float(model.has_intercept)
        for total, w in ((z_sum, weight[..., None]), (r_sum, weight), (v_sum, weight))
    )
    rr, vv = xp.with_value(rr, s.unexplained), xp.with_value(vv, s.explained + s.unexplained)
    zz = zz - z_mean[..., None] * z_mean[..., None, :] * weight[..., None, None]
    scale = positive_or_one(xp, design.spread)
    whitening = design.factor * scale[..., None]
    gram = whitening.mT @ zz @ whitening
    moment = xp.matvec(whitening.mT, zr - z_mean * (r_mean * weight)[..., None])
    u_mean = xp.matvec(whitening.mT, z_mean)
    coef_in_units = s.coef / s.unit[..., None]
    if ridge is not None:
        penalty = mean_penalty(xp, design, ridge)
        gram = gram + penalty[..., None, None] * xp.gram(design.factor)
        moment = moment - penalty[..., None] * xp.matvec(design.factor.mT, coef_in_units)

    # Aliased columns take no part, but the relations that explain them move with the data.
    kept = ~design.aliased
    identity = xp.identity(gram)
    cross = xp.with_value(xp.where(kept[..., None] & ~kept[..., None, :], gram, 0.0), 0.0)
    gram = xp.with_value(xp.where(kept[..., None] & kept[..., None, :], gram, 0.0), identity)
    moment = xp.with_value(xp.where(kept, moment, 0.0), 0.0)

    def gram_times(effects: Array) -> Array:
        """`gram @ effects`, in a form whose gradient needs no product of two k × k matrices."""
        kept_effects = xp.where(kept, effects, 0.0)
        slopes = xp.matvec(whitening, kept_effects)
        if rows.k > max(_FEW_COLUMNS, 2 * rows.sharing):
            (image,) = rows.accumulate(xp, AT_ONCE, _image, design, slopes)
            image = image - z_mean * (xp.inner(z_mean, slopes) * weight)[..., None]
        else:
            image = xp.matvec(zz, slopes)
        image = xp.matvec(whitening.mT, image)
        if ridge is not None:
            slopes = xp.matvec(design.factor, kept_effects)
            image = image + penalty[..., None] * xp.matvec(design.factor.mT, slopes)
        return xp.where(kept, image, effects)

    step = xp.solve_identity(gram, moment, gram_times)
    rewhitening = xp.kernels.inverse_cholesky(gram) * xp.sqrt(weight)[..., None, None]
    if model.minimum_norm:
        rewhitening = rewhitening - xp.solve_identity(gram[..., None, :, :], cross.mT).mT

    change = xp.matvec(design.factor, step)
    rss = rr - r_mean**2 * weight - xp.inner(step, moment)
    if ridge is not None:
        rss = rss - penalty * xp.inner(change, 2 * coef_in_units + change)
    lines = moved(xp, s, change * s.unit[..., None], (r_mean - xp.inner(u_mean, step)) * s.unit)
    factor, offset = design.factor @ rewhitening, design.offset + z_mean * scale
    centre = xp.where(kept, xp.matvec(factor.mT, design.shift + offset), 0.0)
    design = replace(
        design,
        tally=tally and replace(tally, log_weight=xp.with_value(logs, tally.log_weight)),
        root_weight=design.root_weight * xp.sqrt(weight),
        offset=offset,
        spread=design.spread * xp.sqrt(xp.with_value(xp.diagonal(zz), 1.0) / weight[..., None]),
        factor=factor,
        whitened_mean=xp.with_value(centre, design.whitened_mean),
    )
    return replace(
        lines,
        design=design,
        explained=xp.with_value((vv - rss) / weight - v_mean**2, s.explained),
        unexplained=xp.with_value(rss / weight, s.unexplained),
    )


def mask_failed_fits(xp: Backend, s: Solution) -> Solution:
    """Finite numbers for failed fits. NaN would reach the derivatives of what they share."""
    if not xp.differentiates or not xp.may_be_any(failed := has_failed(s.status)):
        return s
    shared = tuple(i for i, extent in enumerate(s.design.count.shape) if extent == 1)
    unused = xp.all(failed, axis=shared, keepdims=True) if shared else failed
    targets = where_fits(xp, failed, 1.0, s.lines())
    return replace(targets, design=where_fits(xp, unused, 1.0, s.design))


def finite_rows(xp: Backend, block: Block) -> Block:
    """The block with zeros for NaN and infinity, which only a failed fit has."""
    x, y, w = tree_map(lambda a: xp.where(xp.isfinite(a), a, 0.0), (block.x, block.y, block.w))
    return replace(block, x=x, y=y, w=w)


def _products(xp: Backend, block: Block, s: Solution) -> tuple[Array, ...]:
    """The `cross_products` of standardised columns and residuals; the sums of y, y² and log w."""
    block, scale = finite_rows(xp, block), positive_or_one(xp, s.design.spread)
    z, share = _standardised(xp, block, s.design)
    v = (block.y - s.y_shift[..., None] - s.y_offset(xp)[..., None]) / s.unit[..., None]
    coef = s.coef * scale / s.unit[..., None]
    products = xp.kernels.residual_products(z, v, xp.broadcast_to(share, z.shape[:-1]), coef)
    logs = xp.log(positive_or_one(xp, share))
    return *products, *(xp.sum(a, axis=-1) for a in (share * v, share * v * v, logs))


def _image(xp: Backend, block: Block, design: Design, slopes: Array) -> tuple[Array]:
    """Z'WZ times these slopes, for the standardised columns Z."""
    z, share = _standardised(xp, finite_rows(xp, block), design)
    return (xp.matvec(z.mT, share * xp.matvec(z, slopes)),)


def _standardised(xp: Backend, block: Block, design: Design) -> tuple[Array, Array]:
    """The columns, with means of 0 and spreads of 1; and each row's share of the weight."""
    z = xp.deviations(xp.deviations(block.x, design.shift), design.offset)
    z = z * (1 / positive_or_one(xp, design.spread))[..., None, :]
    if (share := relative_weights(xp, block, design.root_weight)) is not None:
        return z, share
    return z, xp.full((z.shape[-2],), 1 / z.shape[-2], dtype=z.dtype, device=xp.device(z))
