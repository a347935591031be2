"""Every back end against NumPy: each entry point, and each public member of its result.

Entry points and members are found by introspection. A new property of `Fit` is compared at once. A
new method needs a line in `calls`, and a new entry point needs a case.
"""

import inspect
import re
from typing import NamedTuple

import numpy as np
import pytest

import normeq
from normeq import Status

from .helpers import B, N, assert_close, problem, some_weights
from .libraries import Library, host

pytestmark = pytest.mark.essential
OTHERS = pytest.mark.only("jax", "strict", "torch")
FIT_MEMBERS = [name for name in dir(normeq.Fit) if not name.startswith("_")]
CASES = {}


class Case(NamedTuple):
    """A fit, and the rows to give to its methods."""

    fit: normeq.Fit
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    absorb: list | None = None


def case(*statuses):
    """Add a function from a library to a `Case`, whose fits are meant to have these statuses."""

    def add(function):
        function.statuses = set(statuses or [Status.OK])
        return CASES.setdefault(function.__name__, function)

    return add


@case()
def weighted(xp):
    (X, y), w = problem(), some_weights(N)
    return Case(xp.fit(X, y, weights=w), X, y, w)


@case()
def hard(xp):
    """Near duplicates, far from 0, in double-double. Other methods agree only to the promise."""
    (X, y), w = problem(), some_weights(N)
    X[:, 1] = X[:, 0] + 2.0 ** (-14 if xp.has_float64 else -8) * X[:, 1]
    X = xp.stored(X + 10)
    return Case(xp.fit(X, y, weights=w, precision="extended"), X, y, w)


@case(Status.OK, Status.RANK_DEFICIENT, Status.NONFINITE)
def batch_with_targets(xp):
    X, y = problem(B, targets=(2,))
    X[0, 3, 0] = y[0, 5, 1] = np.nan
    X[1, :, 1] = 2 * X[1, :, 0]
    y[2, 0, 0] = np.inf
    return Case(xp.fit(X, y, missing="drop", cov="HC3"), X, y)


@case()
def ridge_path(xp):
    X, y = problem()
    return Case(xp.fit(X, y, ridge=np.array([0.5, 4, 32]), fit_intercept=False), X, y)


@case()
def ridge_per_fit(xp):
    X, y = problem(targets=(3,))
    return Case(xp.fit(X, y, ridge=normeq.PerFit([0.5, 4, 32]), precision="fast"), X, y)


@case()
def leave_one_out(xp):
    X, y = problem(targets=(3,))
    return Case(xp.fit(X, y, ridge=normeq.LeaveOneOut([0.5, 4])), X, y)


@case()
def masks(xp):
    X, y = problem()
    return Case(xp.fit(X, y, columns=np.array([[True, False], [True, True]])), X, y)


@case()
def non_negative(xp):
    X, y = problem(targets=(3,))
    return Case(xp.fit(X, y, positive=True), X, y)


@case()
def scan(xp):
    X, y = problem(k=3)
    return Case(xp.call(normeq.fit_scan, X[:, :2], y, X[:, 2]), X[:, :1], y)


@case()
def minimum_norm(xp):
    X, y = problem()
    X[:, 1] = 2 * X[:, 0]
    return Case(xp.fit(X, y, singular="minimum_norm"), X, y)


@case(Status.OK, Status.TOO_FEW_ROWS)
def groups(xp):
    (X, y), w = problem(n=2 * N), some_weights(2 * N)
    codes = 2 * (np.arange(2 * N) % 3 == 0)  # Group 1 is empty.
    cov = normeq.Cluster(xp.asarray(np.arange(2 * N) % 7))
    return Case(xp.call(normeq.fit_groups, X, y, codes, weights=w, cov=cov), X, y, w, codes)


@case(Status.OK, Status.TOO_FEW_ROWS)
def rolling(xp):
    X, y = problem()
    y[13] = np.nan
    options = {"min_obs": 8, "missing": "drop", "cov": normeq.NeweyWest(2)}
    return Case(xp.call(normeq.fit_rolling, X, y, 10, **options), X, y)


@case(Status.OK, Status.TOO_FEW_ROWS)
def expanding(xp):
    (X, y), w = problem(), some_weights(N)
    return Case(xp.call(normeq.fit_rolling, X, y, None, min_obs=6, weights=w), X, y, w)


