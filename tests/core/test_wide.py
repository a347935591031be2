"""More columns than rows: the dual for a ridge or a minimum norm, and panels for a plain fit."""

import numpy as np
import pytest

import normeq
from normeq import Status
from normeq._core.models import least_squares

from ..helpers import assert_close, assert_same_fit, problem, some_weights, traced_memory
from ..libraries import host
from ..oracle import ExactFit

N, K = 12, 70  # Wide enough for the dual under `jit` too.
MINIMUM_NORM = {"singular": "minimum_norm"}


@pytest.fixture
def only_the_dual(monkeypatch):
    monkeypatch.setattr(least_squares, "_MOST_COLUMNS_TO_RETRY", 0)


def assert_exact(xp, fit, X, y, w, **options):
    is_present = w != 0
    expected = ExactFit(X[is_present], y[is_present], w[is_present], **options)
    assert host(fit.status) == Status.OK
    assert host(fit.rank) == expected.rank
    scale = max(*abs(expected.coef) * expected.x_sd, expected.y_sd)
    assert abs((host(fit.coef) - expected.coef) * expected.x_sd).max() <= xp.tol * scale
    size = abs(expected.y_mean) + expected.y_sd + abs(expected.coef) @ abs(expected.x_mean)
    assert abs(host(fit.intercept) - expected.intercept) <= xp.tol * size
    assert abs(host(fit.rss) - expected.rss) <= 100 * xp.tol * expected.tss


def healthy(X):
    return X


def in_unequal_units(X):
    return X * np.where(np.arange(K) < 5, 2.0**16, 1)


def in_extreme_units(X):
    return X * np.where(np.arange(K) < 5, 2.0**25, 1)


def far_from_zero(X):
    return np.round(64 * X) / 64 + 2.0**12


def with_repeated_rows(X):
    return X[[0, 1, 2, 1, 4, 5, 6, 7, 1, 9, 4, 11]]


@pytest.mark.usefixtures("only_the_dual")
@pytest.mark.parametrize(
    "change", [healthy, in_unequal_units, in_extreme_units, far_from_zero, with_repeated_rows]
)
@pytest.mark.parametrize("ridge", [None, 2.0**-7])
def test_the_dual_keeps_the_promise_with_weights_and_absent_rows(xp, change, ridge):
    (X, y), w = problem(n=N, k=K), some_weights(N)
    X = xp.stored(change(X))
    X[7], w[7] = np.nan, 0
    fit = xp.fit(X, y, weights=w, **({"ridge": ridge} if ridge else MINIMUM_NORM))
    assert_exact(xp, fit, X, y, w, ridge=ridge or 0, minimum_norm=not ridge)


@pytest.mark.usefixtures("only_the_dual")
def test_a_path_of_duals_over_a_batch_whose_targets_have_gaps(xp):
    (X, y), path = problem(2, n=N, k=K, targets=(2,)), np.array([0, 0.5, -1])
    X[0, 3, 9] = y[0, 5, 1] = np.nan
    X[1, 0, 0] = np.inf
    fit = xp.fit(X, y, ridge=path, missing="drop", fit_intercept=False, **MINIMUM_NORM)
    assert host(fit.status)[:, 1, 0].tolist() == [Status.NONFINITE] * 2 + [Status.BAD_WEIGHTS]
    for i, target in np.ndindex(2, 2):
        w = 1.0 * ~np.isnan(X[0].sum(axis=1) + y[0, :, target])
        options = {"ridge": path[i], "minimum_norm": True, "fit_intercept": False}
        assert_exact(xp, fit.select((i, 0, target)), X[0], y[0, :, target], w, **options)


@pytest.mark.only("numpy", "strict", "torch")
@pytest.mark.usefixtures("only_the_dual")
def test_rows_that_depend_on_others_up_to_their_rounding_do_not_count_in_the_rank(xp):
    rng = np.random.default_rng(0)
    basis, mix, y = rng.normal(size=(N, 3)), rng.normal(size=(3, K)), rng.normal(size=N)
    fit = xp.fit((basis @ mix).astype("f4"), y.astype("f4"), **MINIMUM_NORM).check()
    assert host(fit.rank) == 4
    assert_close(fit.coef, np.linalg.pinv(mix) @ ExactFit(basis, y, np.ones(N)).coef, 1e-4)


@pytest.mark.float64
@pytest.mark.usefixtures("only_the_dual")
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_nearly_square_design_whose_dual_has_no_factor_in_working_precision(xp, fit_intercept):
    X, y = problem(n=K - 3, k=K)
    X *= 2.0 ** np.round(np.linspace(-8, 18, K))
    assert np.linalg.cond(X) ** 2 > 1e16
    fit = xp.fit(X, y, fit_intercept=fit_intercept, **MINIMUM_NORM)
    assert_exact(xp, fit, X, y, np.ones(len(y)), minimum_norm=True, fit_intercept=fit_intercept)


