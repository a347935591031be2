"""A ridge for each fit, given or chosen by its leave-one-out error."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge, RidgeCV

import normeq
from normeq import LeaveOneOut, PerFit, Status

from ..helpers import B, K, N, assert_close, problem, some_weights
from ..libraries import host
from ..oracle import ExactFit

CANDIDATES = np.array([0.25, 4, 64, 1024])


def noisy_targets(n, k, count):
    """Ever noisier, so that each candidate is the best for some."""
    X, y = problem(n=n, k=k, targets=(count,))
    noise = np.random.default_rng(2).normal(size=y.shape) * np.geomspace(0.1, 30, count)
    return X, (y + noise).astype(np.float32).astype(float)


@pytest.mark.parametrize(("n", "k"), [(N, K), (12, 70)])
@pytest.mark.parametrize("count", [3, 24])
def test_each_target_has_the_fit_of_its_own_ridge(xp, n, k, count):
    (X, y), w, ridges = noisy_targets(n, k, count), some_weights(n), np.resize(CANDIDATES, count)
    fit, peer = xp.fit(X, y, weights=w, ridge=PerFit(ridges)).check(), Ridge(ridges).fit(X, y, w)
    assert_close(fit.ridge, ridges, 0)
    assert_close(fit.coef, peer.coef_, xp.tol)
    assert_close(xp.call(fit.predict, X), peer.predict(X), xp.tol)


@pytest.mark.parametrize(
    ("targets", "ridges", "shape"),
    [
        ((), (B,), (B,)),
        ((), (4, 1), (4, B)),
        ((1,), (5,), (B, 5)),
        ((2, 1), (4, 1, 1, 5), (4, B, 2, 5)),
        ((2, 3), (B, 2, 1), (B, 2, 3)),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_the_ridges_broadcast_against_the_fits_and_may_enlarge_them(
    targets, ridges, shape, streamed
):
    X, y = problem(B, targets=targets)
    values = np.random.default_rng(0).uniform(1, 30, ridges)
    ridge = PerFit(values)
    fit = normeq.moments(X, y).fit(ridge=ridge) if streamed else normeq.fit(X, y, ridge=ridge)
    assert_close(fit.ridge, np.broadcast_to(values, shape), 0)
    series = np.broadcast_to(np.moveaxis(y, 1, -1), (*shape, N))
    for index in np.ndindex(shape):
        peer = Ridge(fit.ridge[index]).fit(X[index[-1 - len(targets)]], series[index])
        assert_close(fit.coef[index], peer.coef_, 1e-11)


def test_a_zero_or_a_bad_ridge_touches_only_its_own_fit():
    X, y = problem(targets=(12,))
    X[:, 1] = X[:, 0]
    for first, status in [(0, Status.RANK_DEFICIENT), (-1, Status.BAD_WEIGHTS)]:
        with pytest.warns(normeq.FitWarning):
            fit = normeq.fit(X, y, ridge=PerFit([first] + [2.0] * 11))
        assert fit.status.tolist() == [status] + [Status.OK] * 11
        assert_close(fit.predict(X)[:, 1:], Ridge(2).fit(X, y[:, 1:]).predict(X), 1e-11)


@pytest.mark.parametrize(("n", "k", "fit_intercept"), [(N, 8, True), (N, 8, False), (12, 70, True)])
def test_the_choice_is_that_of_scikit_learn(xp, n, k, fit_intercept):
    (X, y), w = noisy_targets(n, k, 80 if fit_intercept else 24), some_weights(n)
    fit = xp.fit(X, y, weights=w, ridge=LeaveOneOut(CANDIDATES), fit_intercept=fit_intercept)
    peer = RidgeCV(CANDIDATES, alpha_per_target=True, fit_intercept=fit_intercept).fit(X, y, w)
    assert len(set(peer.alpha_)) > 2
    assert_close(fit.check().ridge, peer.alpha_, 0)
    assert_close(xp.call(fit.predict, X), peer.predict(X), xp.tol)
    # scikit-learn divides the weighted squares by the number of rows, and not by their weight.
    np.testing.assert_allclose(host(fit.loo_mse), -peer.best_score_ / w.mean(), rtol=100 * xp.tol)


@pytest.mark.parametrize(("n", "k"), [(1100, 3), (12, 70)])
def test_the_error_is_that_of_fitting_without_each_row(n, k):
    (X, y), w = problem(n=n, k=k), some_weights(n)
    X = X * np.geomspace(1e-2, 1e3, k) + 1e4
    X[5], w[5] = np.nan, 0
    others = normeq.fit(X[None], y, weights=w * ~np.eye(n, dtype=bool), ridge=2.0)
    errors = np.nan_to_num(others.residuals(X[:, None], y[:, None])[:, 0])
    fit = normeq.fit(X, y, weights=w, ridge=LeaveOneOut([2.0]))
    assert_close(fit.loo_mse, np.average(errors**2, weights=w), 1e-9)


def test_a_leverage_that_cannot_be_told_from_1_makes_the_choice_inaccurate():
    X, y = problem(n=3)
    with pytest.warns(normeq.FitWarning, match="INACCURATE"):
        normeq.fit(X, y, ridge=LeaveOneOut([1e-18, 1]))


def test_a_frame_takes_a_ridge_for_each_group():
    (X, y), group = problem(), np.arange(N) % 2
    data = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "g": group})
    for ridge in (PerFit([4, 64]), LeaveOneOut(CANDIDATES)):
        fit = normeq.frame.fit(data, "y ~ a + b", by="g", ridge=ridge).fit
        assert_close(fit.coef[1], Ridge(fit.ridge[1]).fit(X[1::2], y[1::2]).coef_, 1e-11)
    for options in ({}, {"window": 5}):
        with pytest.raises(ValueError, match="one ridge for each"):
            normeq.frame.fit(data, "y ~ a + b", ridge=PerFit(np.ones(N)), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: normeq.fit(X, y, ridge=LeaveOneOut([0, 1])), "positive"),
        (lambda X, y: normeq.fit(X, y, ridge=LeaveOneOut([])), "one or more"),
        (lambda X, y: normeq.fit(X, y, ridge=LeaveOneOut(1.0)), "one axis"),
        (lambda X, y: normeq.fit(X, y, ridge=LeaveOneOut([1]), precision="fast"), "one pass"),
        (lambda X, y: normeq.fit(X, y, ridge=LeaveOneOut([1]), cov="HC1"), "ridge"),
        (lambda X, y: normeq.moments(X, y).fit(ridge=LeaveOneOut([1])), "needs the rows"),
        (lambda X, y: normeq.fit_chunks([(X, y)], ridge=LeaveOneOut([1])), "needs the rows"),
        (lambda X, y: normeq.dask.fit(X, y, ridge=LeaveOneOut([1])), "needs the rows"),
        (lambda X, y: normeq.fit(X, y, ridge=PerFit([1, 2])), "does not broadcast"),
        (lambda X, y: normeq.fit(X, y, ridge=np.ones((2, 3))), "PerFit"),
        (lambda X, y: normeq.fit_groups(X, y, [0] * N, ridge=PerFit([[1], [2]])), "more groups"),
        (lambda X, y: normeq.fit(X, y, ridge=1.0).loo_mse, "LeaveOneOut"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(*problem(targets=(3,)))


@pytest.mark.parametrize("k", [9, 40])
@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
def test_candidates_too_far_apart_for_one_spectrum_are_right_or_inaccurate(k):
    flagged = 0
    for seed in range(100, 110):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(6, k)) * 10.0 ** rng.uniform(-4, 4, k), rng.normal(size=6)
        fit = normeq.fit(X, y, ridge=normeq.LeaveOneOut([1e-8, 1e10]))
        exact = ExactFit(X, y, np.ones(6), ridge=float(fit.ridge))
        _, room = exact.leverage()
        mse = np.mean((exact.residuals / room) ** 2)
        flagged += fit.status == normeq.Status.INACCURATE
        assert fit.status == normeq.Status.INACCURATE or abs(fit.loo_mse / mse - 1) < 0.1
    assert flagged or k > 9
