"""Tails and quantiles of t and F, against mpmath."""

import functools

import mpmath
import numpy as np
import pytest

from normeq._backend import backend_of

from ..libraries import host

FLOATS = [pytest.param(np.float64, marks=pytest.mark.float64), np.float32]
DF = [1, 2, 3, 7, 16, 30, 1e3, 1e5, 1e7, 1e9]


@functools.cache
@mpmath.workdps(40)
def log_tail(root_f, df_num, df_den):
    """By quadrature of the density of log F, which is smooth and has one peak."""
    a, b = mpmath.mpf(df_num) / 2, mpmath.mpf(df_den) / 2
    start = mpmath.log(mpmath.mpf(root_f) ** 2 * a / b)

    def log_density(u):
        return a * u - (a + b) * mpmath.log1p(mpmath.exp(u))

    slope = a - (a + b) / (1 + mpmath.exp(-start))
    width = 1 / (abs(slope) + mpmath.sqrt(a * b / (a + b)))
    side, top = (1 if slope < 0 else -1), log_density(start)
    with mpmath.workdps(25):
        area = mpmath.quad(
            lambda s: mpmath.exp(log_density(start + side * s * width) - top),
            [0, 2, 8, 32, 200],
            method="gauss-legendre",
        )
    log_side = top + mpmath.log(area * width / mpmath.beta(a, b))
    return float(log_side if side > 0 else mpmath.log1p(-mpmath.exp(log_side)))


def limits(dtype):
    """The smallest tail that is promised, and its relative error."""
    return (1e-300, 1e-9) if dtype == np.float64 else (1e-30, 1e-3)


def run(xp, name, *args):
    backend = backend_of(xp.asarray(0.0))
    arrays = [xp.asarray(a) for a in args if isinstance(a, np.ndarray)]

    def call(backend, *arrays):
        given = iter(arrays)
        return getattr(backend, name)(
            *(next(given) if isinstance(a, np.ndarray) else a for a in args)
        )

    found = host(backend.execution.run(call, *arrays))
    assert found.dtype == host(arrays[0]).dtype
    return found.astype(float)


def assert_tails(found, grid, dtype):
    least, tol = limits(dtype)
    expected = np.array([log_tail(*map(float, point)) for point in zip(*grid, strict=True)])
    promised = expected >= np.log(least)
    assert promised.mean() > 0.4
    np.testing.assert_allclose(found[promised], np.exp(expected[promised]), rtol=tol)
    assert (found[~promised] <= least).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_t_tails(xp, dtype):
    t = [1e-3, 0.75, 1.625, 1.75, 1.959964, 5, 11, 37, 1e4, 1e29, *[1e299] * (dtype == np.float64)]
    t, df = (a.ravel().astype(dtype) for a in np.meshgrid(t, DF))
    assert_tails(run(xp, "t_tail", t, df), (t, np.ones_like(t), df), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("most", [5, 10_000])
def test_f_tails(xp, dtype, most):
    grid = np.meshgrid([0.5, 1, 1 + 2**-7, 1.0625, 1.25, 4, 15], [2, most], [1, 6, 1e4, 1e9])
    grid = [a.ravel().astype(dtype) for a in grid]
    assert_tails(run(xp, "f_tail", *grid, most), grid, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("tail", [0.9, 0.05, 1e-6, "least"])
def test_t_quantiles(xp, dtype, tail):
    least, tol = limits(dtype)
    tail = least if tail == "least" else tail
    for t, df in zip(run(xp, "t_quantile", tail, np.array(DF, dtype)), DF, strict=True):
        assert log_tail(t * (1 + tol), 1, df) < np.log(tail) < log_tail(t * (1 - tol), 1, df)


def test_the_ends_of_the_range(xp):
    found = run(xp, "t_tail", np.array([0, np.inf, np.nan]), np.full(3, 5.0))
    np.testing.assert_array_equal(found, [1, 0, np.nan])
