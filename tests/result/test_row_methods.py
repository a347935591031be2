"""The methods that take rows: what they can predict, and what they need to do so."""

import numpy as np
import pandas as pd
import pytest

import normeq
from normeq._backend import NUMPY, backend_of
from normeq._core.data import tiles

from ..helpers import K, N, assert_close, problem, some_weights, traced_memory
from ..libraries import host

pytestmark = pytest.mark.filterwarnings("ignore::normeq.FitWarning")


def repeated(n=N, seed=0):
    """X, whose last column repeats its first; y; and the line that NumPy fits without it."""
    X, y = problem(n=n, seed=seed)
    line = np.linalg.lstsq(np.c_[np.ones(n), X], y)[0]
    return np.c_[X, X[:, 0]], y, line


NEW_ROWS = np.array([[1, 2, 1], [1, 2, -1000], [1, 2, np.nan], [1, 2, np.inf], [-3e4, 5, -3e4]])
IS_ESTIMABLE = np.array([True, False, False, False, True])


def expected_at(rows, line, is_estimable=IS_ESTIMABLE):
    return np.where(is_estimable, line[0] + rows[:, :K] @ line[1:], np.nan)


def test_a_row_that_is_not_estimable_has_no_prediction_or_residual(xp):
    X, y, line = repeated()
    fit, expected = xp.fit(X, y), expected_at(NEW_ROWS, line)
    assert_close(xp.call(fit.predict, NEW_ROWS), expected, xp.tol)
    assert_close(xp.call(fit.residuals, NEW_ROWS, np.ones(5)), 1 - expected, xp.tol)
    assert (np.isnan(host(xp.call(fit.interval, NEW_ROWS).lower)) == ~IS_ESTIMABLE).all()


def test_score_is_nan_only_if_a_row_that_counts_is_not_estimable(xp):
    X, y, line = repeated()
    fit, rows = xp.fit(X, y), NEW_ROWS[[0, 1, 4]]
    assert np.isnan([host(a) for a in xp.call(fit.score, rows, np.ones(3), np.ones(3))]).all()
    found = xp.call(fit.score, rows, np.ones(3), np.array([1.0, 0, 1]))
    assert_close(found.mae, np.nanmean(np.abs(1 - expected_at(NEW_ROWS, line))), xp.tol)


@pytest.mark.parametrize("option", [{"ridge": 1.0}, {"singular": "minimum_norm"}])
def test_a_ridge_or_a_minimum_norm_predicts_every_row(xp, option):
    X, y, _ = repeated()
    fit, rows = xp.fit(X, y, **option), NEW_ROWS[:2]
    assert_close(xp.call(fit.predict, rows), host(fit.intercept) + rows @ host(fit.coef), xp.tol)


@pytest.mark.parametrize("n", [8, 90])
def test_each_group_judges_its_own_rows(xp, n):
    rng, groups = np.random.default_rng(0), np.arange(60) % 3
    X = np.c_[rng.normal(size=60), rng.integers(2, size=60) * (groups != 1)]
    fit = xp.call(normeq.fit_groups, X, 1 + X @ [2, 3], groups)
    new, codes = np.c_[rng.normal(size=n), np.arange(n) % 2], np.arange(n) % 3
    expected = np.where((codes == 1) & (new[:, 1] == 1), np.nan, 1 + new @ [2, 3])
    assert_close(xp.call(fit.predict, new, groups=codes), expected, xp.tol)
    mse = host(xp.call(fit.score, new, 1 + new @ [2, 3], groups=codes).mse)
    assert np.isnan(mse).tolist() == [False, True, False]


