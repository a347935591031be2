"""`positive=True`, against SciPy's `nnls` and against the exact conditions for an optimum."""

import numpy as np
import pytest
from scipy.optimize import nnls

import normeq
from normeq import Status

from ..helpers import B, N, assert_close, problem, some_weights
from ..libraries import host
from ..oracle import exact_non_negative

EAGER = pytest.mark.only("numpy", "strict", "torch")


def by_scipy(X, y, w=None, ridge=0.0):
    w = np.ones(len(y)) if w is None else w
    Z, v = (np.sqrt(w) * (a - np.average(a, 0, w)).T for a in (X, y))
    penalty = ridge**0.5 * np.eye(X.shape[1])
    return nnls(np.vstack([Z.T, penalty]), np.r_[v, 0 * penalty[0]])[0]


def exponentials(k, rng, noise, targets):
    X = np.exp(-np.linspace(0, 3, 50)[:, None] * np.geomspace(0.5, 4, k))
    amounts = rng.random((k, targets)) * (rng.random((k, targets)) < 0.5)
    return X, X @ amounts + noise * rng.normal(size=(50, targets))


@pytest.mark.essential
def test_a_batch_with_targets_and_weights_is_scipys(xp):
    (X, y), w = problem(B, k=5, targets=(4,)), some_weights(B, N)
    fit = xp.fit(X, y, weights=w, positive=True).check()
    expected = np.array([[by_scipy(X[i], v, w[i]) for v in y[i].T] for i in range(B)])
    assert 0.2 < np.mean(expected == 0) < 0.8
    assert_close(fit.coef, expected, xp.tol)
    assert host(fit.rank).tolist() == (1 + np.count_nonzero(expected, axis=-1)).tolist()
    assert not host(fit.aliased).any()
    residuals = host(xp.call(fit.residuals, X, y))
    assert_close(fit.rss, np.einsum("bn,bnt->bt", w, residuals**2), xp.tol)


@pytest.mark.float64
@pytest.mark.parametrize("noise", [0, 1e-9, 1e-3])
@pytest.mark.parametrize("k", [6, 9])
def test_overlapping_exponentials_keep_the_promise(xp, k, noise):
    X, y = exponentials(k, np.random.default_rng(k), noise, 12)
    fit = xp.fit(X, y, positive=True).check()
    for coef, v in zip(host(fit.coef), y.T, strict=True):
        exact = exact_non_negative(X, v, np.ones(50), coef > 0)
        scale = max(*exact * X.std(0), v.std())
        assert abs((coef - exact) * X.std(0)).max() <= 1e-11 * scale


@EAGER
def test_many_targets_finish_at_different_times(xp):
    X, y = exponentials(6, np.random.default_rng(0), 0.01, 9000)
    coef = host(xp.fit(X, y, positive=True).check().coef)
    assert_close(coef[::-97], np.array([by_scipy(X, v) for v in y.T[::-97]]), 1e-8)


@EAGER
@pytest.mark.parametrize(
    "kind", ["repeated", "opposed", "wide", "dummies", "constant", "dictionary"]
)
def test_where_the_slopes_are_not_unique_the_fitted_values_agree(xp, kind):
    X, y = problem(k=4, targets=(5,), seed=3)
    X = {
        "repeated": np.c_[X, X],
        "opposed": np.c_[X, -X],
        "wide": problem(k=3 * N)[0],
        "dummies": 1.0 * (np.arange(N)[:, None] % 4 == np.arange(4)),
        "constant": np.c_[X, np.ones(N), np.zeros(N)],
        "dictionary": np.exp(-np.linspace(0, 3, N)[:, None] * np.geomspace(0.1, 10, 100)),
    }[kind]
    fit = xp.fit(X, y, positive=True).check()
    assert (host(fit.coef) >= 0).all()
    expected = np.array([(X - X.mean(0)) @ by_scipy(X, v) + v.mean() for v in y.T]).T
    assert_close(xp.call(fit.predict, X), expected, 1e-9)


@EAGER
def test_ridges_masks_groups_windows_and_streams(xp):
    X, y = problem(n=2 * N, k=4, seed=2)
    path, mask = np.array([0.0, 30]), np.array([True, True, False, True])
    coef = host(xp.fit(X, y, positive=True, ridge=path, columns=mask).check().coef)
    assert_close(coef[:, mask], np.array([by_scipy(X[:, mask], y, ridge=a) for a in path]), xp.tol)
    assert not coef[:, 2].any()

    halves = np.array([by_scipy(X[i : i + N], y[i : i + N]) for i in (0, N)])
    groups = xp.call(normeq.fit_groups, X, y, np.arange(2 * N) // N, positive=True)
    assert_close(groups.coef, halves, xp.tol)
    rolling = xp.call(normeq.fit_rolling, X, y, N, positive=True)
    assert_close(host(rolling.coef)[[N - 1, -1]], halves, xp.tol)
    chunks = [(xp.asarray(X[i::2]), xp.asarray(y[i::2])) for i in range(2)]
    assert_close(normeq.fit_chunks(chunks, positive=True).coef, by_scipy(X, y), xp.tol)


@EAGER
def test_nan_fails_a_fit_even_in_a_column_whose_slope_would_be_0(xp):
    X, y = problem(B)
    y = -X.sum(axis=-1)
    X[1, 3, 0], y[2] = np.nan, 7
    fit = xp.fit(X, y, positive=True)
    assert host(fit.status).tolist() == [Status.OK, Status.NONFINITE, Status.OK]
    assert_close(fit.coef, np.array([[0, 0], [np.nan] * 2, [0, 0]]), 0)
    assert_close(fit.intercept, np.array([y[0].mean(), np.nan, 7]), xp.tol)


@pytest.mark.parametrize(
    "options", [{"cov": "HC1"}, {"rank_tol": 1e-5}, {"singular": "minimum_norm"}]
)
def test_inference_and_rules_for_rank_are_refused(options):
    with pytest.raises(ValueError, match="positive=True"):
        normeq.fit(*problem(), positive=True, **options)
    with pytest.raises(ValueError, match="positive=True"):
        normeq.fit(*problem(), positive=True).infer()