@case(Status.OK, Status.TOO_FEW_ROWS)
def in_time(xp):
    X, y = problem()
    return Case(xp.call(normeq.fit_rolling, X, y, 7, time=np.arange(N) * 2 // 3, min_obs=6), X, y)


@case(Status.OK, Status.TOO_FEW_ROWS)
def halflife(xp):
    X, y = problem(n=2 * N)
    return Case(xp.call(normeq.fit_rolling, X, y, None, halflife=9, min_obs=6), X, y)


@case()
def effects(xp):
    (X, y), w, row = problem(n=2 * N), some_weights(2 * N), np.arange(2 * N)
    firm, year = row // 4, row % 5
    firm[0] = 10  # This row is alone.
    sets = [normeq.Effects(xp.asarray(codes)) for codes in (firm, year)]
    cov = [normeq.Cluster(xp.asarray(codes)) for codes in (firm, row % 7)]
    return Case(xp.fit(X, y, weights=w, absorb=sets, cov=cov), X, y, w, absorb=sets)


@case()
def moments(xp):
    (X, y), w = problem(), some_weights(N)
    a, b = (xp.call(normeq.moments, X[i::2], y[i::2], weights=w[i::2]) for i in range(2))
    return Case((a + b).fit(), X, y, w)


@case()
def chunks(xp):
    (X, y), w = problem(seed=2), some_weights(N)
    w[4] = 0
    pieces = ([xp.asarray(a[i::2]) for a in (X, y, w)] for i in range(2))
    return Case(normeq.fit_chunks(pieces), X, y, w)


def calls(case):
    """The arguments for each method of `Fit`. A word after its name marks a further call."""
    fit, X, y, weights, groups, absorb = case
    terms = fit.coef.shape[-1] + bool(np.any(np.nan_to_num(host(fit.intercept))))
    contrasts, values = np.array([[1.0, 2, -1], [0, 1, 1]])[:, -terms:], np.array([2.0, 0.5])
    by_group = {} if groups is None else {"groups": groups}
    by_level = by_group | ({} if absorb is None else {"absorb": absorb})
    return {
        "check": ((), {}),
        "f_test": ((contrasts, values), {}),
        "infer": ((), {}),
        "influence": ((X, y, weights), by_group),
        "interval": ((X, "confidence", 0.9), by_group),
        "interval prediction": ((X, "prediction", 0.9), by_group),
        "predict": ((X,), by_level),
        "predict lagged": ((X,), {"lag": 2}),
        "residuals": ((X, y), by_level),
        "score": ((X, y, weights), by_level),
        "select": ((slice(-2, None) if fit.shape else ...,), {}),
        "summary": ((), {}),
        "t_test": ((contrasts, values, 0.9), {}),
    }


def members(xp, case):
    """Each member's value by name, or the error with which it refuses."""
    arguments, found = calls(case), {}
    for label in sorted({*FIT_MEMBERS, *arguments}):
        try:
            found[label] = getattr(case.fit, label.split()[0])
            if label in arguments:
                args, options = arguments[label]
                found[label] = xp.call(found[label], *args, **options)
        except (TypeError, ValueError) as error:
            found[label] = error
    return found


def numpy_like(xp):
    """NumPy, with the floats that `xp` has."""
    return Library("numpy", np.asarray, xp.has_float64)


def assert_alike(xp, actual, expected):
    if isinstance(expected, np.ndarray | np.generic):
        return assert_same_array(xp, actual, expected)
    assert type(actual) is type(expected), f"{actual!r}, where NumPy has {expected!r}"
    if hasattr(expected, "_fields"):
        assert_all_alike(xp, actual._asdict(), expected._asdict())
    elif isinstance(expected, normeq.Fit):
        ours, numpys = ({"coef": f.coef, "repr": repr(f)} for f in (actual, expected))
        assert_all_alike(xp, ours, numpys)
    elif isinstance(expected, normeq.Summary):
        assert_same_text(xp, str(actual), str(expected))
    elif isinstance(expected, Exception):
        assert str(actual) == str(expected)
    else:
        assert actual == expected


def assert_all_alike(xp, actual, expected):
    faults = []
    for name in expected:
        try:
            assert_alike(xp, actual[name], expected[name])
        except AssertionError as error:
            faults.append(f"{name}: {error}")
    if faults:
        raise AssertionError("\n".join(faults))


def assert_same_array(xp, actual, expected):
    like = xp.asarray(expected)  # Without float64, JAX has no int64 either.
    assert (type(actual), actual.dtype, actual.device) == (type(like), like.dtype, like.device)
    assert_close(actual, expected, xp.tol if expected.dtype.kind == "f" else 0)


def assert_same_text(xp, actual, expected):
    """The same words, and numbers that agree to the three digits that all of them have."""
    number = r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
    ours, numpys = (re.split(number, re.sub(r"\s+", " ", text)) for text in (actual, expected))
    assert ours[::2] == numpys[::2]
    np.testing.assert_allclose(np.double(ours[1::2]), np.double(numpys[1::2]), rtol=0.01)


@OTHERS
@pytest.mark.parametrize("name", CASES)
def test_every_member_is_numpys(xp, name):
    reference = numpy_like(xp)
    expected = members(reference, CASES[name](reference))
    assert set(host(expected["status"]).flat) == CASES[name].statuses
    assert_all_alike(xp, members(xp, CASES[name](xp)), expected)


@OTHERS
def test_an_explanation_is_numpys(xp):
    actual, expected = (each.call(normeq.explain, *problem()) for each in (xp, numpy_like(xp)))
    assert str(actual) == str(expected)
    for name, array in vars(expected).items():
        if not name.startswith("_"):
            np.testing.assert_array_equal(getattr(actual, name), array, name, strict=True)


@OTHERS
def test_lstsq_is_numpys(xp):
    A, b = problem(B, targets=(2,))
    A[1, :, 1] = 2 * A[1, :, 0]
    actual, expected = (vars(each.call(normeq.lstsq, A, b)) for each in (xp, numpy_like(xp)))
    assert_all_alike(xp, actual, expected)


@OTHERS
def test_a_status_compares_with_its_name(xp):
    (X, y), w = problem(), some_weights(N)
    assert xp.fit(X, y, weights=w).status == Status.OK
    assert xp.fit(X, y, weights=w).status < Status.INACCURATE


def test_every_entry_point_has_a_case():
    source = inspect.getsource(inspect.getmodule(case))
    functions = (name for name in normeq.__all__ if inspect.isfunction(getattr(normeq, name)))
    assert not [name for name in functions if not re.search(rf"(normeq|xp)\.{name}\b", source)]
    assert [name for name in dir(normeq.Moments) if not name.startswith("_")] == ["fit"]


def test_every_member_is_compared_and_not_only_refused():
    xp = Library("numpy", np.asarray)
    special = {"loo_mse": leave_one_out, "r2_within": effects, "predict lagged": in_time}
    found = members(xp, weighted(xp)) | {n: members(xp, f(xp))[n] for n, f in special.items()}
    assert not [name for name, a in found.items() if callable(a) or isinstance(a, Exception)]