@pytest.mark.float64
@pytest.mark.usefixtures("only_the_dual")
@pytest.mark.parametrize("ridge", [1e-20, 1e-29, 1e-32, 1e-40])
def test_a_dual_that_is_all_but_singular_is_right_or_says_so(xp, ridge):
    """With constant columns no slope can show an error, but `rss` can."""
    X, y = np.ones((N, K)), problem(n=N)[1]
    fit = xp.fit(X, y, ridge=ridge, precision="extended")
    if host(fit.status) != Status.INACCURATE or ridge == 1e-20:
        assert_close(fit.check().rss, N * y.var(), 1e-9)


@pytest.mark.parametrize(("n", "k", "rank"), [(4, 8, 4), (10, 16, 10), (40, 12, 6)])
@pytest.mark.parametrize("dtype", [pytest.param("f8", marks=pytest.mark.float64), "f4"])
def test_ordinary_designs_all_have_an_accurate_minimum_norm(xp, n, k, rank, dtype):
    """In one of a few hundred, the first independent columns are a poor basis for the others."""
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 10, (2000, n, rank)) @ rng.integers(-9, 10, (2000, rank, k))
    y = rng.normal(size=(2000, n)).astype(dtype)
    fit = xp.fit(X.astype(dtype), y, fit_intercept=False, **MINIMUM_NORM)
    singular_values = np.linalg.svd(X, compute_uv=False)
    is_mild = singular_values[:, 0] < 300 * singular_values[:, rank - 1]
    assert not host(fit.status)[is_mild].any()
    expected = (np.linalg.pinv(X, 1e-10) @ y[..., None])[is_mild, :, 0]
    assert_close(host(fit.coef)[is_mild], expected, 1e-11 if dtype == "f8" else 1e-4)


def test_the_primal_takes_over_where_the_units_defeat_the_dual():
    X, y = problem(n=N, k=K)
    X[:, 0] *= 2.0**70
    expected = ExactFit(X, y, np.ones(N), ridge=1.0)
    assert_close(
        normeq.fit(X, y, ridge=1.0).check().coef * X.std(0), expected.coef * X.std(0), 1e-11
    )


@pytest.mark.parametrize("options", [{"ridge": 3.0}, MINIMUM_NORM])
def test_very_many_columns_take_no_copy_and_no_square_matrix(options):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 200_000)), rng.normal(size=100)
    with traced_memory() as memory:
        fit = normeq.fit(X, y, **options).check()
    assert memory.peak < X.nbytes / 10 + 64e6
    X -= (mean := X.mean(axis=0))
    alpha = np.linalg.solve(X @ X.T + 1 + options.get("ridge", 0) * np.eye(100), y - y.mean())
    assert_close(fit.coef, alpha @ X, 1e-11)
    assert_close(fit.predict(mean[None]), [y.mean()], 1e-9)


def test_targets_share_their_design_when_its_columns_take_several_tiles():
    X, y = problem(n=1022, k=1536, targets=(2,))
    fit = normeq.fit(X, y, ridge=30.0).check()
    Z = X - X.mean(axis=0)
    alpha = np.linalg.solve(Z @ Z.T + 30 * np.eye(len(Z)), y - y.mean(axis=0))
    assert_close(fit.coef, alpha.T @ Z, 1e-11)


@pytest.mark.only("jax")
def test_a_traced_ridge_of_0_cannot_alias_columns_in_the_dual(xp):
    import jax

    X, y = problem(n=N, k=K)
    fit = xp.call(jax.jit(lambda ridge: normeq.fit(X, y, ridge=ridge)), np.array([0.0, 2]))
    assert host(fit.status).tolist() == [Status.INACCURATE, Status.OK]
    assert_exact(xp, fit.select(1), X, y, np.ones(N), ridge=2.0)


@pytest.mark.parametrize("kind", ["dense", "one-hot"])
def test_a_plain_fit_by_panels_is_that_of_all_the_columns_at_once(xp, kind, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = problem(2, n=N, k=400, targets=(2,))
    X = X if kind == "dense" else 1.0 * (rng.integers(400, size=(2, N, 1)) == np.arange(400))
    X[0, 2, 399] = y[1, 4, 0] = np.nan
    fit = xp.fit(X, y, missing="drop")
    monkeypatch.setattr(least_squares, "suits_panels", lambda *_: False)
    with pytest.warns(normeq.FitWarning, match="RANK_DEFICIENT"):
        whole = normeq.fit(xp.stored(X), xp.stored(y), missing="drop")
    assert_same_fit(fit, whole, 10 * xp.tol)
    new = np.concatenate([X, X + 1], axis=1)
    assert_close(xp.call(fit.predict, new), whole.predict(xp.stored(new)), 10 * xp.tol)


@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
def test_a_plain_fit_factors_nothing_as_large_as_its_columns(monkeypatch):
    orders, kernels = [], type(normeq._backend.NUMPY.kernels)
    original = kernels.inverse_cholesky
    monkeypatch.setattr(
        kernels, "inverse_cholesky", lambda self, a: orders.append(a.shape[-1]) or original(self, a)
    )
    X, y = problem(n=N, k=1500)
    assert_close(normeq.fit(X, y).coef[: N - 1], ExactFit(X[:, : N - 1], y, np.ones(N)).coef, 1e-11)
    assert max(orders) < 200
