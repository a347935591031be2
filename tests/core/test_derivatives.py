"""Derivatives on JAX and torch, against finite differences of the NumPy reference."""

import numpy as np
import pytest

import normeq

from ..helpers import B, N, assert_close, problem, some_weights
from ..libraries import host

pytestmark = pytest.mark.only("jax", "torch")


def derivatives(xp, function, args, directions):
    """The gradient in reverse mode, and the Hessian's product with a direction."""
    args, directions = (tuple(map(xp.asarray, a)) for a in (args, directions))
    if xp.name == "jax":
        import jax

        gradient = jax.grad(function, range(len(args)))
        return jax.jit(lambda *a: jax.jvp(gradient, a, directions))(*args)
    import torch

    gradient = torch.autograd.grad(
        function(*(a.requires_grad_() for a in args)), args, create_graph=True
    )
    return gradient, torch.autograd.grad(gradient, args, directions)


def check_derivatives(xp, function, args, directions=None, reach=0.014, tol=1e-6):
    """Along a line through the arguments, by a polynomial through values on one side of them."""
    rng = np.random.default_rng(5)
    directions = directions or [rng.uniform(0, 1, np.shape(a)) for a in args]
    # Evenly spaced points would magnify the values' rounding to the size of the tolerance.
    points = reach * (np.polynomial.chebyshev.chebpts2(24) + 1) / 2
    values = [function(*(a + t * d for a, d in zip(args, directions, strict=True))) for t in points]
    curve = np.polynomial.Polynomial.fit(points, values, 7)
    found = derivatives(xp, function, args, directions)
    for order, parts in enumerate(found, 1):
        along = sum((host(part) * d).sum() for part, d in zip(parts, directions, strict=True))
        assert_close(along, curve.deriv(order)(0), max(tol, 30 * xp.tol))
    return found


def total(*results):
    """One number that depends on every entry."""
    return sum((result * (1 + result / 7)).sum() for result in results)


def everything(X, y, w, ridge=None, **options):
    fit = normeq.fit(X, y, weights=w, ridge=ridge, **options)
    results = fit.coef, fit.intercept, fit.rss, fit.r2, fit.predict(X), fit.score(X, y).mse
    return total(*results) + (total(fit.sigma, fit.r2_adj) if ridge is None else 0)


@pytest.mark.essential
def test_every_result_of_a_batch_with_targets(xp):
    check_derivatives(xp, everything, (*problem(B, targets=(2,)), some_weights(B, N)))


@pytest.mark.float64
def test_extended_precision_and_a_ridge_path_without_an_intercept(xp):
    def function(*args):
        return everything(*args, fit_intercept=False, precision="extended")

    check_derivatives(xp, function, (*problem(), some_weights(N), np.array([0.0, 3.0])))


def test_masks_of_columns_and_slopes_that_are_held_at_zero(xp):
    X, y = problem(k=3, targets=(2,))
    y = y + X @ np.array([[5, -9], [-9, 5], [5, 5]])
    masks = np.array([[True, True, False], [True, True, True]])
    assert (normeq.fit(X, y, columns=masks, positive=True).coef == 0).sum() == 3

    def function(X, y, w):
        fit = normeq.fit(X, y, weights=w, columns=masks, positive=True)
        return total(fit.coef, fit.intercept, fit.rss, fit.predict(X))

    check_derivatives(xp, function, (X, y, some_weights(N)))


@pytest.mark.float64
def test_a_scan(xp):
    def function(X, y, w):
        fit = normeq.fit_scan(X[:, 1:], y, X[:, 0], weights=w)
        return total(fit.coef, fit.rss, fit.infer().stderr)

    check_derivatives(xp, function, (*problem(k=3), some_weights(N)))


def test_an_orthogonal_design_with_an_exact_fit_and_no_ridge_yet(xp):
    X = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]] * 5)
    check_derivatives(xp, everything, (X, 2 * X[:, 0], np.ones(N), np.array(0.0)))


@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
def test_absent_rows_and_failed_fits_have_no_derivative_and_spoil_none(xp):
    (X, y), w, ridge = problem(B, targets=(2,)), some_weights(B, N), np.array(0.5)
    X[0, 3], y[0, 3], w[0, 3] = np.nan, np.inf, 0
    y[0, 5, 1] = X[1, 0, 0] = np.nan
    w[2] = 0

    def function(X, y, w, ridge):
        fit = normeq.fit(X, y, weights=w, ridge=ridge)
        return total(
            fit.coef[0, 0], fit.rss[0, 0], fit.r2[0, 0], fit.predict(np.ones((1, 2)))[0, :, 0]
        )

    directions = [np.cos(np.arange(a.size)).reshape(a.shape) for a in (X, y)] + [
        w / 9,
        np.array(1.0),
    ]
    for parts in check_derivatives(xp, function, (X, y, w, ridge), directions):
        for part in map(host, parts[:3]):
            assert not part[0, 3].any()
            assert not part[1:].any()


