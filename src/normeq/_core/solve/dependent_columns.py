"""Columns that plainly depend on earlier ones, found by matrix products in working precision.

A dummy-variable trap or a constant column is ordinary input, and it makes Cholesky's method fail.
With a shift S on the diagonal that is a little more than the rounding, G + S can always be
factored, and a dependent column shows as one whose pivot is mostly shift. The other columns are
then factored alone, and each suspect is regressed on those before it to give a null vector v.

The column is aliased if the rule of `elimination` holds beyond doubt:

    |Xv| ≤ Σ rounding_j |x_j| |v_j|.

The Gram matrix squares |Xv|, so it can tell only if it has more digits than the data. Otherwise a
pass over the rows measures |Xv| itself.
"""

import math

from ..._backend import Array, Backend, replace, tree_map
from ..arithmetic.rounding import in_range
from ..arithmetic.status import Status, flag
from ..data.passes import WHITENED
from ..data.problems import Block, RowSource
from ..moments.sums import Sums, centred, relative_weights
from .accuracy import is_aliasing_certain, is_clear_of_aliasing
from .minimum_norm import needs_pivoting
from .normal_equations import (
    assemble,
    masked_factor,
    normal_equations,
    null_vectors_of_off,
    solve_sums,
    with_factor,
)
from .refinement import regress_residuals
from .solution import Design, Equations, LinearModel, Solution


def drop_dependent_columns(
    xp: Backend, rows: RowSource, old: Solution | None, model: LinearModel, sums: Sums
) -> Solution:
    """The fits with their suspect columns aliased; `INACCURATE` unless that is beyond doubt."""
    equations = normal_equations(xp, centred(xp, sums), model)
    is_left_out = _suspects(xp, equations)
    suspect = model.dependent(is_left_out)
    if not xp.may_be_any(suspect):
        return old or solve_sums(xp, sums, model, None)
    factor = masked_factor(xp, equations.xx, is_left_out)

    # Only the columns that some fit suspects get a null vector: (..., k, m).
    index, columns = xp.indices(rows.k, factor), xp.flagged_columns(suspect)
    is_earlier, is_own = index[:, None] < columns, index[:, None] == columns
    effects = xp.where(is_earlier, factor.mT @ xp.take(equations.xx, columns, axis=-1), 0.0)
    null = xp.astype(is_own, factor.dtype) - factor @ effects
    s = assemble(xp, equations, with_factor(xp, equations, factor, is_left_out), model, None)
    if model.is_widened:
        left = xp.take(xp.diagonal(equations.xx), columns, axis=-1) - xp.inner(
            effects.mT, effects.mT
        )
        tolerated = tree_map(lambda a: xp.take(a, columns, axis=-1), equations.tolerated)
        is_small = is_aliasing_certain(xp, replace(equations, tolerated=tolerated), null, left)
    else:
        null, is_small = _measured(xp, rows, equations, s.design, model, null, columns)

    is_sure = xp.all(is_small | ~xp.take(suspect, columns, axis=-1), axis=-1)
    null = xp.take(null, xp.argmax(xp.astype(is_own, xp.int8), axis=-1), axis=-1)
    null = xp.where(suspect[..., None, :], null, s.design.factor)
    if model.columns is not None:
        null = null + null_vectors_of_off(xp, model.columns, null)
    design = replace(s.design, factor=null)
    if model.minimum_norm:
        is_sure = is_sure & ~needs_pivoting(xp, design, model.result_type(xp, factor))
    design = replace(
        design,
        is_accurate=s.design.is_accurate & is_sure,
        factor_error=xp.where(is_sure, s.design.factor_error, math.inf),
    )
    status = xp.maximum(s.status, flag(xp, ~is_sure, Status.INACCURATE))
    return replace(s, design=design, status=status)


def _suspects(xp: Backend, equations: Equations) -> Array:
    """The columns whose pivots are lost in the noise, or fail the rule for rank."""
    # A k × k matrix of unrelated errors has a norm of about √k times theirs.
    shift = (1 + math.sqrt(equations.xx.shape[-1])) * equations.noise.x + equations.rounding_squares
    shift = xp.where(shift > 0, shift, 1.0)
    factor = xp.kernels.inverse_cholesky(equations.xx + xp.identity(shift) * shift[..., None])
    is_lost = xp.matvec((factor * factor).mT, shift) > 1 / 4
    return is_lost | ~is_clear_of_aliasing(xp, equations, factor)


def _measured(
    xp: Backend,
    rows: RowSource,
    equations: Equations,
    design: Design,
    model: LinearModel,
    null: Array,
    columns: Array,
) -> tuple[Array, Array]:
    """The null vectors of these columns, corrected on the rows, and whether they pass the rule."""
    weight = equations.moments.weight[..., None]
    per_fit = design.shift, design.offset, equations.moments.root_unit, null
    size, total, moment, squares = rows.accumulate(xp, WHITENED, _null_sums, *per_fit)
    mean = total / weight * float(model.has_intercept)
    means = mean, moment / weight[..., None], squares / weight
    whitening = design.factor[..., None, :, :], design.offset[..., None, :]
    is_earlier = xp.indices(rows.k, columns) < columns[:, None]
    effects, left = regress_residuals(xp, *whitening, means, is_earlier)
    null = null - design.factor @ effects.mT

    # Half the floor leaves room for the rounding of this pass.
    floor = xp.matvec(xp.abs(null).mT, xp.sqrt(equations.rounding_squares)) ** 2 / 4
    if equations.tolerated is not None:
        floor = xp.maximum(floor, xp.take(equations.tolerated, columns, axis=-1) / 4)
    is_small = left * weight + squares * design.factor_error[..., None] <= floor
    is_small = is_small & in_range(xp, xp.take(equations.stored, columns, axis=-1))
    return null, is_small | (size == 0)


def _null_sums(
    xp: Backend, block: Block, shift: Array, offset: Array, root_unit: Array, null: Array
) -> tuple[Array, ...]:
    """For each null vector v and r = (X - x̄)v, the weighted sums of |r|, r, x r and r²."""
    z, w = xp.deviations(block.x, shift), relative_weights(xp, block, root_unit)
    left, w = (z @ null - offset[..., None, :] @ null).mT, None if w is None else w[..., None, :]
    size = xp.sum(xp.abs(left if w is None else left * w), axis=-1)
    return size, *xp.kernels.target_products(z[..., None, :, :], left, w)
