"""Of all the slopes that fit equally well, those of least norm.

Each aliased column gives a null vector of the design. With those as the columns of N, any solution
b is projected to

    b - N (N'N)⁻¹ N'b.

The norm is in the caller's units, so N is not rescaled. Pivoting keeps its entries near 1 or below.
"""

import math

from ..._backend import Array, Backend, DType, compiled, replace
from ..arithmetic.guards import scaled_rows
from ..arithmetic.rounding import epsilon, promise
from ..arithmetic.status import Status, flag, has_failed
from ..data.schedule import only_if
from .derivative import mask_failed_fits
from .solution import Design, LinearModel, Solution, moved


def project_to_minimum_norm(xp: Backend, s: Solution, model: LinearModel) -> Solution:
    """The solution of minimum norm. It is `OK` if it keeps the promise, whatever its rank."""
    is_needed = s.coef.shape[-1] and xp.may_be_any(s.design.aliased)
    return _if_aliased(xp, s, model) if is_needed else s


@compiled
def _if_aliased(xp: Backend, s: Solution, model: LinearModel) -> Solution:
    flags = model.dependent(s.design.aliased)
    return replace(
        only_if(xp, flags, lambda: _projected(xp, s).lines(), s.lines()), design=s.design
    )


def needs_pivoting(xp: Backend, design: Design, dtype: DType) -> Array:
    """Whether N may be too inexact: if it is large, or an aliased column far exceeds a kept one.

    Rounding gives the aliased column a slope of eps times their ratio on the small column, whose
    own slope on y may be larger by that ratio again.
    """
    growth = xp.max(
        xp.abs(xp.where(design.aliased[..., None, :], design.factor, 0.0)), axis=(-2, -1)
    )
    largest = xp.max(xp.where(design.aliased, design.spread, 0.0), axis=-1)
    least = xp.min(xp.where(design.aliased, math.inf, design.spread), axis=-1)
    # Several large entries add up, and a projection that is in doubt has no method after it.
    ratio = xp.maximum(2 * largest / least, 4 * growth)
    return float(xp.finfo(dtype).eps) * ratio**2 > promise(xp, dtype).coef


def _projected(xp: Backend, solution: Solution) -> Solution:
    s = mask_failed_fits(xp, solution)
    design = s.design
    aliased = design.aliased[..., None, :]
    null = xp.where(aliased, design.factor, 0.0) / xp.diagonal(design.factor)[..., None, :]
    gram = xp.gram(null) + xp.where(aliased, 0.0, xp.identity(null))
    factor = xp.kernels.inverse_cholesky(gram)
    pseudoinverse = null @ factor @ factor.mT  # N (N'N)⁻¹

    def along_null(coef: Array) -> Array:
        return xp.matvec(null, xp.matvec(pseudoinverse.mT, coef))

    # A second projection removes what the rounding of N'N left of the first.
    first = along_null(s.coef)
    second = along_null(s.coef - first)
    change = xp.where(has_failed(s.status)[..., None], 0.0, -(first + second))
    projected = moved(xp, s, change)

    conditioning = xp.inner(xp.diagonal(gram), xp.inner(factor, factor))[..., None]
    error = 4 * _sensitivity(xp, s.coef, null, pseudoinverse) + conditioning * xp.abs(second)
    error = epsilon(xp, gram) * error
    scale = xp.maximum(xp.max(xp.abs(projected.coef) * design.spread, axis=-1), s.y_spread(xp))
    holds = xp.max(error * design.spread, axis=-1) <= promise(xp, gram.dtype).coef * scale
    is_projected = s.status == Status.RANK_DEFICIENT.value
    status = xp.where(is_projected, flag(xp, ~holds, Status.INACCURATE), s.status)
    return replace(projected, status=status)


def _sensitivity(xp: Backend, coef: Array, null: Array, pseudoinverse: Array) -> Array:
    """How far each projected slope moves if b and N have relative errors of 1, of random signs."""
    coef, scale = scaled_rows(xp, coef)
    terms = coef**2 + xp.matvec(null**2, xp.matvec(pseudoinverse.mT, coef) ** 2)
    through_null = xp.matvec(pseudoinverse**2, xp.matvec((null**2).mT, terms))
    return scale[..., None] * xp.sqrt(terms + through_null)
