"""`fit_rolling` is one `fit` for each window."""

import warnings

import numpy as np
import pytest

import normeq
from normeq import Cluster, NeweyWest, Status

from .. import exact
from ..helpers import assert_close, assert_same_fit, problem, some_weights, traced_memory
from ..libraries import host

n, WINDOW = 47, 9


def span(i, window):
    return slice(0 if window is None else max(i - window + 1, 0), i + 1)


@pytest.mark.parametrize("window", [WINDOW, None])
def test_batches_with_targets_weights_and_gaps(xp, window):
    (X, y), w = problem(2, n=n, targets=(2,)), some_weights(2, n)
    y[0, ::4, 1], X[1, 17:22], w[1, 22], X[1, 23] = np.nan, np.nan, 0, 1e3
    fit = xp.call(normeq.fit_rolling, X, y, window, min_obs=3, weights=w, missing="drop")
    assert host(fit.status)[:, :2].min() == Status.TOO_FEW_ROWS
    loglik = host(fit.loglik)
    for i in range(6, n):
        rows = span(i, window)
        alone = normeq.fit(X[:, rows], y[:, rows], weights=w[:, rows], missing="drop")
        assert_same_fit(fit.select((slice(None), i)), alone, 30 * xp.tol)
        assert_close(loglik[:, i], alone.loglik, 30 * xp.tol)


@pytest.mark.parametrize("row", [17, 18, 22])
@pytest.mark.parametrize("spike", [1e9, np.nan, np.inf])
def test_a_spike_affects_only_the_windows_that_hold_it(xp, row, spike):
    x = problem(n=n, k=1)[0][:, 0]
    x[row] = spike
    fit = xp.call(normeq.fit_rolling, x, 2 * x, WINDOW)
    holds = (np.arange(n) >= row) & (np.arange(n) < row + WINDOW)
    status = np.where(holds & ~np.isfinite(spike), Status.NONFINITE, 0)
    status[: WINDOW - 1] = Status.TOO_FEW_ROWS
    assert host(fit.status).tolist() == status.tolist()
    assert_close(fit.coef, np.where(status, np.nan, 2)[:, None], xp.tol)


@pytest.mark.parametrize("window", [1, 2, 33, 37, 64, 97, 531])
@pytest.mark.parametrize("kind", ["plain", "weights", "time"])
def test_the_sums_hold_just_the_rows_of_each_window(window, kind):
    """A fast fit has no refit to hide a stray row behind. A prime length leaves slots empty."""
    rng, count = np.random.default_rng(window), 60_000 // window * window + window // 2
    y, w = rng.normal(size=count), np.ones(count)
    y[window], y[rng.integers(count, size=9)] = np.nan, 1e300
    options = {"time": np.arange(count)} if kind == "time" else {}
    if kind == "weights":
        w = options["weights"] = rng.uniform(1, 2, count)
    with warnings.catch_warnings(action="ignore"):
        X = np.zeros((count, 4))
        fit = normeq.fit_rolling(X, y, window, min_obs=1, ridge=1.0, precision="fast", **options)
        sums, weight = (np.convolve(a, np.ones(window))[:count] for a in (w * y, w))
    is_clean = np.abs(sums) < 1e200
    assert_close(fit.intercept[is_clean], (sums / weight)[is_clean], 1e-12)


@pytest.mark.parametrize("kind", ["spike", "dummies"])
def test_equal_terms_do_not_cost_float32_windows_the_promise(xp, kind):
    """They are all rounded one way. About a spike that starts a block, every term is alike."""
    rng, count, i = np.random.default_rng(0), 6_000, np.arange(3_000, 6_000, 7)
    if kind == "spike":
        X, y = problem(n=count, k=1)
        y[2_000], options, age = 1e8, {"window": 2_000}, i[:, None] - np.arange(count)
        w = (age >= 0) & (age < 2_000)
    else:
        is_on, is_odd = rng.random((2, count)) < [[0.5], [0.02]]
        X, y = np.c_[is_on * 0.7, (is_on ^ is_odd) * 1.3], is_on * 0.9 + np.roll(is_odd, 1)
        options, age = {"window": None, "halflife": 1_000}, i[:, None] - np.arange(count)
        w = (age >= 0) * 0.5 ** (age / 1_000)
    X, y = X.astype(np.float32), y.astype(np.float32)
    fit = xp.call(normeq.fit_rolling, X, y, **options)
    design, roots = np.c_[np.ones(count), X], np.sqrt(w.astype(float))
    rss = [np.linalg.lstsq(design * root[:, None], y * root)[1][0] for root in roots]
    assert not host(fit.status)[i].any()
    np.testing.assert_allclose(host(fit.rss)[i], rss, rtol=2e-3)


