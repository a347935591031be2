"""Ordinary hard data keeps the promise without double-double, and that too takes many columns."""

import numpy as np
import pytest

import normeq
from normeq import Status
from normeq._core.solve import solver

from .. import exact
from ..helpers import B, N, assert_close, problem
from ..libraries import host
from ..oracle import ExactFit

EAGER = pytest.mark.only("numpy", "strict", "torch")  # JAX traces a method that it does not run.
ROWS, COLUMNS = 240, 60  # More columns than NumPy factors whole.


def correlated(rng):
    return 0.03 * rng.normal(size=(ROWS, COLUMNS)) + rng.normal(size=(ROWS, 1))


def one_hot(rng):
    return 1.0 * (rng.integers(COLUMNS, size=(ROWS, 1)) == np.arange(COLUMNS))


def powers(rng):
    return rng.random((ROWS, 1)) ** np.arange(1, 7)


def trap_beside_powers(rng):
    return np.column_stack([powers(rng)[:, :5], np.arange(ROWS)[:, None] % 3 == np.arange(3)])


def assert_exact(fit, X, y, w, **options):
    """The slopes, `rss`, and without a ridge the standard errors, keep the promise."""
    expected = ExactFit(X, y, w, column_eps=float(np.finfo(X.dtype).eps), **options)
    coef_tol, stderr_tol = (1e-11, 1e-9) if X.dtype == np.float64 else (1e-4, 1e-3)
    assert host(fit.status) == expected.aliased.any()
    assert host(fit.aliased).tolist() == expected.aliased.tolist()
    error = (np.nan_to_num(host(fit.coef)) - expected.coef) * expected.x_sd
    assert abs(error).max() <= coef_tol * max(*abs(expected.coef) * expected.x_sd, expected.y_sd)
    assert_close(fit.rss, expected.rss, 2 * stderr_tol)
    if not options:
        np.testing.assert_allclose(host(fit.vif), expected.vif, rtol=2 * stderr_tol)


@pytest.mark.parametrize("design", ["independent", "correlated", "correlated off the sample"])
@pytest.mark.parametrize("options", [{}, {"ridge": 2.0**-7}])
def test_a_sample_chooses_the_type_of_a_pass_and_never_costs_digits(design, options, monkeypatch):
    rng, n, passes = np.random.default_rng(0), 2**18, []
    X = rng.normal(size=(n, 4))
    is_sampled = np.arange(n)[:, None] % (n // 256) == 0
    if design != "independent":
        spared = is_sampled & (design == "correlated off the sample")
        X = np.where(spared, X / 100, X / 1000 + rng.normal(size=(n, 1)))
    X, y = X.astype("f4"), (X.sum(axis=1) + rng.normal(size=n)).astype("f4")

    def recorded(xp, rows, product_sums=solver.product_sums):
        passes.extend([np.dtype(rows.dtype).name] * (rows.n == n))
        return product_sums(xp, rows)

    monkeypatch.setattr(solver, "product_sums", recorded)
    assert_exact(normeq.fit(X, y, **options), X, y, np.ones(n), **options)
    expected = {"independent": ["float32"], "correlated": ["float64"]}
    assert passes == expected.get(design, ["float32", "float64"])


@pytest.fixture
def no_double_double(monkeypatch):
    monkeypatch.setattr(solver, "double_double_sums", None)


@EAGER
@pytest.mark.usefixtures("no_double_double")
@pytest.mark.parametrize("design", [correlated, one_hot, powers, trap_beside_powers])
@pytest.mark.parametrize("options", [{}, {"ridge": 2.0**-7}])
@pytest.mark.parametrize(("dtype", "weighted"), [("f8", False), ("f8", True), ("f4", False)])
def test_ordinary_hard_data_needs_no_double_double(xp, design, options, dtype, weighted):
    rng = np.random.default_rng(0)
    X, w = design(rng).astype(dtype), rng.uniform(0.2, 1, ROWS) if weighted else np.ones(ROWS)
    y = (X @ rng.normal(size=X.shape[1]) + rng.normal(size=ROWS)).astype(dtype)
    assert_exact(xp.fit(X, y, weights=w if weighted else None, **options), X, y, w, **options)


@pytest.mark.only("jax")
@pytest.mark.parametrize("options", [{}, {"ridge": 2.0**-7}])
def test_the_same_methods_work_under_jit(xp, options):
    import jax

    rng = np.random.default_rng(0)
    X = np.column_stack([correlated(rng)[:, :12], trap_beside_powers(rng)])
    X, y = xp.stored(X), xp.stored(X[:, 0] + rng.normal(size=ROWS))
    fit = xp.call(jax.jit(lambda X, y: normeq.fit(X, y, **options)), X, y)
    assert_exact(fit, X, y, np.ones(ROWS), **options)


@EAGER
@pytest.mark.usefixtures("no_double_double")
@pytest.mark.parametrize("noise", [0, 1e-13, 1e-8])
def test_close_and_constant_targets_need_no_double_double(xp, noise):
    X, wobble = problem(n=ROWS, k=5)
    y = np.column_stack([X.sum(axis=1) + noise * np.sin(1000 * wobble), np.full(ROWS, 0.1)])
    fit = xp.fit(X, y).check()
    exact.assert_promise(fit.select(0), X, y[:, 0])
    assert not host(fit.coef)[1].any()


def test_a_light_row_of_high_leverage_does_not_spoil_the_correction():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X, w = rng.normal(size=(17, 4)), np.r_[1e-8 * rng.uniform(0.1, 1, 16), 1]
        X[0, 2:] *= 5e5
        y = X @ rng.normal(size=4) + 1e-10 * rng.normal(size=17)
        exact.assert_promise(normeq.fit(X, y, weights=w).check(), X, y, w)


@pytest.mark.float64
@pytest.mark.parametrize("singular", ["drop", "minimum_norm"])
def test_double_double_takes_its_columns_in_panels(xp, singular):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(70, 70)))[0]
    X = rng.normal(size=(90, 70)) * np.geomspace(1, 1e-8, 70) @ rotation
    X[:, 5], X[:, 66], y = 1, 4 * X[:, 3], rng.normal(size=90)
    fit = xp.fit(X, y, singular=singular, precision="extended")
    expected = ExactFit(X, y, np.ones(90), minimum_norm=singular != "drop")
    assert host(fit.rank) == expected.rank == 69
    assert_close(np.nan_to_num(host(fit.coef)), expected.coef, 1e-11)


