"""The choices for `ridge`, and how its values lie against the fits."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, Backend, DType, Shape, T, backend_of, record, replace, tree_map
from .._core.solve.solution import LinearModel
from .arrays import Operand, operand_of
from .limits import check_ridges


@record
class PerFit:
    """A ridge for each fit.

    Attributes:
        values: The penalties. They broadcast against the shape of the fits, and may enlarge it.

    Examples:
        >>> import normeq
        >>> y = [[0, 0], [1, 1], [2, 2]]
        >>> print(normeq.fit([0, 1, 2], y, ridge=normeq.PerFit([0, 2])).coef.round(9).ravel())
        [1.  0.5]
    """

    values: Any


@record
class LeaveOneOut:
    """For each fit, the ridge that best predicts each of its rows from all the others.

    The choice is by the weighted mean squared error, and is held fixed in derivatives. The result
    has it as `ridge`, and its error as `loo_mse`.

    Attributes:
        candidates: Positive penalties, along one axis. Of equally good ones, the first is taken.

    Examples:
        >>> import normeq
        >>> y = [[0, 1], [1, -1], [2, -1], [3, 1]]
        >>> print(normeq.fit([0, 1, 2, 3], y, ridge=normeq.LeaveOneOut([0.1, 100])).ridge)
        [  0.1 100. ]
    """

    candidates: Any


class Ridge(NamedTuple):
    """The `ridge` of a call, as an array of floats."""

    values: Array
    kind: type | None  # `PerFit`, `LeaveOneOut`, or None for a number or a path.


def values_of(ridge: Any) -> Any:
    """The numbers in any kind of ridge."""
    if isinstance(ridge, LeaveOneOut):
        return ridge.candidates
    return ridge.values if isinstance(ridge, PerFit) else ridge


def with_ridge(model: LinearModel, ridge: Any) -> LinearModel:
    """The model, with what is known of its ridge before any tracing."""
    if ridge is None:
        return model
    values, chooses = operand_of("ridge", values_of(ridge)).values, isinstance(ridge, LeaveOneOut)
    xp = backend_of(values)
    known = None if xp.is_traced(values) else xp.to_numpy(values)
    if chooses and (values.ndim != 1 or not values.shape[0]):
        raise ValueError(
            f"LeaveOneOut takes one or more candidates along one axis, not shape {values.shape}."
        )
    is_positive = known is not None and bool(((known > 0) & (known < math.inf)).all())
    if chooses and known is not None and not is_positive:
        raise ValueError("The candidates of LeaveOneOut must all be positive and finite.")
    if chooses and model.precision == "fast":
        raise ValueError(
            'LeaveOneOut makes more than the one pass that precision="fast" allows. Leave it out.'
        )
    has_zero = known is not None and not is_positive and np.count_nonzero(known) < known.size
    return replace(
        model,
        has_ridge=True,
        has_zero_ridge=has_zero,
        has_positive_ridge=chooses or is_positive,
        chooses_ridge=chooses,
    )


def read_ridge(xp: Backend, given: Any, operand: Operand, dtype: DType) -> Ridge:
    """The ridge as floats. Like weights, it stays float64 until the core scales it."""
    values, kind = operand.values, type(given) if isinstance(given, PerFit | LeaveOneOut) else None
    if values.dtype == xp.bool or (values.ndim > 1 and kind is not PerFit):
        raise ValueError(
            "ridge must be a number or a 1-D path of numbers, not "
            f"{values.dtype} of shape {tuple(values.shape)}. "
            "For a penalty for each fit, pass normeq.PerFit(values)."
        )
    if kind is not PerFit:
        check_ridges(math.prod(values.shape))
    return Ridge(xp.astype(values, xp.float64 if values.dtype == xp.float64 else dtype), kind)


def enlarged_targets(ridge: Ridge | None, targets: Shape) -> Shape:
    """The shape of the targets, where a ridge for each fit makes several fits of one."""
    if ridge is None or ridge.kind is not PerFit or not targets:
        return targets
    own = (*[1] * len(targets), *ridge.values.shape)[-len(targets) :]
    return tuple(m if n == 1 else n for m, n in zip(own, targets, strict=True))


def repeat_targets(xp: Backend, tree: T, axis: int, targets: Shape, enlarged: Shape) -> T:
    """Arrays whose one axis of targets stands for `targets`, broadcast to `enlarged`."""
    if targets == enlarged:
        return tree

    def repeated(a: Array) -> Array:
        if a.shape[axis] != math.prod(targets):
            return a
        index = xp.broadcast_to(xp.reshape(xp.indices(a.shape[axis], a), targets), enlarged)
        return xp.take(a, xp.reshape(index, (-1,)), axis=axis) if a.shape[axis] > 1 else a

    return tree_map(repeated, tree)


def against_fits(xp: Backend, ridge: Ridge, batch: Shape, targets: Shape) -> Array:
    """The values with the axes of the fits, `(*added, *batch, targets)`, where each may be 1."""
    values, shape = ridge.values, (*batch, *targets)
    if ridge.kind is None:
        return xp.reshape(values, (*values.shape, *[1] * (len(batch) + 1)))
    own = (*[1] * (len(shape) - values.ndim), *values.shape)
    if any(m != n and 1 not in (m, n) for m, n in zip(own[::-1], shape[::-1], strict=False)):
        raise ValueError(
            f"PerFit has shape {tuple(values.shape)}, which does not broadcast against the fits, "
            f"of shape {shape}."
        )
    lead, of_targets = own[: len(own) - len(targets)], own[len(own) - len(targets) :]
    if math.prod(of_targets) == 1:
        return xp.reshape(values, (*lead, 1))
    values = xp.broadcast_to(xp.reshape(values, own), (*lead, *targets))
    return xp.reshape(values, (*lead, math.prod(targets)))