@pytest.mark.float64
@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
@pytest.mark.parametrize("singular", ["drop", "minimum_norm"])
def test_a_singular_fit_along_a_path_of_constant_rank(xp, singular):
    def function(X, y, mix):
        fit = normeq.fit(X @ mix, y, singular=singular)
        return total(fit.coef[: 2 if singular == "drop" else 3], fit.intercept, fit.sigma)

    check_derivatives(xp, function, (*problem(), np.array([[1.0, 0, 2], [0, 1, -1]])))


@pytest.mark.only("jax")
@pytest.mark.float64
@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
@pytest.mark.parametrize("kind", ["ridges", "singular", "groups", "windows"])
def test_many_columns_whose_derivatives_take_another_pass(xp, kind):
    (X, y), w = problem(n=60, k=8, targets=(2,)), some_weights(60)
    y[7, 1] = np.nan if kind == "groups" else y[7, 1]
    mix, is_on = np.c_[np.eye(8), np.ones(8)], np.arange(8) != 2

    def function(X, y, w, mix, ridge):
        if kind == "ridges":
            fit = normeq.fit(X, y, weights=w, ridge=ridge, columns=is_on)
        elif kind == "singular":
            fit = normeq.fit(X @ mix, y, singular="minimum_norm", fit_intercept=False)
        elif kind == "groups":
            codes = np.arange(60) % 2
            fit = normeq.fit_groups(X, y, codes, n_groups=2, weights=w, missing="drop")
        else:
            fit = normeq.fit_rolling(X, y, 40, weights=w).select(slice(45, None, 7))
        return total(fit.coef, fit.intercept, fit.rss)

    check_derivatives(xp, function, (X, y, w, mix, np.array([0.5, 9.0])))


@pytest.mark.float64
def test_gradients_keep_their_digits_on_ill_conditioned_data(xp):
    from .. import exact

    X, y = problem()
    X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    (_, gradient), _ = derivatives(xp, lambda *a: normeq.fit(*a).coef[1] ** 2, (X, y), (X, y))
    answer = exact.solve(X, y)
    expected = 2 * answer.beta[2] * (answer.design @ answer.inverse[2])
    assert_close(gradient, expected.astype(float), 1e-7)


def test_long_fits_whose_sums_have_a_rule_of_their_own(xp):
    def function(X, y, w):
        fit = normeq.fit(X, y, weights=w)
        return total(fit.coef, fit.intercept, fit.sigma, fit.vif, fit.loglik / 1_100)

    check_derivatives(xp, function, (*problem(n=1_100), some_weights(1_100)))


@pytest.mark.float64
@pytest.mark.parametrize("cov", ["classical", "HC3", normeq.NeweyWest(2)])
def test_inference(xp, cov):
    def function(X, y, w):
        fit = normeq.fit(X, y, weights=w, cov=cov)
        return total(*fit.infer()[1:5], fit.fvalue)

    check_derivatives(xp, function, (*problem(), some_weights(N)))


def test_the_dual_of_a_ridge(xp):
    args = *problem(n=8, k=70, targets=(2,)), some_weights(8), np.array(30.0)
    check_derivatives(xp, everything, args)


@pytest.mark.float64
def test_the_dual_of_a_minimum_norm_whose_rows_stay_repeated(xp):
    def function(X, y, w):
        fit = normeq.fit(X[[0, 1, 2, 3, 1, 4, 5, 1], :], y, weights=w, singular="minimum_norm")
        return total(fit.coef, fit.intercept, fit.rss, fit.r2)

    X, y = problem(n=8, k=70)
    check_derivatives(xp, function, (X[:6], y, some_weights(8)))


@pytest.mark.float64
@pytest.mark.parametrize(("n", "k"), [(N, 2), (8, 70)])
def test_a_chosen_ridge_and_its_error_hold_the_choice_fixed(xp, n, k):
    def function(X, y, w, candidates):
        fit = normeq.fit(X, y, weights=w, ridge=normeq.LeaveOneOut(candidates))
        return total(fit.coef, fit.predict(X), fit.loo_mse, fit.ridge)

    args = *problem(n=n, k=k, targets=(3,)), some_weights(n), np.array([2.0, 300.0])
    check_derivatives(xp, function, args)


@pytest.mark.float64
def test_a_column_of_zeros_with_a_ridge_in_double_double(xp):
    X, y = problem()
    X[:, 1] = 0

    def function(X, y):
        return total(normeq.fit(X, y, ridge=0.5, precision="extended").coef)

    check_derivatives(xp, function, (X, y))
