"""Which combinations of the terms the data determines, where some columns are aliased.

Each aliased column gives a null vector v, with (x - mean) v = 0 for the rows that were fitted. A
new row is estimable if it keeps each such relation as closely as the rule for rank asks: that is,
if the column would still be aliased with that row among the others.

The rule allows the n fitted rows a root mean square miss of f = Σ rounding_j size_j |v_j|, so one
of them may miss by f √n. Those misses also leave v uncertain, by f |u| at a row whose whitened
coordinates are u. The row's own rounding adds Σ rounding_j |x_j v_j|.
"""

import functools

from ..._backend import Array, Backend, Pick, replace
from ..arithmetic.guards import norm, scaled_rows
from ..arithmetic.rounding import along_columns, stored_rounding
from ..data.problems import broadcast
from ..data.schedule import only_if, only_rows
from ..solve.solution import Design, LinearModel, Solution


def is_estimable(
    xp: Backend, s: Solution, model: LinearModel, first: Array, slopes: Array
) -> Array:
    """Whether the fits determine `first * intercept + slopes @ coef`, as booleans `(..., q)`.

    `first` is `(..., q)` and `slopes` is `(..., q, k)`; both broadcast against the fits. For a row
    of X, `first` is 1. Where a column is aliased, no row that holds NaN is estimable.
    """
    aliased = s.design.aliased
    shapes = (*aliased.shape[:-1], 1), first.shape, slopes.shape[:-1]
    axes = max(map(len, shapes))
    shape = functools.reduce(broadcast, [(*[1] * (axes - len(a)), *a) for a in shapes])
    return only_if(
        xp,
        aliased,
        lambda: _keeps_relations(xp, model, *xp.constant((s.design, first, slopes))),
        xp.ones(shape, dtype=xp.bool, device=xp.device(aliased)),
    )


def with_only_estimable_terms(
    xp: Backend, s: Solution, model: LinearModel, flags: Array
) -> Solution:
    """The solution, in whose flagged fits a term is withheld unless it is estimable alone."""
    k = s.coef.shape[-1]
    terms = xp.eye(k + 1, dtype=s.coef.dtype, device=xp.device(s.coef))
    terms = xp.reshape(terms, (*[1] * s.status.ndim, k + 1, k + 1))
    first = terms[..., 0] * float(model.has_intercept)
    is_withheld = flags[..., None] & ~is_estimable(xp, s, model, first, terms[..., 1:])
    return replace(s, is_withheld=is_withheld)


def _keeps_relations(
    xp: Backend, model: LinearModel, design: Design, first: Array, slopes: Array
) -> Array:
    """`is_estimable`, by the rule above. Only the columns that some fit aliases are looked at."""
    columns, every = xp.flagged_columns(design.aliased), xp.indices(slopes.shape[-1], slopes)
    is_null, null = (xp.take(a, columns, axis=-1) for a in (design.aliased, design.factor))
    diagonal = xp.where(every[:, None] == columns, xp.abs(null), 0.0)

    rounding = stored_rounding(xp, model.x_rounding, null)
    allowance = (xp.abs(null).mT * rounding).mT
    if model.rank_tol:
        allowance = allowance + (diagonal.mT * along_columns(xp, model.rank_tol, null)).mT
    size = xp.hypot(design.spread, design.shift + design.offset)
    if (absorbed := xp.constant(model.absorbed)) is not None:
        size = xp.hypot(absorbed.x.mean, absorbed.x.spread)
        size = size if model.columns is None else xp.where(model.columns, size, 0.0)
    floor = size[..., None, :] @ allowance
    # The other columns cannot leave more of a column than its own spread.
    rms_miss = floor if absorbed else xp.minimum(floor, design.spread[..., None, :] @ diagonal)
    root_count = xp.sqrt(xp.astype(design.count, null.dtype))[..., None, None]

    centred, first = design.about_mean(first, slopes), first[..., None]
    allowed = xp.abs(slopes) @ allowance + xp.abs(first) * (floor + root_count * rms_miss)
    excess = xp.where(is_null[..., None, :], xp.abs(centred @ null) - allowed, 0.0)
    is_clear = xp.all(excess <= 0, axis=-1)

    def with_uncertainty(pick: Pick) -> Array:
        whitened = xp.where(design.aliased[..., None, :], 0.0, pick(centred) @ design.factor)
        whitened, scale = scaled_rows(xp, whitened)
        return xp.all(pick(excess) <= floor * (scale * norm(xp, whitened))[..., None], axis=-1)

    # Whitening takes k² steps a row, so it is only for the rows that are still in doubt.
    return only_rows(xp, ~is_clear, with_uncertainty, is_clear)
