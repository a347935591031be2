"""Telling the caller about fits that are not `OK`."""

import sys
import traceback
import warnings
from collections.abc import Callable

import numpy as np

from .._backend import Array, backend_of
from .._core.arithmetic.status import Status, has_failed
from .._core.inference.estimates import FittedModel

ADVICE = {
    Status.RANK_DEFICIENT: "some columns repeat earlier ones and have NaN slopes; see fit.aliased",
    Status.INACCURATE: (
        "the accuracy promise cannot be kept; use float64, drop nearly collinear columns, "
        "and subtract the offset from large integers"
    ),
    Status.NONFINITE: (
        'the data holds NaN or infinity; missing="drop" leaves out rows with NaN, '
        "but infinity must first be replaced by NaN or given a weight of 0"
    ),
    Status.BAD_WEIGHTS: "a weight or the ridge is negative; use a weight of 0 to leave a row out",
    Status.TOO_FEW_ROWS: "no rows count, or fewer than min_obs; check the weights and the gaps",
}
_WRAPPERS = "normeq.", "sklearn.base", "torch._dynamo."
_NAMED = 5  # Fits that an error lists.


class FitWarning(UserWarning):
    """Some fits of a call have a status other than `OK`."""


class FitError(ValueError):
    """Raised by `Fit.check` when a fit's status is not `OK`."""


def warn_of(status: Array, *, advice: Callable[[], str] = str, result: str = "fit") -> None:
    """Give one warning for all the fits that are not `OK`, unless they are being traced.

    `advice` gives any further sentence.
    """
    xp = backend_of(status)
    if not xp.is_traced(status) and xp.may_be_any(status):
        message = f"{_report(status, result)} {advice()}".rstrip()
        warnings.warn(message, FitWarning, stacklevel=_level_of_caller())


def about_constant_column(fitted: FittedModel) -> str:
    """Advice for a design that was given a constant column beside its intercept."""
    s, model = fitted.solution, fitted.model
    if not model.has_intercept or model.has_every_slope:
        return ""
    xp, design = backend_of(s.coef), s.design
    is_constant = model.dependent(design.aliased) & (design.spread == 0) & (design.shift != 0)
    says_nothing = has_failed(s.status) | (design.count < 2)  # In one row, all is constant.
    is_constant = xp.to_numpy(is_constant | says_nothing[..., None])
    found = np.flatnonzero(is_constant.all(axis=tuple(range(s.status.ndim))))
    if not found.size or xp.all(says_nothing):
        return ""
    return (
        f"Column {found[0]} of X is constant, and the fit has an intercept already. "
        "Leave the column out, or pass fit_intercept=False."
    )


def _level_of_caller() -> int:
    """The `stacklevel` of the nearest code that is neither normeq's nor a wrapper around that."""
    modules = (f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(sys._getframe(1)))
    return next((i for i, name in enumerate(modules, 1) if not name.startswith(_WRAPPERS)), 1)


def raise_for(status: Array) -> None:
    """Raise if any fit is not `OK`."""
    xp = backend_of(status)
    if xp.is_traced(status):
        raise TypeError(
            "check() needs values, and this fit is being traced. "
            "Return the fit or its status from the transformed function, and check it outside."
        )
    if not xp.any(status):
        return
    message = _report(status)
    if status.ndim:
        values = xp.to_numpy(status)
        first = np.argwhere(values)[:_NAMED].tolist()
        named = (f"{index} {Status(int(values[tuple(index)])).name}" for index in first)
        message += f" The first: {', '.join(named)}."
    raise FitError(message)


def status_counts(status: Array) -> dict[Status, int]:
    """How many fits have each status that occurs."""
    counts = np.bincount(backend_of(status).to_numpy(status).ravel())
    return {Status(kind): int(count) for kind, count in enumerate(counts) if count}


def _report(status: Array, result: str = "fit") -> str:
    """The remedies are options of `fit`, so another kind of result is told only the causes."""
    advice = ADVICE if result == "fit" else {k: v.partition(";")[0] for k, v in ADVICE.items()}
    counts = status_counts(status)
    total = sum(counts.values())
    counts.pop(Status.OK, None)
    if total == 1:
        (kind,) = counts
        return f"The fit is {kind.name}: {advice[kind]}."
    causes = " ".join(f"{count:,} {kind.name}: {advice[kind]}." for kind, count in counts.items())
    return f"{sum(counts.values()):,} of {total:,} fits are not OK; see {result}.status. {causes}"