def test_each_window_judges_its_own_row(xp):
    X = np.c_[problem()[0][:, 0], np.arange(N) == 10]
    fit = xp.call(normeq.fit_rolling, X, 1 + X @ [2, 3], 5)
    has_seen_it = (np.arange(N) >= 10) & (np.arange(N) < 15)
    new = np.c_[X[:, 0], np.ones(N)]
    assert_close(xp.call(fit.predict, new), np.where(has_seen_it, 1 + new @ [2, 3], np.nan), xp.tol)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("kind", ["units", "offset", "tails", "weights", "rank_tol", "constant"])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_rows_that_were_fitted_are_estimable(dtype, kind, intercept):
    for seed in range(5):
        rng, n = np.random.default_rng(seed), 3000
        big, options = float(np.finfo(dtype).max) ** 0.25, {"fit_intercept": intercept}
        a, b, c = rng.standard_t(1.5 if kind == "tails" else 30, size=(3, n))
        if kind == "units":
            a, b, c = a * big, b * big, c / big
        if kind == "offset":
            a = a + float(np.finfo(dtype).eps) ** -0.4
        if kind == "weights":
            options["weights"] = (10 ** rng.uniform(-4, 4, n)).astype(dtype)
        last = 0.3 * a - 1.7 * b
        if kind == "rank_tol":
            last, options["rank_tol"] = last + 0.5 * (np.arange(n) == 7), 1e-2
        if kind == "constant":
            c, last = np.ones(n), 1 + 40 * float(np.finfo(dtype).eps) * (np.arange(n) == 7) / 4
        X = np.c_[a, b, c, last].astype(dtype)
        fit = normeq.fit(X, rng.normal(size=n).astype(dtype), **options)
        assert fit.aliased[-1]
        assert np.isfinite(fit.predict(X)).all()


@pytest.mark.parametrize("fitted", [np.float32, np.float64])
@pytest.mark.parametrize("new", [np.float16, np.float32, np.float64])
def test_a_relation_need_hold_only_as_closely_as_the_coarser_type_allows(fitted, new):
    a, b, y = np.random.default_rng(0).normal(size=(3, 200))
    X = np.c_[a, b, 0.3 * a + b]
    fit = normeq.fit(X[:100].astype(fitted), y[:100].astype(fitted))
    assert np.isfinite(fit.predict((50 * X[100:]).astype(new))).all()
    assert np.isnan(fit.predict((X[100:] + np.array([0, 0, 0.2])).astype(new))).all()


def test_a_plain_breach_is_seen_among_hundreds_of_float32_columns():
    rng, levels = np.random.default_rng(0), 300
    x = rng.normal(size=6000)
    X = np.c_[np.eye(levels + 1)[np.arange(6000) % levels], x, x].astype(np.float32)
    fit = normeq.fit(X, rng.standard_normal(6000, np.float32))
    assert np.isfinite(fit.predict(X)).all()
    new = np.tile(X[0], (3, 1))
    new[0, 0], new[1, levels], new[2, -1] = 0, 1, new[2, -1] + 0.01
    assert np.isnan(fit.predict(new)).all()


def test_a_column_that_never_varied_cannot_be_changed():
    x = np.random.default_rng(0).standard_normal(10**6, np.float32)
    fit = normeq.fit(np.c_[x, np.full_like(x, 2020)], 2 * x)
    assert_close(fit.predict(np.float32([[1, 2020], [1, 2021]])), [2, np.nan], 1e-4)


@pytest.mark.only("jax")
@pytest.mark.parametrize("grouped", [False, True])
def test_rows_that_are_not_estimable_spoil_no_gradient(xp, grouped):
    import jax

    X, y, _ = repeated()

    def total(y):
        if grouped:
            fit = normeq.fit_groups(X, y, np.zeros(N, int), n_groups=1)
            return jax.numpy.nansum(fit.predict(NEW_ROWS[:4], groups=np.zeros(4, int)))
        return jax.numpy.nansum(normeq.fit(X, y).predict(NEW_ROWS[:4]))

    expected = np.r_[1, NEW_ROWS[0, :K]] @ np.linalg.pinv(np.c_[np.ones(N), X[:, :K]])
    assert_close(jax.jit(jax.grad(total))(xp.asarray(y)), expected, xp.tol)


@pytest.mark.only("jax")
def test_estimability_is_judged_for_each_fit_under_vmap(xp):
    import jax

    X, y, line = repeated()
    batch = xp.asarray([X, problem(k=3, seed=1)[0]])
    found = jax.jit(jax.vmap(lambda X: normeq.fit(X, y).predict(NEW_ROWS[:2])))(batch)
    assert_close(found[0], expected_at(NEW_ROWS, line)[:2], xp.tol)
    assert np.isfinite(host(found[1])).all()


