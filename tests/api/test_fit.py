"""Shapes, types and options."""

import warnings

import numpy as np
import pytest

import normeq
from normeq import Status
from normeq._backend import backend_of

from .. import exact
from ..helpers import B, K, N, assert_close, assert_same_fit, problem, some_weights
from ..libraries import host


def lstsq(X, y, w):
    root = np.sqrt(w)
    return np.linalg.lstsq(np.column_stack([root, X * root[:, None]]), y * root)[0]


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "w_shape", "shape"),
    [
        ((N, K), (N,), None, ()),
        ((N, K), (N, 1), None, (1,)),
        ((N, K), (N, 4), (N,), (4,)),
        ((N, K), (N, 4), (N, 4), (4,)),
        ((N,), (N, 2, 3), None, (2, 3)),
        ((B, N, K), (B, N), (N,), (B,)),
        ((B, N, K), (N,), None, (B,)),
        ((B, N, K), (B, N, 4), (B, N), (B, 4)),
        ((2, 1, N, K), (1, B, N), None, (2, B)),
        ((1, N, K), (1, N), (B, N), (B,)),
    ],
)
def test_every_shape_is_many_single_fits(xp, x_shape, y_shape, w_shape, shape):
    rng = np.random.default_rng(0)
    X, y = xp.stored(rng.normal(size=x_shape)), xp.stored(rng.normal(size=y_shape))
    w = some_weights(*w_shape or (N,)) if w_shape else None
    fit = xp.fit(X, y, weights=w).check()
    predicted = host(xp.call(fit.predict, X))
    X = X.reshape(N, 1) if X.ndim == 1 else X
    batch, targets = shape[: X.ndim - 2], shape[X.ndim - 2 :]

    def spread(a):
        a = a.reshape((1,) * len(batch) + a.shape if a.ndim == 1 else a.shape)
        return np.broadcast_to(a[(..., *[None] * (len(shape) + 1 - a.ndim))], (*batch, N, *targets))

    X, y = np.broadcast_to(X, (*batch, *X.shape[-2:])), spread(y)
    w = spread(np.ones(N) if w is None else w)
    assert fit.shape == host(fit.n_obs).shape == host(fit.aliased).shape[:-1] == shape
    for index in np.ndindex(shape):
        rows = (*index[: len(batch)], slice(None), *index[len(batch) :])
        beta = lstsq(X[index[: len(batch)]], y[rows], w[rows])
        assert_close(np.append(host(fit.intercept)[index], host(fit.coef)[index]), beta, xp.tol)
        assert_close(predicted[rows], beta[0] + X[index[: len(batch)]] @ beta[1:], xp.tol)


@pytest.mark.parametrize(
    ("batch", "n", "k", "targets"),
    [
        ((), 70_001, 3, ()),
        ((), 9_001, 19, ()),
        ((), 2_501, 131, ()),
        ((), 300, 5, (3_001,)),
        ((12_007,), 9, 3, ()),
        ((131,), 301, 17, ()),
        ((7,), 4_100, 18, (3,)),
    ],
)
@pytest.mark.float64
def test_tuned_paths_agree_with_lapack_and_the_numpy_reference(xp, batch, n, k, targets):
    X, y = problem(*batch, n=n, k=k, targets=targets)
    w = some_weights(*batch, n) if k % 3 == 1 else None
    fit = xp.fit(X, y, weights=w).check()
    assert_same_fit(fit, normeq.fit(X, y, weights=w), 1e-10)
    last = (-1,) * len(batch)
    beta = lstsq(
        X[last], y[last][(..., *[-1] * len(targets))], np.ones(n) if w is None else w[last]
    )
    assert_close(host(fit.coef).reshape(-1, k)[-1], beta[1:], xp.tol)


