"""The options of a fit, checked once."""

import numbers
from typing import Any, Literal, NamedTuple, NoReturn, TypedDict

import numpy as np

from .._core.solve.solution import LinearModel
from .covariance import Cluster, Covariance, NeweyWest, whole_number
from .effects import Absorb, Effects, sets_of
from .ridge import with_ridge

_MOST_ROWS = 2**31 - 1  # The most that every library's integers can be compared with.


class Keywords(TypedDict, total=False):
    """The options of `fit`, which the other ways to fit take too."""

    weights: Any
    fit_intercept: bool
    ridge: Any
    missing: Literal["propagate", "drop"]
    min_obs: int | None
    columns: Any
    positive: bool
    singular: Literal["drop", "minimum_norm"]
    rank_tol: float | None
    cov: Covariance
    absorb: Absorb
    precision: Literal["auto", "fast", "extended"]


class Options(NamedTuple):
    """What to fit, and the options that may hold arrays."""

    model: LinearModel
    missing: str
    weights: Any
    ridge: Any
    cov: Covariance
    columns: Any = None
    absorb: tuple[Effects, ...] = ()
    has_gaps: bool = True  # False if it is known that no row with a weight holds NaN.
    checks_time: bool = True  # False for a part of an input whose times were checked as a whole.


def read_options(
    *,
    weights: Any = None,
    fit_intercept: Any = True,
    ridge: Any = None,
    missing: Any = "propagate",
    min_obs: Any = None,
    columns: Any = None,
    positive: Any = False,
    singular: Any = "drop",
    rank_tol: Any = None,
    cov: Any = "classical",
    absorb: Any = None,
    precision: Any = "auto",
    **unknown: Any,
) -> Options:
    """Check each option, and each against the others."""
    if unknown:
        raise TypeError(
            f"There is no option {next(iter(unknown))!r}. "
            f"The options are {', '.join(Keywords.__annotations__)}."
        )
    for name, value in (("fit_intercept", fit_intercept), ("positive", positive)):
        if not isinstance(value, (bool, np.bool)):
            raise TypeError(f"{name} must be True or False, not {value!r}.")
    if rank_tol is not None and not 0 <= plain_number("rank_tol", rank_tol) < 1:
        raise ValueError(f"rank_tol is a share of a column's norm, from 0 up to 1, not {rank_tol}.")
    cov = _read_cluster_list(cov)
    model = LinearModel(
        has_intercept=bool(fit_intercept),
        rank_tol=float(rank_tol or 0),
        minimum_norm=choice("singular", singular, "drop", "minimum_norm") != "drop",
        positive=bool(positive),
        min_obs=0 if min_obs is None else min(whole_number("min_obs", min_obs, 0), _MOST_ROWS),
        precision=choice("precision", precision, "auto", "fast", "extended"),
        cov=_kind_of(cov),
        is_two_way=isinstance(cov, tuple),
        lags=int(cov.lags) if isinstance(cov, NeweyWest) else 0,
        has_periods=isinstance(cov, NeweyWest) and cov.time is not None,
    )
    model = with_ridge(model, ridge)
    if model.positive and (model.minimum_norm or model.rank_tol):
        raise ValueError(
            'positive=True drops no column beforehand, so it takes neither singular="minimum_norm" '
            "nor rank_tol. For unique slopes, add a small ridge."
        )
    if model.chooses_ridge and (model.positive or columns is not None):
        raise ValueError(
            "LeaveOneOut scores every ridge from one factorisation of all the columns, so it takes "
            "neither positive nor columns. Fit a path of ridges, and score it on rows held out."
        )
    if model.cov != "classical":
        check_inference(model, "A robust cov")
    missing = choice("missing", missing, "propagate", "drop")
    sets = sets_of(absorb)
    if sets and (model.chooses_ridge or model.cov in ("HC2", "HC3")):
        refuse_leverage("LeaveOneOut" if model.chooses_ridge else model.cov)
    return Options(model, missing, weights, ridge, cov, columns, sets)


def refuse_leverage(subject: str) -> NoReturn:
    """Refuse what a fit that absorbs effects cannot know."""
    raise ValueError(
        f"{subject} needs the leverage of each row, and absorbed effects do not give their part "
        "of it. Pass the levels as dummies."
    )


def check_inference(model: LinearModel, subject: str = "Inference") -> None:
    """Refuse inference for the estimates that it would be wrong for."""
    if model.has_ridge:
        raise ValueError(
            f"{subject} is not valid with a ridge, which biases the slopes. Fit without."
        )
    if model.positive:
        raise ValueError(
            f"{subject} is not valid with positive=True, as the bound biases the slopes. "
            "Fit without."
        )
    if model.minimum_norm:
        raise ValueError(
            f'{subject} is not valid with singular="minimum_norm", as the data does not determine '
            'those slopes. Fit with singular="drop".'
        )
    if not model.has_inference:
        raise ValueError(
            "Classical inference is not valid with a halflife, whose weights are not precision "
            'weights. Fit with a robust cov, such as cov="HC1".'
        )


def refuse_effects(options: Options, kind: str) -> None:
    """Refuse `absorb` for a kind of fit that sums its rows in another way."""
    if options.absorb:
        raise ValueError(
            f"Fixed effects cannot be absorbed in {kind}. "
            "Call normeq.fit on the rows of each fit, or pass the levels as dummies."
        )


def choice(name: str, value: Any, *allowed: str) -> str:
    """The value, if it is one of those allowed."""
    if not isinstance(value, str) or value not in allowed:
        *others, last = map(repr, allowed)
        raise ValueError(f"{name} must be {', '.join(others)} or {last}, not {value!r}.")
    return value


def plain_number(name: str, value: Any) -> float:
    """The value, if it is a number that is known before any tracing."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a plain number, not {value!r}.")
    return float(value)


def _read_cluster_list(cov: Any) -> Any:
    """The covariance, where a list of clusters becomes its one entry, or a pair."""
    if not isinstance(cov, (list, tuple)):
        return cov
    if len(cov) not in (1, 2) or not all(isinstance(one, Cluster) for one in cov):
        raise ValueError("As a list, cov must be [normeq.Cluster(a), normeq.Cluster(b)].")
    return tuple(cov) if len(cov) == 2 else cov[0]


def _kind_of(cov: Any) -> str:
    if isinstance(cov, (Cluster, NeweyWest, tuple)):
        return "Newey-West" if isinstance(cov, NeweyWest) else "cluster"
    if not isinstance(cov, str) or cov not in ("classical", "HC0", "HC1", "HC2", "HC3"):
        raise ValueError(
            "cov must be 'classical', 'HC0' to 'HC3', normeq.Cluster(codes) or "
            f"normeq.NeweyWest(lags), not {cov!r}."
        )
    return cov