@pytest.mark.only("jax")
def test_a_traced_function_may_close_over_a_fit(xp):
    import jax

    X, y, line = repeated()
    for fit in (xp.fit(X, y), normeq.fit(xp.stored(X), xp.stored(y))):
        found = jax.jit(fit.predict)(xp.asarray(NEW_ROWS))
        assert_close(found, expected_at(NEW_ROWS, line), xp.tol)


def layout(kind, n, k, rng, many=4):
    """A fit, and the arguments that its methods take."""
    X, groups = rng.normal(size=(n, k)), None
    y = X.sum(axis=1) + rng.normal(size=n)
    if kind == "aliased":
        X[:, -1] = X[:, 0]
    if kind == "integers":
        X = (10 * X).astype(np.int8)
    if kind == "batch":
        X, y = X.reshape(-1, 20, k), y.reshape(-1, 20)
    if kind in ("targets", "gaps", "grouped targets"):
        y = y[:, None] + rng.normal(size=(n, many))
    if kind == "gaps":
        y[rng.random(y.shape) < 0.05] = np.nan
    if kind == "rolling":
        return normeq.fit_rolling(X, y, 5 * k), X, y, None
    ridge = np.arange(1.0, many + 1) if "path" in kind else None
    if "group" in kind:
        groups = rng.integers(5, size=n)
        return normeq.fit_groups(X, y, groups, ridge=ridge), X, y, groups
    return normeq.fit(X, y, ridge=ridge, missing="drop"), X, y, groups


def methods(kind, fit, X, y, groups):
    """The name of each method that this kind of fit has, with a call of it."""
    calls = {
        "predict": lambda: [fit.predict(X, groups=groups)],
        "residuals": lambda: [fit.residuals(X, y, groups=groups)],
        "score": lambda: fit.score(X, y, groups=groups),
        "interval": lambda: fit.interval(X, groups=groups),
        "influence": lambda: fit.influence(X, y, groups=groups),
    }
    lacks = {"rolling": ("score", "influence")}.get(kind, ())
    lacks = ("interval", "influence") if "path" in kind else lacks
    return {name: call for name, call in calls.items() if name not in lacks}


KINDS = ["plain", "aliased", "integers", "batch", "targets", "gaps", "path", "rolling", "groups"]


@pytest.mark.parametrize("kind", [*KINDS, "grouped targets", "grouped path"])
@pytest.mark.parametrize("elements", [300, 5000])
def test_tiles_change_no_result(kind, elements, monkeypatch):
    calls = methods(kind, *layout(kind, 220, 3, np.random.default_rng(0)))
    whole = {name: call() for name, call in calls.items()}
    monkeypatch.setattr(NUMPY.tuning, "working_elements", elements)
    monkeypatch.setattr(NUMPY.tuning, "row_tile_elements", elements)
    monkeypatch.setattr(tiles, "LEAST_ROWS", 16)
    for name, call in calls.items():
        for found, expected in zip(call(), whole[name], strict=True):
            assert_close(found, expected, 1e-12)


@pytest.mark.only("jax")
def test_tiles_can_be_differentiated(xp, monkeypatch):
    import jax

    for name in ("row_tile_elements", "untiled_elements"):
        monkeypatch.setattr(backend_of(xp.asarray(0.0)).tuning, name, 2**17)
    X, y = problem()
    new = np.random.default_rng(0).normal(size=(50_001, K))
    found = jax.grad(lambda y: normeq.fit(X, y).predict(new).sum())(xp.asarray(y))
    total = np.r_[len(new), new.sum(axis=0)]
    assert_close(found, total @ np.linalg.pinv(np.c_[np.ones(N), X]), xp.tol)


def test_the_rows_of_groups_get_what_each_group_alone_gives(xp):
    (X, y), groups = problem(n=60), np.random.default_rng(0).integers(3, size=60)
    fit = xp.call(normeq.fit_groups, X, y, groups)
    found = host(xp.call(fit.influence, X, y, groups=groups).leverage)
    for group in range(3):
        A = np.c_[np.ones(60), X][groups == group]
        assert_close(found[groups == group], np.diag(A @ np.linalg.pinv(A)), xp.tol)


