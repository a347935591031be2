"""Columns that plainly depend on earlier ones, found without double-double.

A dummy-variable trap or a constant column is ordinary input. The Gram matrix can only make such a
column suspect, as it squares what is left of it. So with v the suspect column's null vector, a pass
over the rows measures |Xv| itself, and the column is aliased if

    |Xv| ≤ Σ rounding_j |x_j| |v_j| / 2.

That is the rule of `elimination`, with room for the rounding of this pass.
"""

from dataclasses import replace

from ..._backend import Array, Backend
from ..arithmetic.rounding import in_range, promise
from ..arithmetic.status import Status, flag
from ..data.passes import RESIDUALS
from ..data.problems import Block, RowSource
from ..moments.sums import Sums, centred, relative_weights
from .minimum_norm import needs_pivoting
from .normal_equations import assemble, by_cholesky, normal_equations
from .refinement import regress_residuals
from .solution import LinearModel, Solution


def drop_dependent_columns(
    xp: Backend, rows: RowSource, old: Solution, model: LinearModel, sums: Sums
) -> Solution:
    """The fits with their suspect columns aliased; `INACCURATE` unless that is beyond doubt."""
    moments = centred(xp, sums)
    equations = normal_equations(xp, moments, model)
    factor, suspect = xp.kernels.semidefinite_cholesky(equations.xx, equations.noise.x)
    (columns,) = xp.nonzero(xp.any(suspect, axis=tuple(range(suspect.ndim - 1))))
    if not columns.shape[0]:
        return old
    s = assemble(xp, equations, by_cholesky(xp, equations, suspect), model, None)
    design, index, weight = s.design, xp.indices(rows.k, columns), moments.weight[..., None]
    null = xp.take(factor, columns, axis=-1)
    per_fit = design.shift, moments.root_unit, null
    size, total, moment, squares = rows.accumulate(xp, RESIDUALS, _null_sums, *per_fit)

    # The null vectors are inexact, so regress what they leave on the earlier columns once more.
    root_weight = xp.sqrt(weight)[..., None]
    whitening = (factor * root_weight)[..., None, :, :], design.offset[..., None, :]
    mean = total / weight if model.has_intercept else xp.zeros_like(total)
    means = mean, moment / weight[..., None], squares / weight
    is_earlier = ~suspect[..., None, :] & (index < columns[:, None])
    effects, left = regress_residuals(xp, *whitening, means, is_earlier)
    null = null - (factor * root_weight) @ effects.mT

    floor = xp.matvec(xp.abs(null).mT, xp.sqrt(equations.rounding_squares)) / 2
    is_small = left * weight + squares * promise(xp, rows.dtype).stderr <= floor**2
    is_small = is_small & in_range(xp, xp.take(equations.stored, columns, axis=-1))
    is_settled = (size == 0) | is_small | ~xp.take(suspect, columns, axis=-1)
    is_sure = design.is_accurate & xp.all(is_settled, axis=-1)
    if model.minimum_norm:
        is_sure = is_sure & ~needs_pivoting(xp, design)

    nulls = null @ xp.astype(columns[:, None] == index, rows.dtype)
    factor = xp.where(suspect[..., None, :], nulls, design.factor)
    return replace(
        s,
        design=replace(design, factor=factor, is_accurate=is_sure),
        coef_is_accurate=s.coef_is_accurate & is_sure,
        status=xp.maximum(s.status, flag(xp, ~is_sure, Status.INACCURATE)),
    )


def _null_sums(
    xp: Backend, block: Block, shift: Array, root_unit: Array, null: Array
) -> tuple[Array, ...]:
    """For each null vector v and r = Xv, the weighted sums of |r|, r, x r and r²."""
    z, w = xp.deviations(block.x, shift), relative_weights(xp, block, root_unit)
    left, w = (z @ null).mT, None if w is None else w[..., None, :]
    size = xp.sum(xp.abs(left if w is None else left * w), axis=-1)
    return size, *xp.kernels.target_products(z[..., None, :, :], left, w)