def test_a_result_keeps_under_35_numbers_for_each_window_of_four_columns():
    X, y = problem(n=50_000, k=4)
    with traced_memory() as memory:
        fit = normeq.fit_rolling(X, y, 250)
    assert memory.kept < 35 * y.nbytes
    assert_close(fit.infer().stderr[-1], normeq.fit(X[-250:], y[-250:]).infer().stderr, 1e-11)


def test_the_intercept_has_its_error_both_in_windows_that_are_refitted_and_in_the_rest():
    X, y = problem(n=3_000)
    X += 1e4
    X[1_000:1_030, 1] = X[1_000:1_030, 0] + 1e-7 * y[:30]
    fit = normeq.fit_rolling(X, y, 20)
    for i in (500, 1_025, 2_999):
        exact.assert_promise(fit.select(i).check(), X[span(i, 20)], y[span(i, 20)])


@pytest.mark.parametrize("window", [700, None])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("trouble", ["drift", "collinear", "range"])
def test_long_series_keep_the_promise(window, dtype, trouble):
    X, y = problem(n=2_600)
    is_wide = dtype == np.float64
    if trouble == "drift":
        X[:, 0] = (1.7e9 if is_wide else 0) + 60 * np.arange(len(y))
        y += X[:, 0] / 600
    elif trouble == "collinear":
        X[:, 1] = X[:, 0] + (1e-8 if is_wide else 1e-3) * X[:, 1]
    else:
        X *= [1e160, 1e-160] if is_wide else [1e25, 1e-25]
    X, y = X.astype(dtype), y.astype(dtype)
    fit = normeq.fit_rolling(X, y, window)
    for i in (699, 1_400, 2_599):
        exact.assert_promise(fit.select(i).check(), X[span(i, window)], y[span(i, window)])