def test_groups_have_no_score_on_no_rows():
    (X, y), groups = problem(), np.arange(N) % 2
    assert np.isnan(normeq.fit_groups(X, y, groups).score(X[:0], y[:0], groups=groups[:0])).all()


@pytest.mark.parametrize("kind", KINDS)
def test_memory_is_a_tenth_of_the_input_and_64_mb(kind):
    n, k = {"gaps": (12_000, 20), "path": (12_000, 20), "rolling": (200_000, 6)}.get(
        kind, (100_000, 10) if kind in ("targets", "groups") else (1_000_000, 10)
    )
    fit, X, y, groups = layout(kind, n, k, np.random.default_rng(0), many=60)
    allowed = (X.nbytes + y.nbytes) * (0.1 if groups is None else 3) + 64e6
    for name, call in methods(kind, fit, X, y, groups).items():
        with traced_memory() as memory:
            result = call()
        assert memory.peak - sum(a.nbytes for a in result) <= allowed, name


@pytest.mark.parametrize("weighted", [False, True])
def test_float32_scores_keep_their_digits_over_millions_of_rows(xp, weighted):
    rng, n = np.random.default_rng(0), 2_000_000
    x = rng.standard_normal(n, np.float32)
    y = x[:, None] + rng.choice(np.float32([-0.3, 0.3]), (n, 2))
    fit = xp.fit(x[:N], np.c_[x, x][:N])
    found = xp.call(fit.score, x, y, np.full(n, 0.7, np.float32) if weighted else None)
    r2 = 1 - 0.09 / y.astype(float).var(axis=0)
    for ours, expected in zip(found, ([0.3, 0.3], [0.09, 0.09], r2), strict=True):
        assert_close(ours, expected, 1e-4)


def test_influence_needs_the_weights_that_were_fitted(xp):
    X, y = problem()
    fit = xp.fit(X, y, weights=some_weights(N))
    for same in (fit, fit.select(())):
        with pytest.raises(ValueError, match="weights="):
            xp.call(same.influence, X, y)


def test_a_mask_that_is_not_passed_changes_nothing_for_the_rows_that_counted(xp):
    import statsmodels.api as sm

    (X, y), mask = problem(), np.arange(N) % 4 > 0
    expected = sm.OLS(y[mask], sm.add_constant(X[mask])).fit().get_influence()
    found = xp.call(xp.fit(X, y, weights=mask).influence, X, y)
    assert_close(host(found.leverage)[mask], expected.hat_matrix_diag, xp.tol)
    assert_close(host(found.cooks)[mask], expected.cooks_distance[0], 10 * xp.tol)


def test_diagnostics_ask_for_weights_unless_the_frame_holds_them():
    import normeq.frame
    import normeq.plot

    (X, y), w = problem(), some_weights(N)
    with pytest.raises(ValueError, match="weights="):
        normeq.plot.diagnostics(normeq.fit(X, y, weights=w), X, y)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "w": w})
    A = np.c_[np.ones(N), X] * np.sqrt(w)[:, None]
    figure = normeq.plot.diagnostics(normeq.frame.fit(frame, "y ~ a + b", weights="w"), frame)
    assert_close(figure.data[2].x, np.diag(A @ np.linalg.pinv(A)), 1e-11)
    normeq.plot.diagnostics(normeq.frame.fit(frame.assign(a=frame.a.shift()), "y ~ a"), frame)


@pytest.mark.parametrize("method", ["residuals", "score", "influence"])
def test_a_frame_y_must_have_the_columns_that_were_fitted(method):
    X, y = problem(targets=(3,))
    y = pd.DataFrame(y, columns=["a", "b", "c"])
    fit = normeq.fit(X, y)
    for some, names in ((fit, ["a", "b", "c"]), (fit.select([2, 0]), ["c", "a"])):
        getattr(some, method)(X, y[names])
        with pytest.raises(ValueError, match="y has the columns"):
            getattr(some, method)(X, y[names[::-1]])
    getattr(fit.select(1), method)(X, y["b"])
