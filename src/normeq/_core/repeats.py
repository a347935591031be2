"""Columns that plainly repeat earlier ones, found without double words.

A dummy-variable trap or a constant column is ordinary input. The Gram matrix can only make such a
column suspect, as it squares what is left of it. A pass over the rows then measures what is left.
"""

from dataclasses import replace

from .._backend import Array, Backend
from .accuracy import in_range, promise
from .equations import Equations, normal_equations
from .minimum_norm import needs_pivoting
from .moments import Moments, relative_weights
from .solve import Model, Solution, solve
from .source import Block, Plan, Source
from .status import Status, flag


def without_repeats(
    xp: Backend, rows: Source, moments: Moments, model: Model, before: Solution
) -> Solution:
    """The fits with their suspect columns aliased; `INACCURATE` unless that is beyond doubt.

    How much work there is depends on the values, so it cannot be traced.
    """
    equations = normal_equations(xp, moments, model.x_rounding, has_intercept=model.has_intercept)
    factor, suspect = _factor_past_suspects(xp, equations)
    (columns,) = xp.nonzero(xp.any(suspect, axis=tuple(range(suspect.ndim - 1))))
    if not columns.shape[0]:
        return before
    s = solve(xp, moments, model, None, suspect)
    design, index = s.design, xp.indices(rows.k, columns)

    def left_of(
        xp: Backend, block: Block, shift: Array, root_unit: Array, null: Array
    ) -> tuple[Array, ...]:
        z, w = xp.deviations(block.x, shift), relative_weights(xp, block, root_unit)
        left = (z @ null).mT
        weighted = left if w is None else left * w[..., None, :]
        sizes = (xp.sum(a, axis=-1) for a in (weighted, xp.abs(weighted), weighted * left))
        return weighted @ z, *sizes

    null = xp.take(factor, columns, axis=-1)
    plan = Plan(xp.block_rows(rows.k, rows.dtype))
    moment, total, size, squares = rows.fold(
        xp, plan, left_of, design.shift, moments.root_unit, null
    )

    # The null vectors are inexact, so regress what they leave on the earlier columns once more.
    moment = moment - total[..., None] * design.offset[..., None, :]
    is_earlier = ~suspect[..., None, :] & (index < columns[:, None])
    effects = xp.where(is_earlier, moment @ factor, 0.0)
    centring = total**2 / moments.weight[..., None] * float(model.has_intercept)
    rss = squares - centring - xp.inner(effects, effects)
    null = null - factor @ effects.mT

    # This is the test of `by_elimination`, with room for the rounding of this pass.
    floor = xp.matvec(xp.abs(null).mT, xp.sqrt(equations.rounding)) / 2
    stored = xp.take(equations.stored, columns, axis=-1)
    cancelled = squares * promise(xp, rows.dtype).stderr
    is_repeat = (size == 0) | ((rss + cancelled <= floor**2) & in_range(xp, stored))
    is_sure = design.is_accurate & xp.all(is_repeat | ~xp.take(suspect, columns, axis=-1), axis=-1)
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


def _factor_past_suspects(xp: Backend, equations: Equations) -> tuple[Array, Array]:
    """`inverse_cholesky`, but a column whose pivot is within its noise gets its null vector."""
    gram, noise = equations.xx, equations.noise.x
    factor, suspect = xp.zeros_like(gram), xp.zeros_like(noise, dtype=xp.bool)
    for j in range(gram.shape[-1]):
        known = factor[..., :j, :j]
        explained = xp.where(suspect[..., :j], 0.0, xp.matvec(known.mT, gram[..., :j, j]))
        slopes = xp.matvec(known, explained)
        pivot = gram[..., j, j] - xp.inner(explained, explained)
        is_suspect = pivot <= 4 * (noise[..., j] + xp.inner(slopes * noise[..., :j], slopes))
        diagonal = 1 / xp.sqrt(xp.where(is_suspect, 1.0, pivot))
        factor[..., :j, j], factor[..., j, j] = slopes * -diagonal[..., None], diagonal
        suspect[..., j] = is_suspect
    return factor, suspect
