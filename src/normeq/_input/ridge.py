"""The choices for `ridge`."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, Backend, DType, backend_of, public_record, replace, size_of
from .._core.solve.solution import LinearModel
from .arrays import Operand, operand_of
from .limits import check_ridges


@public_record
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


@public_record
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
    if type(ridge) is float and 0 < ridge < math.inf:
        return replace(model, has_ridge=True, has_positive_ridge=True)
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
        check_ridges(size_of(values.shape))
    return Ridge(xp.astype(values, xp.float64 if values.dtype == xp.float64 else dtype), kind)
