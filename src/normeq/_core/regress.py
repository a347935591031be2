"""The whole road from rows to a solution that can be differentiated."""

from dataclasses import replace

from .._backend import Array, Backend
from .derivative import linearised
from .groups import Groups
from .inference import Fitted
from .rows import Rows
from .sandwich import sandwich, smooth_sandwich
from .solve import Model, Solution, moved
from .source import Source
from .status import Status, has_failed
from .tiers import estimate


def regress(xp: Backend, rows: Source, model: Model, ridge: Array | None) -> Fitted:
    """Fit every model in `rows`, with each ridge."""
    batches = not isinstance(rows, Groups)
    solution = xp.differentiable(estimate, linearised, rows, model, ridge, batches=batches)
    if model.minimum_norm:
        solution = least_norm(xp, solution)
    if model.cov == "classical":
        return Fitted(solution, None, model)
    meat = xp.differentiable(sandwich, smooth_sandwich, rows, model, solution, batches=batches)
    return Fitted(solution, meat, model)


def least_norm(xp: Backend, s: Solution) -> Solution:
    """Of all the slopes that fit equally well, those of least norm.

    They are the residuals of one more regression: of the slopes on the null vectors.
    """
    if not xp.may_be_any(s.design.aliased):
        return s
    rows = xp.run(_null_rows, s)
    return xp.run(_projected, s, rows, regress(xp, rows, Model(has_intercept=False), None).solution)


def _null_rows(xp: Backend, s: Solution) -> Rows:
    """The null vectors as columns. Kept columns get a row each, so that the rank is full."""
    design = s.design
    identity = xp.eye(s.coef.shape[-1], dtype=s.coef.dtype, device=xp.device(s.coef))
    aliased = design.aliased[..., None, :]
    null = xp.where(aliased, design.factor / xp.diagonal(design.factor)[..., None, :], 0.0)
    x = xp.concat([null, xp.where(aliased, 0.0, identity)], axis=-2)
    y = xp.concat([s.coef, xp.zeros_like(s.coef)], axis=-1)
    return Rows(x, y[..., None], None, s.coef.dtype)


def _projected(xp: Backend, s: Solution, rows: Rows, along_null: Solution) -> Solution:
    null = rows.x[..., : s.coef.shape[-1], :]
    change = xp.where(
        has_failed(s.status)[..., None], 0.0, -xp.matvec(null, along_null.coef[..., 0, :])
    )
    status = xp.where(s.status == Status.RANK_DEFICIENT.value, Status.OK.value, s.status)
    return replace(moved(xp, s, change), status=status)