COVS = {
    "HC1": lambda rows: "HC1",
    "cluster": lambda rows: Cluster((np.arange(n) % 4)[rows]),
    "consecutive": lambda rows: NeweyWest(2),
    "time": lambda rows: NeweyWest(3, (np.arange(n) * 3 // 2)[rows]),
}


@pytest.mark.parametrize(
    ("kind", "window"),
    [
        ("consecutive", WINDOW),
        *(
            pytest.param(k, w, marks=pytest.mark.only("numpy", "strict", "torch"))
            for k in COVS
            for w in (12, None)
        ),
    ],
)
def test_robust_errors_in_each_window(xp, kind, window):
    X, y = problem(n=n, targets=(2,))
    y[::5, 0] = np.nan
    fit = xp.call(normeq.fit_rolling, X, y, window, min_obs=5, missing="drop", cov=COVS[kind](...))
    stderr = host(fit.infer().stderr)
    for i in (7, 20, n - 1):
        rows = span(i, window)
        alone = normeq.fit(X[rows], y[rows], missing="drop", cov=COVS[kind](rows))
        assert_close(stderr[i], alone.infer().stderr, 100 * xp.tol)


@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
@pytest.mark.parametrize("window", [1, 2, WINDOW, n, 2 * n, None])
@pytest.mark.parametrize("k", [0, 2])
@pytest.mark.parametrize(
    "options", [{}, {"ridge": [0.0, 2.0]}, {"singular": "minimum_norm"}, {"fit_intercept": False}]
)
def test_options_combine_with_any_window(window, k, options):
    X, y = problem(n=n, k=k)
    fit = normeq.fit_rolling(X, y, window, min_obs=1, **options)
    predicted = fit.predict(X)
    for i in (0, 1, 10, n - 1):
        alone = normeq.fit(X[span(i, window)], y[span(i, window)], **options)
        assert_same_fit(fit.select((..., i)), alone, 1e-10)
        assert_close(predicted[..., i], alone.predict(X[i : i + 1])[..., 0], 1e-10)


def test_many_blocks_with_a_few_hard_windows():
    X, y = problem(3, n=30_000)
    X[1, 20_000:20_100, 1] = 5.0
    with pytest.warns(normeq.FitWarning, match="51 RANK_DEFICIENT"):
        fit = normeq.fit_rolling(X, y, 50)
    for i in (49, 19_999, 20_048, 20_100, 29_999):
        assert_same_fit(
            fit.select((slice(None), i)), normeq.fit(X[:, span(i, 50)], y[:, span(i, 50)]), 1e-10
        )


def test_only_the_warm_up_is_quiet():
    X, y = problem(n=n)
    assert normeq.fit_rolling(X, y, None).status.tolist()[:3] == [5, 5, 0]
    w = np.ones(n)
    w[20], w[40] = 0, -1
    with pytest.warns(normeq.FitWarning, match="7 BAD_WEIGHTS.*9 TOO_FEW_ROWS"):
        normeq.fit_rolling(X, y, WINDOW, weights=w)


@pytest.mark.only("jax")
def test_under_jit_and_vmap_with_derivatives(xp):
    import jax

    X, y = problem(2, n=n)

    def slopes(X, y):
        return jax.jvp(lambda y: normeq.fit_rolling(X, y, WINDOW).coef, (y,), (y,))

    found, change = xp.call(jax.jit(jax.vmap(slopes)), X, y)
    expected = normeq.fit_rolling(X, y, WINDOW).coef
    assert_close(found, expected, xp.tol)
    assert_close(change, np.nan_to_num(expected), 10 * xp.tol)  # Slopes are linear in y.


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: normeq.fit_rolling(X, y, 0), "at least 1"),
        (lambda X, y: normeq.fit_rolling(X, y, "30d"), "plain integer"),
        (lambda X, y: normeq.fit_rolling(X, y, 5, min_obs=6), "could reach it"),
        (lambda X, y: normeq.fit_rolling(X, y, 5).predict(X[1:]), "pairs one with each"),
        (lambda X, y: normeq.fit_rolling(X, y, 5).score(X, y), "has no score"),
        (lambda X, y: normeq.fit_rolling(X, y, 5).influence(X, y), "has no influence"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(*problem(n=n))


@pytest.mark.parametrize("window", [20, None])
@pytest.mark.parametrize("dtype", [pytest.param(np.float64, marks=pytest.mark.float64), np.float32])
def test_a_light_outlier_is_no_reference_for_other_rows(xp, window, dtype):
    X, noise = problem(2, n=60)
    y, w = X @ [2, -1] + 1e-3 * noise, np.ones((2, 60))
    size = 1e7 if dtype == np.float32 else 1e17
    y[0, [0, 20]], X[1, [0, 39, 40]] = size, size
    w[0, [0, 20]] = w[1, [0, 39, 40]] = 1e-6 / size**2
    X, y, w = (a.astype(dtype) for a in (X, y, w))
    fit = xp.call(normeq.fit_rolling, X, y, window, weights=w)
    assert not host(fit.status)[:, 19:].any()
    for series, i in np.ndindex(2, 6):
        rows = series, span(19 + 7 * i, window)
        exact.assert_promise(fit.select((series, 19 + 7 * i)), X[rows], y[rows], w[rows])


def test_a_window_predicts_from_its_mean_and_not_from_a_light_outlier():
    (X, y), w = problem(n=n), np.ones(n)
    y[WINDOW], w[WINDOW] = 1e10, 1e-24
    rows = span(WINDOW + 3, WINDOW)
    fit = normeq.fit_rolling(X, y, WINDOW, weights=w).select(WINDOW + 3)
    exact.assert_promise(fit.check(), X[rows], y[rows], w[rows])


def test_a_light_outlier_at_the_start_does_not_slow_a_long_expanding_fit():
    X, y = (a.astype(np.float32) for a in problem(n=40_000))
    w = np.ones(len(y), np.float32)
    y[0], w[0] = 1e9, 1e-20
    fit = normeq.fit_rolling(X, y, None, weights=w, min_obs=5)
    assert not fit.status[4:].any()  # Refitting every window would be more work than is allowed.
    exact.assert_promise(fit.select(1_500), X[:1_501], y[:1_501], w[:1_501])


@pytest.mark.parametrize("window", [WINDOW, None])
@pytest.mark.parametrize("where", ["X", "y", "weights"])
@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_windows_keep_the_promise_where_magnitudes_jump(window, where, factor):
    data = dict(zip("Xy", problem(n=n), strict=True), weights=some_weights(n))
    data[where][:13] *= factor
    X, y, w = (a.astype(np.float32) for a in data.values())
    with warnings.catch_warnings(action="ignore"):
        fit = normeq.fit_rolling(X, y, window, weights=w)
        for i in range(WINDOW - 1, n):
            rows = span(i, window)
            if normeq.fit(X[rows], y[rows], weights=w[rows]).status == Status.OK:
                exact.assert_promise(fit.select(i).check(), X[rows], y[rows], w[rows])
