"""The formulas of the core, in the form in which a `Fit` runs them on rows and hypotheses."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from .._backend import Array, Backend, record, static
from .._core.arithmetic.status import has_failed
from .._core.data.problems import Block
from .._core.inference import estimates, prediction, wald
from .._core.inference.estimates import Coverage, Estimates, FittedModel
from .._core.inference.influence import influence
from .._core.inference.wald import FTest

Results: TypeAlias = tuple[Array, ...]


@record
class RowFormula:
    """A formula with a result for each row of each fit."""

    function: Callable[..., Results] = static()
    """From `(xp, fit, block, *args)` to arrays `(*fits, n)`."""
    needs_matrices: bool = static()
    """Whether it reads more of the fit than the lines and what they can predict."""
    args: tuple[Any, ...] = ()


def _predict(xp: Backend, fit: FittedModel, block: Block) -> Results:
    lines = prediction.predict(xp, fit.solution, block.x)
    return (prediction.where_known(xp, fit.solution, fit.model, block, lines),)


def _residuals(xp: Backend, fit: FittedModel, block: Block) -> Results:
    s = fit.solution
    errors = prediction.residuals(xp, s, block.x, block.y)
    if xp.may_be_any(failed := has_failed(s.status)):
        errors = xp.where(failed[..., None], math.nan, errors)
    return (prediction.where_known(xp, s, fit.model, block, errors),)


def _can_predict(xp: Backend, fit: FittedModel, block: Block) -> Results:
    return (prediction.can_predict(xp, fit.solution, fit.model, block.x),)


def _influence(xp: Backend, fit: FittedModel, block: Block) -> Results:
    return tuple(influence(xp, fit, block))


PREDICT = RowFormula(_predict, needs_matrices=False)
RESIDUALS = RowFormula(_residuals, needs_matrices=False)
CAN_PREDICT = RowFormula(_can_predict, needs_matrices=False)
INFLUENCE = RowFormula(_influence, needs_matrices=True)


def interval(xp: Backend, fit: FittedModel, block: Block, coverage: Coverage) -> Results:
    """The ends of the interval at each row, and NaN at an absent one."""
    ends = estimates.interval(xp, fit, block.x, coverage)
    return tuple(a if block.w is None else xp.where(block.w == 0, math.nan, a) for a in ends)


def t_test(xp: Backend, fit: FittedModel, contrast: Array, *args: Any) -> Estimates:
    """The t tests of contrasts `(r, p)`, or of one, `(p,)`, whose results then lack that axis."""
    found = estimates.t_test(xp, fit, xp.reshape(contrast, (-1, contrast.shape[-1])), *args)
    return found if contrast.ndim == 2 else Estimates(*(a[..., 0] for a in found))


def f_test(xp: Backend, fit: FittedModel, contrasts: Array, value: Array) -> FTest:
    """The F test of contrasts `(r, p)`, or of one, `(p,)`."""
    return wald.f_test(xp, fit, xp.reshape(contrasts, (-1, contrasts.shape[-1])), value)
