"""What can be done with a `Fit`."""

import dataclasses
import pickle

import numpy as np
import pytest

import normeq

from ..helpers import MEMBERS, B, K, N, assert_close, assert_same_fit, problem, some_weights
from ..libraries import host


def test_residuals_are_y_less_the_prediction(xp):
    X, y = problem(B, targets=(4,))
    fit = xp.fit(X, y)
    residuals = host(xp.call(fit.residuals, X, y))
    assert_close(residuals, y - host(xp.call(fit.predict, X)), xp.tol)
    assert_close(fit.rss, (residuals**2).sum(axis=1), xp.tol)


def test_a_2d_x_is_shared_by_the_batch(xp):
    X, y = problem(B)
    fit = xp.fit(X, y)
    expected = host(fit.intercept)[:, None] + host(fit.coef) @ X[0].T
    assert_close(xp.call(fit.predict, X[0]), expected, xp.tol)


@pytest.mark.parametrize("weights", [None, some_weights(N)])
@pytest.mark.parametrize("constant", [False, True])
def test_scores_are_those_of_scikit_learn(xp, weights, constant):
    from sklearn import metrics

    fit, (X, y) = xp.fit(*problem()), problem(seed=1)
    y = np.full(N, 3.0) if constant else y
    predicted = host(xp.call(fit.predict, X))
    measures = (metrics.mean_absolute_error, metrics.mean_squared_error, metrics.r2_score)
    for ours, measure in zip(xp.call(fit.score, X, y, weights), measures, strict=True):
        assert_close(ours, measure(y, predicted, sample_weight=weights), xp.tol)


def test_score_treats_nan_as_the_fit_did(xp):
    X, y = problem()
    dropping, strict = xp.fit(X, y, missing="drop"), xp.fit(X, y)
    expected = normeq.fit(X, y).score(X[2:], y[2:])
    X[0, 1] = y[1] = np.nan
    assert_close([host(a) for a in xp.call(dropping.score, X, y)], expected, xp.tol)
    assert np.isnan([host(a) for a in xp.call(strict.score, X, y)]).all()


@pytest.mark.parametrize(
    "index",
    [
        *(1, -1, slice(1, None), (0, 2), (slice(None), 1), (..., slice(None, None, -2))),
        *([2, 0], ([0, 1], [3, 3]), np.arange(B * 4).reshape(B, 4) % 5 == 0),
    ],
)
def test_select_indexes_every_member(xp, index):
    fit = xp.fit(*problem(B, targets=(4,)))
    selected = xp.call(fit.select, index)
    positions = np.arange(B * 4).reshape(B, 4)[index]
    for name in MEMBERS[:5]:
        whole = host(getattr(fit, name))
        assert_close(getattr(selected, name), whole.reshape(-1, *whole.shape[2:])[positions], 0)


def test_selected_targets_are_still_targets():
    X, y = problem(B, targets=(4,))
    fit = normeq.fit(X, y)
    assert_close(fit.select(1).predict(X[1]), fit.predict(X)[1], 1e-14)
    assert_close(fit.select((slice(None), [3, 0])).predict(X), fit.predict(X)[..., [3, 0]], 1e-14)
    with pytest.raises(IndexError, match=r"shape \(3, 4\)"):
        fit.select(3)


@pytest.mark.parametrize("index", [[], np.zeros(N, bool), slice(0, 0)])
def test_an_empty_selection_keeps_its_targets(index):
    X, y = problem(targets=(2,))
    none = normeq.fit_rolling(X, y, 9).select(index)
    assert none.shape == (0, 2)
    assert none.residuals(X[:0, None], y[:0, None]).shape == (0, 1, 2)


def test_check_names_the_first_bad_fits(xp):
    X, y = problem(B)
    fit = xp.fit(X, y)
    assert fit.check() is fit
    y[2, 0] = np.nan
    with pytest.raises(normeq.FitError, match=r"\[2\] NONFINITE"):
        xp.fit(X, y).check()


@pytest.mark.only("numpy", "jax", "torch")
def test_a_fit_pickles_is_frozen_and_has_a_short_repr(xp):
    fit = xp.fit(*problem(B))
    assert_same_fit(pickle.loads(pickle.dumps(fit)), fit, 0)
    assert repr(fit) == f"Fit(shape=({B},), columns={K}, status={B} OK)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.coef = 0


def test_a_fit_holds_no_rows():
    sizes = [len(pickle.dumps(normeq.fit(*problem(n=n)))) for n in (N, 1000 * N)]
    assert sizes[0] == sizes[1]
