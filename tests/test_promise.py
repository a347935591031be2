"""The accuracy promise, against exact arithmetic."""

import numpy as np
import pytest

from normeq import Status

from . import exact
from .libraries import host

FLOATS = [pytest.param(np.float64, marks=pytest.mark.float64), np.float32]


def awkward_problem(rng, n, k, dtype):
    """Any mix of collinearity, units, offsets, outliers, weights and noise."""
    digits = np.finfo(dtype).precision

    def sometimes(low, high, size=None):
        return 10 ** rng.uniform(low, high, size) if rng.random() < 0.5 else 1.0

    X = rng.normal(size=(n, k))
    if rng.random() < 0.3:
        X = np.round(2 * X) / 10  # Repeated values round the same way in a sum.
    rotation = np.linalg.qr(rng.normal(size=(k, k)))[0]
    if rng.random() < 0.7:
        X = X * np.geomspace(1, 10 ** -rng.uniform(0, 0.55 * digits), k) @ rotation
    X[rng.integers(n)] *= sometimes(0, 0.15 * digits)
    signal = X @ (rng.normal(size=k) * sometimes(-3, 3, k))
    noise = rng.choice([0, 1, 100, 10 ** -rng.uniform(0, digits)]) * rng.normal(size=n)
    y = (signal + signal.std() * (noise + sometimes(0, 0.4 * digits))) * sometimes(-digits, digits)
    X = (X + rng.normal(size=k) * sometimes(0, 0.25 * digits)) * sometimes(-digits, digits, k)
    w = rng.uniform(0.1, 1, n) * sometimes(-digits / 4, digits / 4, n) * sometimes(-digits, digits)
    return tuple(a.astype(dtype) for a in (X, y, w * (rng.random(n) < 0.9)))


def check_batch(xp, count, n, k, dtype, *, weighted, fit_intercept=True, **options):
    rng = np.random.default_rng([n, k, weighted, fit_intercept])
    problems = [awkward_problem(rng, n, k, dtype) for _ in range(count)]
    X, y, w = map(np.stack, zip(*problems, strict=True))
    fits = xp.fit(X, y, weights=w if weighted else None, fit_intercept=fit_intercept, **options)
    is_ok = host(fits.status) == Status.OK
    assert is_ok.mean() >= 0.9, "a status is no excuse on problems that have an answer"
    for i in np.flatnonzero(is_ok):
        exact.assert_promise(fits.select(i), X[i], y[i], w[i] if weighted else None, fit_intercept)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("weighted", "fit_intercept"), [(0, True), (1, True), (1, False)])
def test_the_promise_holds_on_awkward_problems(xp, dtype, weighted, fit_intercept):
    check_batch(xp, 60, 24, 4, dtype, weighted=weighted, fit_intercept=fit_intercept)


@pytest.mark.only("numpy")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("count", "n", "k"), [(80, 6, 1), (10, 700, 3), (4, 40, 13)])
@pytest.mark.parametrize("precision", ["auto", "extended"])
def test_the_promise_holds_at_other_sizes(xp, dtype, count, n, k, precision):
    check_batch(xp, count, n, k, dtype, weighted=False, precision=precision)


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_sums_of_equal_terms_do_not_drift(xp, dtype):
    # Every row comes 50,001 times, which leaves the solution as it was.
    X = np.array([[0.1, 0.3], [0.7, 0.3], [0.1, 0.9], [0.7, 1.1], [0.3, 0.3]], dtype)
    y = np.array([0.1, 0.9, 0.3, 0.7, 1.3], dtype)
    fit = xp.fit(np.repeat(X, 50_001, axis=0), np.repeat(y, 50_001)).check()
    found = exact.errors(fit, X, y)
    assert max(found.coef, found.intercept) <= (1e-11 if dtype == np.float64 else 1e-4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_planted_dependencies_are_found_in_any_units(xp, dtype):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(60, 24, 4)) + 10 ** rng.uniform(0, 2, (60, 1, 4))).astype(dtype)
    X *= (10 ** rng.uniform(-6, 6, (60, 1, 4))).astype(dtype)
    planted = rng.integers(1, 4, size=60)
    for x, j in zip(X[::2], planted[::2], strict=True):
        x[:, j] = x[:, :j] @ (rng.normal(size=j) / x[0, :j]).astype(dtype)
    expected = (np.arange(4) == planted[:, None]) & (np.arange(60) % 2 == 0)[:, None]
    fit = xp.fit(X, rng.normal(size=(60, 24)).astype(dtype))
    np.testing.assert_array_equal(host(fit.aliased), expected)
    np.testing.assert_array_equal(host(fit.status), expected.any(axis=-1))