def test_fast_precision_flags_what_it_does_not_mend(xp):
    X, y = problem(B)
    X[1, :, 1], X[2, :, 1] = X[1, :, 0], X[2, :, 0] + xp.tol**0.4 * X[2, :, 1]
    fit = xp.fit(X, y, precision="fast")
    assert host(fit.status).tolist() == [Status.OK, Status.INACCURATE, Status.INACCURATE]
    exact.assert_promise(fit.select(0), X[0], y[0])


@pytest.mark.parametrize(
    "call",
    [
        normeq.fit,
        lambda X, y, **options: normeq.fit(X, y, cov="HC3", **options),
        lambda X, y, **options: normeq.fit_groups(X, y, np.arange(N) % 2, **options),
        lambda X, y, **options: normeq.fit_rolling(X, y, 10, **options),
        lambda X, y, **options: normeq.fit_chunks([(X[:9], y[:9]), (X[9:], y[9:])], **options),
    ],
)
def test_fast_precision_does_no_arithmetic_in_double_double_on_the_rows(call, monkeypatch):
    X, y = problem()
    X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    monkeypatch.setattr("normeq._core.arithmetic.double_double.slices", None)
    monkeypatch.setattr("normeq._core.solve.normal_equations.by_elimination", None)
    with pytest.warns(normeq.FitWarning, match="INACCURATE"):
        call(X, y, precision="fast")


@pytest.mark.only("jax")
def test_fast_precision_compiles_no_other_method(xp):
    import jax

    def program(precision):
        options = {"singular": "minimum_norm", "precision": precision}
        function = jax.jit(lambda X, y: normeq.fit(X, y, **options).coef)
        return function.lower(*map(xp.asarray, problem())).as_text(debug_info=True)

    assert "by_elimination" in program("auto")
    assert "by_elimination" not in program("fast")


@EAGER
def test_panels_are_accurate_when_a_stream_has_a_column_far_from_its_units(xp):
    """The first chunk sets the units, and there the largest column is all zeros."""
    X, y = np.zeros((5, 67)), np.array([3.0, -1, 4, 1, -5])
    X[range(5), [16, 59, 61, 34, 23]] = 2.0 ** np.array([15, -30, -1, -16, -9])
    chunks = [(xp.asarray(X[rows]), xp.asarray(y[rows])) for rows in (np.s_[1:], np.s_[:1])]
    fit = xp.call(normeq.fit_chunks, chunks, singular="minimum_norm")
    assert host(fit.status) == Status.OK
    assert host(fit.rank) == 5
    assert_close(fit.predict(xp.asarray(X)), y, 1e-11)


@pytest.mark.float64
def test_a_rank_that_is_in_doubt_is_not_settled_by_a_neighbour_that_is_rewhitened(xp):
    """Each row and each column of the batch has a design of both kinds, so they share a lot."""
    X, y = problem(2, 2, n=60, k=17)
    X[..., -1] = X[..., 0] + np.array([[1e-9, 1e-4], [1e-4, 1e-9]])[..., None] * X[..., -1]
    fit = xp.fit(X, y)
    assert (host(fit.rank) == 18).all()
    for i in np.ndindex(2, 2):
        assert_close(host(fit.coef)[i], exact.solve(X[i], y[i]).beta[1:].astype(float), 1e-11)
