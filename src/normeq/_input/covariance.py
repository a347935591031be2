"""The choices for `cov` that take arguments."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from .._backend import public_record, static
from .limits import check_lags


@public_record
class Cluster:
    """Errors that may be correlated within clusters of rows.

    The covariance has the factor `G/(G-1) * (n-1)/(n-rank)`, and tests have `G - 1` degrees of
    freedom, where G counts the clusters that have a row present. For two-way clusters, pass a
    list of two of these.

    Attributes:
        codes: Each row's cluster, as integers from 0: `(n,)` or `(*batch, n)`.
        n_clusters: If given, every code must be below it.
    """

    codes: Any
    n_clusters: int | None = static(default=None)

    def __post_init__(self) -> None:
        if self.n_clusters is not None:
            whole_number("n_clusters", self.n_clusters, 1)


@public_record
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


Covariance: TypeAlias = (
    Literal["classical", "HC0", "HC1", "HC2", "HC3"] | Cluster | NeweyWest | Sequence[Cluster]
)


def keys_of(cov: Any) -> list[Any]:
    """The codes of each set of clusters, or the rows' periods."""
    if isinstance(cov, NeweyWest):
        return [] if cov.time is None else [cov.time]
    return [] if isinstance(cov, str) else [one.codes for one in clusters_of(cov)]


def clusters_of(cov: Any) -> Sequence[Cluster]:
    """One or two sets of clusters."""
    return (cov,) if isinstance(cov, Cluster) else cov


def keyed(cov: Any, keys: Sequence[Any]) -> Any:
    """The same covariance, with these in place of its `keys_of`."""
    if not keys:
        return cov
    if isinstance(cov, NeweyWest):
        return replace(cov, time=keys[0])
    clusters = tuple(replace(c, codes=key) for c, key in zip(clusters_of(cov), keys, strict=True))
    return clusters if clusters[1:] else clusters[0]


def whole_number(name: str, value: Any, least: int) -> int:
    """The value, if it is a plain integer that is large enough."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a plain integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)
