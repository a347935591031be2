"""The choices for `cov` that take arguments."""

import numbers
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from .._backend import record, static
from .limits import check_lags


@record
class Cluster:
    """Errors that may be correlated within clusters of rows.

    The covariance has the factor `G/(G-1) * (n-1)/(n-rank)`, and tests have `G - 1` degrees of
    freedom, where G counts the clusters that have a row present.

    Attributes:
        codes: Each row's cluster, as integers from 0: `(n,)` or `(*batch, n)`.
        n_clusters: If given, every code must be below it.
    """

    codes: Any
    n_clusters: int | None = static(default=None)

    def __post_init__(self) -> None:
        if self.n_clusters is not None:
            whole_number("n_clusters", self.n_clusters, 1)


@record
class NeweyWest:
    """Errors that may be correlated in time: Bartlett weights, with no small-sample factor.

    Attributes:
        lags: The greatest distance at which rows are paired.
        time: Each row's period, as integers in any order: `(n,)` or `(*batch, n)`. Gaps count, and
            rows of one period are pooled. By default the rows present are consecutive.
            If `lags` is positive, some two periods must be within `lags` of each other.
    """

    lags: int = static()
    time: Any = None

    def __post_init__(self) -> None:
        check_lags(whole_number("lags", self.lags, 0), 2**63 - 1)


Covariance: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3"] | Cluster | NeweyWest


def key_of(cov: Any) -> Any:
    """The rows' clusters or periods, or None."""
    return cov.codes if isinstance(cov, Cluster) else getattr(cov, "time", None)


def keyed(cov: Any, key: Any) -> Any:
    """The same covariance, with these clusters or periods if it takes any."""
    if isinstance(cov, Cluster):
        return replace(cov, codes=key)
    return replace(cov, time=key) if isinstance(cov, NeweyWest) else cov


def whole_number(name: str, value: Any, least: int) -> int:
    """The value, if it is a plain integer that is large enough."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a plain integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)