@pytest.mark.parametrize("many", ["designs", "targets"])
def test_hard_fits_among_many_are_mended_and_the_rest_left_alone(xp, many):
    X, y = problem(2_001, n=40) if many == "designs" else problem(n=40, targets=(2_001,))
    healthy = xp.fit(X, y)
    hard = np.arange(5, 2_001, 3)
    if many == "designs":
        X[hard[::2], :, 1] = X[hard[::2], :, 0] + 1e-3 * X[hard[::2], :, 1]
        y[hard[1::2]] = X[hard[1::2], :, 0] + 1e-5 * y[hard[1::2]]
    else:
        y[:, hard] = X[:, :1] + 1e-5 * y[:, hard]
    X, y = xp.stored(X), xp.stored(y)
    fit = xp.fit(X, y).check()
    for i in [*hard[:2], *hard[-2:]]:
        exact.assert_promise(fit.select(i), *((X[i], y[i]) if many == "designs" else (X, y[:, i])))
    rest = np.delete(np.arange(2_001), hard)
    assert_same_fit(fit.select(rest), healthy.select(rest), 0)


def test_a_healthy_batch_is_never_retried(xp, monkeypatch):
    monkeypatch.delattr("normeq._core.solve.solver._retry_inaccurate")
    X, y = problem(B)
    assert not host(xp.fit(X + 1000, y - 1000).status).any()


def test_no_columns_fit_the_mean(xp):
    y = problem()[1]
    fit = xp.fit(np.empty((N, 0)), y).check()
    assert_close(fit.intercept, y.mean(), xp.tol)
    assert_close(fit.sigma, y.std(ddof=1), xp.tol)
    assert_close(xp.call(fit.predict, np.empty((2, 0))), [y.mean()] * 2, xp.tol)


def test_no_rows_is_a_status_and_no_fits_is_empty(xp):
    fit = xp.fit(np.empty((0, K)), np.empty(0))
    assert (host(fit.status), host(fit.n_obs)) == (Status.TOO_FEW_ROWS, 0)
    assert host(xp.fit(np.empty((0, N, K)), np.empty((0, N))).coef).shape == (0, K)
    assert host(xp.fit(np.ones((N, K)), np.empty((N, 0))).coef).shape == (0, K)


def test_without_an_intercept_r2_is_uncentred(xp):
    X, y = problem()
    fit = xp.fit(X, y, fit_intercept=False)
    exact.assert_promise(fit, X, y, fit_intercept=False)
    r2 = 1 - float(exact.solve(X, y, fit_intercept=False).rss) / (y @ y)
    assert_close(fit.r2, r2, xp.tol)
    assert_close(fit.r2_adj, 1 - (1 - r2) * N / (N - K), xp.tol)
    assert (host(fit.intercept), host(fit.rank)) == (0, K)


@pytest.mark.parametrize(("rows", "status"), [(3, Status.OK), (2, Status.RANK_DEFICIENT)])
def test_no_residual_freedom_leaves_no_sigma(xp, rows, status):
    fit = xp.fit(*problem(), weights=1.0 * (np.arange(N) < rows))
    assert [host(a) for a in (fit.status, fit.rank, fit.df_resid, fit.rss)] == [status, rows, 0, 0]
    assert np.isnan([host(fit.sigma), host(fit.r2_adj)]).all()


def test_rank_tol_aliases_a_column_that_was_rounded_when_saved(xp):
    X, y = problem()
    X[:, 1] = np.round(X[:, 0] / 3, 3)
    assert host(xp.fit(X, y).rank) == 3
    assert host(xp.fit(X, y, rank_tol=1e-2).aliased).tolist() == [False, True]


def test_the_gravest_status_wins(xp):
    X, y = problem(B)
    w = some_weights(B, N)
    X[..., 1], y[1:, 0], w[2, 1] = 0, np.nan, -1
    assert host(xp.fit(X, y, weights=w).status).tolist() == [1, 3, 4]


def test_one_warning_says_how_many_fits_and_why(xp):
    X, y = problem(B)
    y[0, 0], X[1, :, 0] = np.nan, 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        normeq.fit(xp.asarray(X), xp.asarray(y))
    (warning,) = caught
    assert (warning.category, warning.filename) == (normeq.FitWarning, __file__)
    for part in ("2 of 3 fits", "1 RANK_DEFICIENT", "1 NONFINITE", 'missing="drop"'):
        assert part in str(warning.message)


