"""Robust standard errors keep the promise, and are NaN only for what the rows cannot tell."""

import numpy as np
import pytest

import normeq
from normeq import Cluster, NeweyWest, Status
from normeq._backend import backend_of

from ..helpers import N, problem, some_weights, traced_memory
from ..libraries import host
from ..oracle import ExactCovariance, ExactFit

FLOATS = [pytest.param(np.float64, marks=pytest.mark.float64), np.float32]


def promised(dtype):
    return 1e-9 if dtype == np.float64 else 1e-3


def exact_stderr(X, y, cov, contrasts=None):
    fit = ExactFit(X, y, np.ones(len(y)))
    if isinstance(cov, str):
        covariance = ExactCovariance(fit, cov)
    elif isinstance(cov, Cluster):
        covariance = ExactCovariance(fit, "Cluster", cov.codes)
    else:
        covariance = ExactCovariance(fit, "NeweyWest", cov.time, cov.lags)
    contrasts = np.eye(X.shape[1] + 1) if contrasts is None else np.array(contrasts)
    return covariance.stderr(fit.combinations(contrasts).whitened)


def two_groups(n, quietness, dtype):
    """A dummy, and a y that is far quieter where the dummy is 0."""
    dummy = np.arange(n) % 2
    y = np.random.default_rng(0).normal(size=n) * np.where(dummy, 1, quietness)
    return dummy[:, None].astype(dtype), y.astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("cov", ["HC0", Cluster(np.arange(200) // 7), NeweyWest(3)])
@pytest.mark.parametrize("power", [0.45, 0.8, 1.05])
def test_a_quiet_group_keeps_its_digits(xp, dtype, cov, power):
    X, y = two_groups(200, np.finfo(dtype).eps ** power, dtype)
    stderr = xp.fit(X, y, cov=cov).check().infer().stderr
    np.testing.assert_allclose(host(stderr), exact_stderr(X, y, cov), rtol=promised(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_quiet_group_that_is_no_term_has_its_contrast_and_f_test(xp, dtype):
    X, y = two_groups(200, 1e-6 if dtype == np.float64 else 1e-3, dtype)
    fit = xp.fit(1 - X, y, cov="HC0")
    quiet, loud = exact_stderr(1 - X, y, "HC0", [[1, 1], [1, 0]])
    np.testing.assert_allclose(host(fit.t_test([1, 1]).stderr), quiet, rtol=promised(dtype))
    # The means of the two groups are independent.
    f = ((y[::2].mean(dtype=float) / quiet) ** 2 + (y[1::2].mean(dtype=float) / loud) ** 2) / 2
    np.testing.assert_allclose(host(fit.f_test(np.eye(2)).statistic), f, rtol=10 * promised(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("cov", ["HC0", "HC2", "HC3"])
@pytest.mark.parametrize("power", [0.3, 0.55])
def test_a_row_of_high_leverage_keeps_its_digits(xp, dtype, cov, power):
    X, noise = problem(n=200, k=1)
    X[77] = np.finfo(dtype).eps ** -power
    X, y = X.astype(dtype), (X[:, 0] + noise).astype(dtype)
    stderr = xp.fit(X, y, cov=cov).check().infer().stderr
    np.testing.assert_allclose(host(stderr), exact_stderr(X, y, cov), rtol=promised(dtype))


@pytest.mark.parametrize("cov", ["HC3", Cluster(np.arange(5_001) % 9), NeweyWest(2)])
def test_hard_data_in_many_blocks_of_rows(xp, cov):
    X, noise = problem(n=5_001)
    X, y = xp.stored(X), xp.stored(X @ [0.3, 0.7] + (1e-10 if xp.has_float64 else 1e-4) * noise)

    def stderr(X, y):
        return normeq.fit(X, y, cov=cov).infer().stderr

    if xp.name == "jax":
        import jax

        stderr = jax.jit(stderr)
    found = host(xp.call(stderr, X, y))
    np.testing.assert_allclose(found, exact_stderr(X, y, cov), rtol=promised(xp.dtype))


@pytest.mark.only("numpy", "strict", "torch")
@pytest.mark.parametrize("noise", [1, 1e-10])
@pytest.mark.parametrize("lags", [0, 1, 5])
def test_newey_west_joins_the_chunks_of_a_series_across_its_gaps(xp, lags, noise, monkeypatch):
    monkeypatch.setattr(backend_of(xp.asarray(0.0)).tuning, "row_tile_elements", 2**13)
    (X, y), w = problem(n=3_001, targets=(2,)), some_weights(3_001)
    y = X @ [[0.3], [0.7]] + noise * y
    y[::3, 0] = y[400:2100, 1] = y[2101:2300, 1] = y[-400:, 1] = np.nan
    fit = xp.fit(X, y, weights=w, missing="drop", cov=NeweyWest(lags)).check()
    for stderr, target in zip(host(fit.infer().stderr), y.T, strict=True):
        rows = ~np.isnan(target)
        exact = ExactFit(X[rows], target[rows], w[rows])
        whitened = exact.combinations(np.eye(3)).whitened
        expected = ExactCovariance(exact, "NeweyWest", None, lags).stderr(whitened)
        np.testing.assert_allclose(stderr, expected, rtol=1e-9)


def test_newey_west_holds_no_copy_of_a_long_series():
    X, y = problem(n=2_000_000, k=4)
    with traced_memory() as memory:
        normeq.fit(X, y, cov=NeweyWest(10))
    assert memory.peak < X.nbytes / 10 + 64e6


def test_long_float32_clusters_of_equal_scores_do_not_drift(xp):
    # Repeating every row scales each cluster's total and X'X alike.
    X, y = (np.round(a).astype(np.float32) for a in problem(k=1))
    codes, times = np.arange(N) % 4, 30_000
    long_X, long_y, long_codes = (np.repeat(a, times, axis=0) for a in (X, y, codes))
    stderr = xp.fit(long_X, long_y, cov=Cluster(long_codes)).infer().stderr
    expected = exact_stderr(X, y, Cluster(codes)) * np.sqrt((N - 2) / (N - 1))
    np.testing.assert_allclose(host(stderr), expected, rtol=1e-3)


@pytest.mark.parametrize("dtype", FLOATS)
def test_dummies_for_the_clusters_leave_every_term_its_error(xp, dtype):
    (X, y), codes = problem(n=300, k=1), np.arange(300) % 6
    X, y = np.column_stack([X, codes[:, None] == np.arange(1, 6)]).astype(dtype), y.astype(dtype)
    stderr = xp.fit(X, y, cov=Cluster(codes)).check().infer().stderr
    expected = exact_stderr(X, y, Cluster(codes))
    np.testing.assert_allclose(host(stderr), expected, rtol=promised(dtype))


@pytest.mark.parametrize("lags", [N, 10**9])
def test_lags_may_be_far_longer_than_the_series(xp, lags):
    (X, y), distance = problem(), np.abs(np.arange(N)[:, None] - np.arange(N))
    design = np.column_stack([np.ones(N), X])
    pulls = np.linalg.pinv(design) * (y - design @ np.linalg.lstsq(design, y)[0])
    # The scores add up to 0, so the constant part of Bartlett's weights adds nothing.
    expected = np.sqrt(np.diagonal(pulls @ -distance @ pulls.T) / (lags + 1))
    stderr = xp.fit(X, y, cov=NeweyWest(lags)).infer().stderr
    np.testing.assert_allclose(host(stderr), expected, rtol=promised(xp.dtype))


@pytest.mark.parametrize(("periods", "df"), [(8, 7), (N, N - 3), (1, 0)])
def test_periods_bound_the_degrees_of_freedom(xp, periods, df):
    fit = xp.fit(*problem(), cov=NeweyWest(2, np.arange(N) % periods))
    found = fit.f_test([0, 1, 0])
    assert host(found.df_den) == df
    assert np.isnan(host(found.pvalue)) == (df == 0)


@pytest.mark.parametrize("cov", ["classical", "HC1", Cluster(np.arange(N) % 5)])
@pytest.mark.parametrize("y_type", [None, np.float32])
def test_a_perfect_fit_has_no_tests_of_what_is_only_rounding(xp, cov, y_type):
    X = xp.stored(problem(30)[0] / 3)
    y = (0.3 + 2.1 * X[..., 0]).astype(y_type or xp.dtype)
    fit = xp.fit(X, y, cov=cov).check()
    found = fit.infer()
    assert np.isnan(host(found.tvalue)[:, 2]).all()
    assert np.isnan(host(found.pvalue)[:, 2]).all()
    assert (host(found.pvalue)[:, :2] < 1e-15).all()
    assert (host(fit.f_pvalue) < 1e-15).all()
    assert np.isnan(host(fit.t_test([0, 1, 0], 2.1).pvalue)).all()
    assert np.isnan(host(fit.f_test([[1, 0, 0], [0, 0, 1]], [0.3, 0]).pvalue)).all()
    assert np.isnan(host(xp.call(fit.influence, X, y).studentized)).all()
    assert "perfect" in str(fit.select(0).summary())
    assert "30 perfect" in str(fit.summary())


def test_a_close_fit_is_not_a_perfect_one(xp):
    X, noise = problem()
    fit = xp.fit(X, 2 * X[:, 0] + 200 * np.finfo(xp.dtype).eps * np.sin(1000 * noise))
    assert np.isfinite(host(fit.infer().pvalue)).all()
    assert "perfect" not in str(fit.summary())


@pytest.mark.parametrize("cov", ["HC0", "HC3"])
def test_one_huge_row_does_not_hide_the_residuals_of_the_others(xp, cov):
    X, noise = problem(n=40, k=1)
    X, y = X.astype(np.float32), (X[:, 0] + 0.003 * np.sin(1000 * noise)).astype(np.float32)
    X[0] = y[0] = 30_000  # Beside this row's rounding, the fit looks perfect.
    fit = xp.fit(X, y, cov=cov)
    if cov == "HC0" or host(fit.status) != Status.INACCURATE:  # 1 - h is near its limit.
        stderr = host(fit.check().infer().stderr)
        np.testing.assert_allclose(stderr, exact_stderr(X, y, cov), rtol=1e-3)


@pytest.mark.parametrize("cov", ["HC3", Cluster(np.arange(N) % 5), NeweyWest(2, np.arange(N))])
@pytest.mark.parametrize("slope", [0, 2])
def test_an_exact_fit_has_errors_near_0_and_an_empty_batch_has_none(xp, cov, slope):
    X = np.round(8 * problem()[0])
    stderr = host(xp.fit(X, slope * X[:, 0], cov=cov).check().infer().stderr)
    assert (stderr <= slope * X[:, 0].std() * np.finfo(xp.dtype).eps).all()  # The rounding of y.
    assert host(xp.fit(X[None][:0], X[None][:0, :, 0], cov=cov).infer().stderr).shape == (0, 3)
