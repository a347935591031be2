"""Ridge penalties and minimum-norm solutions."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge

import normeq
from normeq import Status

from .. import exact
from ..helpers import B, K, N, assert_close, assert_same_fit, problem, some_weights
from ..libraries import host
from ..oracle import ExactFit

PATH = np.array([0.0, 0.5, 100.0])


@pytest.mark.parametrize(("n", "k", "fit_intercept"), [(N, K, True), (4, 7, True), (4, 7, False)])
def test_ridge_is_that_of_scikit_learn(xp, n, k, fit_intercept):
    (X, y), w = problem(n=n, k=k, targets=(2,)), some_weights(n)
    fit = xp.fit(X, y, weights=w, ridge=0.5, fit_intercept=fit_intercept).check()
    peer = Ridge(0.5, fit_intercept=fit_intercept, solver="svd").fit(X, y, w)
    assert_close(fit.coef, peer.coef_, xp.tol)
    assert_close(xp.call(fit.predict, X), peer.predict(X), xp.tol)
    assert_close(fit.rss, w @ (y - peer.predict(X)) ** 2, 100 * xp.tol)
    assert np.isnan([host(fit.sigma), host(fit.r2_adj)]).all()


@pytest.mark.parametrize(("batch", "n"), [(B, N), (3_001, 40)])
def test_a_path_is_a_leading_axis_and_mends_each_fit(xp, batch, n):
    X, y = problem(batch, n=n)
    X[1, :, 1] = X[1, :, 0]
    fit = xp.fit(X, y, ridge=PATH)
    assert np.argwhere(host(fit.status)).tolist() == [[0, 1]]
    for i, j in [(1, 1), (2, -1)]:
        peer = Ridge(PATH[i]).fit(X[j], y[j])
        assert_close(host(fit.coef)[i, j], peer.coef_, xp.tol)
        assert_close(1 - host(fit.r2)[i, j], 1 - peer.score(X[j], y[j]), xp.tol)
        assert_close(host(xp.call(fit.predict, X[0]))[i, j], peer.predict(X[0]), xp.tol)


def test_a_path_scores_the_rows_that_it_was_fitted_to():
    X, y = problem(B)
    fit = normeq.fit(X, y, ridge=PATH)
    assert_close(fit.score(X, y).r2, fit.r2, 1e-13)
    assert_close(fit.residuals(X, y), y - fit.predict(X), 1e-13)


def test_a_path_costs_one_pass(monkeypatch):
    (X, y), rows_read = problem(30_000), []
    original = type(normeq._backend.NUMPY.kernels).cross_products

    def counting(self, x, y, *rest):
        rows_read.append(y.size)
        return original(self, x, y, *rest)

    monkeypatch.setattr(type(normeq._backend.NUMPY.kernels), "cross_products", counting)
    normeq.fit(X, y, ridge=np.linspace(1, 2, 7))
    assert sum(rows_read) == y.size


@pytest.mark.parametrize("unit", [1e-30, 1, 1e15])
def test_a_tiny_ridge_keeps_the_promise_and_aliases_nothing(xp, unit):
    X, y = problem()
    X = xp.stored(unit * X[:, [0, 0]])
    ridge = float(xp.stored(2.0**-20 * max(unit, 1) ** 2))
    fit = xp.fit(X, y, ridge=ridge).check()
    # Two equal columns share the slope of one that pays half the penalty.
    x = exact.rational(X[:, 0]) - exact.rational(X[:, 0]).mean()
    slope = float(x @ exact.rational(y) / (2 * x @ x + exact.rational(ridge)))
    assert_close(fit.coef, [slope, slope], xp.tol)


def test_a_bad_ridge_fails_its_own_fits(xp):
    fit = xp.fit(*problem(B), ridge=np.array([-1.0, 1.0, np.nan]))
    assert host(fit.status)[:, 0].tolist() == [Status.BAD_WEIGHTS, 0, Status.BAD_WEIGHTS]


@pytest.mark.parametrize(("n", "rank"), [(N, 5), (3, 3)])
def test_minimum_norm_is_that_of_the_svd(xp, n, rank):
    X, y = problem(k=7, targets=(2,))
    X[:, 2], X[:, 4], X[:, 5] = 4 * X[:, 0], 1.5, X[:, 1] / 2 - 8
    fit = xp.fit(X, y, weights=np.arange(N) < n, singular="minimum_norm").check()
    peer = LinearRegression().fit(X[:n], y[:n])
    new = problem(k=7, seed=1)[0]
    assert_close(fit.coef, peer.coef_, xp.tol)
    assert_close(fit.intercept, peer.intercept_, xp.tol)
    assert_close(xp.call(fit.predict, new), peer.predict(new), xp.tol)
    assert host(fit.rank).tolist() == [rank] * 2


def test_minimum_norm_leaves_full_rank_fits_alone_in_any_units():
    X, y = problem(B, k=3)
    X *= [1e7, 1, 1e-7]
    X[0, :, 1] = X[0, :, 0]
    fit = normeq.fit(X, y, singular="minimum_norm")
    assert_same_fit(fit.select([1, 2]), normeq.fit(X[1:], y[1:]), 1e-13)
    slope, other = normeq.fit(X[0, :, 1:], y[0]).coef
    np.testing.assert_allclose(fit.coef[0], [slope / 2, slope / 2, other], rtol=1e-11)


def exact_minimum_norm(basis, mix, y):
    """The slopes of least norm on the columns `basis @ mix`, in rational arithmetic."""
    mix = exact.rational(mix)
    return (mix.T @ exact.inverse(mix @ mix.T) @ exact.solve(basis, y).beta[1:]).astype(float)


@pytest.mark.parametrize(
    "mix",
    [
        [[2**-7, 0, 0], [0, 2**30, 2**31]],
        [[2**-20, 2**20, 2**20, 0], [0, 0, 0, 1]],
        [[2**20, 2**-20, 0, 0], [0, 0, 2**-30, 3 * 2**10]],
        [[1, 0, 1, 2**12], [0, 2**-6, 2**-6, 0]],
    ],
)
@pytest.mark.parametrize("dtype", [pytest.param(np.float64, marks=pytest.mark.float64), np.float32])
@pytest.mark.parametrize("streamed", [False, True])
def test_minimum_norm_with_dependent_columns_in_unequal_units(xp, mix, dtype, streamed):
    basis, y = (np.round(64 * a) / 64 for a in problem())
    X, y = (basis @ mix).astype(dtype), y.astype(dtype)
    if streamed:
        fit = xp.call(normeq.moments, X, y).fit(singular="minimum_norm")
    else:
        fit = xp.fit(X, y, singular="minimum_norm")
    spread, tol = X.std(axis=0, dtype=float), 1e-11 if dtype == np.float64 else 1e-4
    assert_close(host(fit.check().coef) * spread, exact_minimum_norm(basis, mix, y) * spread, tol)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_minimum_norm_with_many_more_columns_than_rows(dtype):
    X, y = problem(n=40, k=150)
    fit = normeq.fit(X.astype(dtype), y.astype(dtype), singular="minimum_norm").check()
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    assert_close(fit.coef, expected, 1e-11 if dtype == np.float64 else 1e-4)


@pytest.mark.parametrize(("k", "ridge"), [(K, 0.0), (K, 1e-5), (30, 1e-5)])
def test_the_rss_of_a_close_ridge_fit_keeps_its_digits(xp, k, ridge):
    X, noise = problem(k=k)
    y = xp.stored(X[:, 0] + (1e-6 if xp.has_float64 else 1e-3) * noise)
    ridge = float(xp.stored(ridge if xp.has_float64 else 1e3 * ridge))
    expected = ExactFit(X, y, np.ones(N), ridge=ridge).rss
    assert_close(xp.fit(X, y, ridge=ridge).check().rss, expected, 200 * xp.tol)