@pytest.mark.float64
@pytest.mark.only("numpy", "jax", "torch")
@pytest.mark.parametrize(
    ("x_type", "y_type", "result"),
    [("f4", "f4", "f4"), ("f4", "f8", "f8"), ("f2", "f2", "f4"), ("?", "f8", "f8")],
)
def test_results_come_in_the_wider_float_and_the_same_library(xp, x_type, y_type, result):
    X, y = problem()
    X = (X.mean(axis=0) < X if x_type == "?" else X).astype(x_type)
    fit = normeq.fit(xp.asarray(X), y.astype(y_type))  # NumPy goes to the other library.
    assert type(fit.coef) is type(xp.asarray(X))
    assert host(fit.coef).dtype == host(fit.sigma).dtype == result
    exact.assert_promise(fit, X, y.astype(y_type))


@pytest.mark.parametrize("precision", ["auto", "extended"])
def test_inputs_are_neither_changed_nor_kept(precision):
    data = (*problem(B), some_weights(B, N))
    data[0][0, :, 1] = 1
    for a in data:
        a.flags.writeable = False
    with pytest.warns(normeq.FitWarning):
        fit = normeq.fit(*data[:2], weights=data[2], precision=precision)
    before = fit.predict(np.ones((1, K)))
    for a in (*data, fit.coef, fit.status, fit.intercept):
        a.flags.writeable = True
        a[...] = 5
    np.testing.assert_array_equal(fit.predict(np.ones((1, K))), before)


@pytest.mark.only("numpy", "strict", "torch")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("noise", [0, 1])
def test_a_dummy_variable_trap_needs_no_double_double(xp, weighted, noise, monkeypatch):
    monkeypatch.delattr("normeq._core.solve.solver.double_double_sums")
    X, y = problem(n=3_000)
    dummies = np.arange(3_000)[:, None] % 3 == np.arange(3)
    X, w = (
        np.column_stack([X[:, 0], dummies, 0.3 * X[:, 0], X[:, 1]]),
        some_weights(3_000) ** weighted,
    )
    y = X[:, 1] + X[:, 5] / 3 + noise * y
    fit = xp.fit(X, y, weights=w if weighted else None)
    assert host(fit.status) == Status.RANK_DEFICIENT
    beta = lstsq(X[:, [0, 1, 2, 5]], y, w)
    assert_close(fit.coef, [*beta[1:4], np.nan, np.nan, beta[4]], xp.tol)
    estimable = ~np.isnan(host(xp.call(fit.interval, X + np.eye(*X.shape)).lower))
    assert np.flatnonzero(~estimable).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.only("numpy", "strict", "torch")
@pytest.mark.parametrize("failed", [slice(None, -3), slice(3, None)])
def test_a_repeated_column_is_found_whichever_targets_fail(xp, failed, monkeypatch):
    monkeypatch.setattr(backend_of(xp.asarray(0.0)).tuning, "solved_elements", 100)
    X, y = problem(targets=(100,))
    y[0, failed] = np.nan
    with warnings.catch_warnings(action="ignore"):
        fit = xp.fit(np.column_stack([X, X[:, 0]]), y)
    expected = np.where(np.isnan(y[0]), Status.NONFINITE, Status.RANK_DEFICIENT)
    assert host(fit.status).tolist() == expected.tolist()
    for j in np.flatnonzero(~np.isnan(y[0])):
        assert_close(host(fit.coef)[j], [*lstsq(X, y[:, j], np.ones(N))[1:], np.nan], xp.tol)


def test_targets_that_share_x_but_not_their_rows(xp):
    X, y = problem(n=300, targets=(5,))
    X[:, 0] = np.arange(300) + (np.arange(300) > 290) * 1e6
    y[np.random.default_rng(0).random(y.shape) < 0.1] = y[:291, 0] = np.nan
    fit = xp.fit(X, y, missing="drop").check()
    for j in (0, 4):
        exact.assert_promise(fit.select(j), X, y[:, j], 1.0 * ~np.isnan(y[:, j]))
