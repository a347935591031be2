"""Small inputs that other tools get wrong."""

import numpy as np
import pytest

import normeq
from normeq import Status

from .. import exact
from ..helpers import B, N, assert_close, assert_same_fit, problem, some_weights
from ..libraries import host

STEPS = np.arange(float(N))


@pytest.mark.float64
@pytest.mark.parametrize("weight", [2.0**-50, 2.0**-60])
def test_a_minimum_norm_fits_a_light_row_that_has_a_dummy_to_itself(xp, weight):
    """Without that dummy, the others add up to the constant to within the rounding of float32."""
    level = np.array([0, 0, 1, 1, 2])
    X, y = (level[:, None] == np.arange(3)).astype("f4"), np.array([1.0, 3, 4, 6, 11])
    fit = xp.fit(X, y, weights=np.where(level == 2, weight, 1), singular="minimum_norm").check()
    assert_close(fit.intercept, 6.0, xp.tol)  # The levels' means are 2, 5 and 11.
    assert_close(fit.coef, [-4.0, -1, 5], xp.tol)


@pytest.mark.float64
def test_a_target_whose_rows_lie_far_from_those_of_the_others_has_its_own_spread(xp):
    X, y = problem(n=3 * N, k=1, targets=(3,))
    X[:N] += 2.0**17
    w = np.ones(y.shape)
    w[N:, 0] = 0
    assert_close(xp.fit(X, y, weights=w).check().vif, np.ones((3, 1)), 1e-9)


def test_units_do_not_hide_a_column(xp):
    dummy = STEPS % 2
    fit = xp.fit(np.column_stack([1e7 * STEPS, dummy]), STEPS + 2 * dummy).check()
    np.testing.assert_allclose(host(fit.coef), [1e-7, 2], rtol=10 * xp.tol)


@pytest.mark.float64
def test_an_offset_costs_neither_slope_nor_prediction(xp):
    x = 1.7e9 + 60 * STEPS
    fit = xp.fit(x, STEPS).check()
    assert_close(fit.coef, [1 / 60], 1e-14)
    assert_close(xp.call(fit.predict, x), STEPS, 1e-14)


def test_years_in_float32(xp):
    x = (2000 + STEPS).astype(np.float32)
    fit = xp.fit(x, x / 2 - 990).check()
    assert host(fit.coef).dtype == np.float32
    assert_close(fit.coef, [0.5], 1e-6)


@pytest.mark.parametrize(("x_power", "y_power"), [(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1)])
def test_squares_may_leave_the_range_of_floats(xp, x_power, y_power):
    X, y = problem()
    unit = 1e160 if xp.has_float64 else 1e25
    X, y = xp.stored(X * unit**x_power), xp.stored(y * unit**y_power)
    exact.assert_promise(xp.fit(X, y).check(), X, y)


def test_large_units_do_not_hide_that_columns_are_nearly_collinear():
    """The squares of X are in range, but those of the inverse of X'X are not."""
    X, y = problem(4, n=400, k=3)[0], np.random.default_rng(1).normal(size=(4, 400))
    X = (X[..., :1] + 1e-3 * X) * 2.0**300
    fit = normeq.fit(X, y, fit_intercept=False).check()
    for i in range(4):
        exact.assert_promise(fit.select(i), X[i], y[i], fit_intercept=False)


def test_a_huge_first_row_leaves_a_masked_float32_fit_its_standard_errors(xp):
    """That row is the origin of the sums. So much float32 data is tried in its own type first."""
    x, y = (a.astype(np.float32) for a in problem(8, n=20_000, k=1))
    x[:, 0, 0], is_present = np.linspace(2e11, 9e11, 8), np.ones((8, 20_000), bool)
    fit = xp.fit(x, y, weights=is_present).check()
    expected = host(fit.sigma) / (x[..., 0].std(axis=1, dtype=float) * np.sqrt(20_000))
    np.testing.assert_allclose(host(fit.infer().stderr)[:, 1], expected, rtol=1e-3)


def test_a_column_that_differs_only_in_its_first_and_last_rows_keeps_its_standard_error(xp):
    """Those rows are the origin, so every other row has the same term, and is rounded alike."""
    rng = np.random.default_rng(0)
    X, y = 1.0 * (rng.random((30, 2_000, 32)) < 0.5), rng.normal(size=(30, 2_000))
    X[:, :, 0] = 0.3
    X[:, [0, -1], 0] = rng.uniform(1, 2, (30, 1))
    X = X.astype(np.float32)
    fit = xp.fit(X, y.astype(np.float32)).check()
    z = X - X.mean(axis=1, keepdims=True, dtype=float)
    expected = host(fit.sigma) * np.sqrt(np.linalg.inv(z.mT @ z)[:, 0, 0])
    np.testing.assert_allclose(host(fit.infer().stderr)[:, 1], expected, rtol=1e-3)


@pytest.mark.parametrize("power", [-1, 1])
def test_weights_may_be_in_any_units(xp, power):
    X, y = problem()
    w = xp.stored(some_weights(N) * (1e300 if xp.has_float64 else 1e35) ** power)
    exact.assert_promise(xp.fit(X, y, weights=w).check(), X, y, w)


def test_padding_changes_nothing(xp):
    X, y = problem()
    padding = 16_384 - N
    padded = [np.concatenate([np.full((padding, *a.shape[1:]), np.nan), a]) for a in (X, y)]
    fit = xp.fit(*padded, weights=np.arange(16_384) >= padding)
    assert_same_fit(fit, xp.fit(X, y), xp.tol)


@pytest.mark.parametrize("junk", [0, np.nan, np.inf, 1e30])
def test_a_zero_weight_row_is_a_deleted_row(xp, junk):
    X, y = problem()
    w = some_weights(N)
    X[[0, 7]], y[[0, 7]], w[[0, 7]] = junk, junk, 0
    fit = xp.fit(X, y, weights=w).check()
    exact.assert_promise(fit, X, y, w)
    assert (host(fit.n_obs), host(fit.df_resid)) == (N - 2, N - 5)


@pytest.mark.parametrize("constant", [0, 1, 0.1, 1e20])
def test_a_constant_column_is_aliased(xp, constant):
    fit = xp.fit(np.column_stack([np.full(N, constant), STEPS]), 2 * STEPS)
    assert_close(fit.coef, [np.nan, 2], xp.tol)
    assert (host(fit.status), host(fit.rank)) == (Status.RANK_DEFICIENT, 2)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (0.1, 0), (1.8, 32), (1, 273.15)])
def test_the_later_of_two_equivalent_columns_is_aliased(xp, scale, offset):
    X, y = problem()
    X[:, 1] = scale * X[:, 0] + offset
    fit, alone = xp.fit(X, y), normeq.fit(X[:, 0], y)
    assert_close(fit.coef, [alone.coef[0], np.nan], xp.tol)
    assert_close(fit.sigma, alone.sigma, xp.tol)
    assert_close(xp.call(fit.predict, X), alone.predict(X[:, 0]), xp.tol)
    X[:, 1] = np.nan
    assert np.isnan(host(xp.call(fit.predict, X))).all()


@pytest.mark.essential
def test_near_duplicates_in_float32_are_told_apart(xp):
    X, y = problem()
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    X, y = X.astype(np.float32), y.astype(np.float32)
    exact.assert_promise(xp.fit(X, y).check(), X, y)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 3])
@pytest.mark.parametrize("where", ["X", "y", "weights"])
def test_a_bad_value_fails_its_own_fit_alone(xp, bad, row, where):
    data = dict(zip("Xy", problem(B), strict=True))
    if where == "weights":
        data["weights"] = some_weights(B, N)
    clean = xp.fit(**data)
    data[where][1, row] = bad
    fit = xp.fit(**data)
    status = Status.BAD_WEIGHTS if where == "weights" and bad < 0 else Status.NONFINITE
    assert host(fit.status).tolist() == [0, status, 0]
    for name in ("coef", "intercept", "rss", "sigma", "r2", "r2_adj"):
        assert np.isnan(host(getattr(fit, name))[1]).all()
    assert_same_fit(fit.select([0, 2]), clean.select([0, 2]), 0)


def test_each_pixel_of_a_cube_uses_its_own_rows(xp):
    time, cube = problem(k=1, targets=(2, 3))
    cube[np.random.default_rng(0).random(cube.shape) < 0.2] = np.nan
    cube[:, 0, :2] = np.nan
    cube[4, 0, 1], cube[5, 0, 2] = 7.0, np.inf
    fit = xp.fit(time[:, 0], cube, missing="drop")
    expected = [Status.TOO_FEW_ROWS, Status.RANK_DEFICIENT, Status.NONFINITE]
    assert host(fit.status).tolist() == [expected, [0, 0, 0]]
    assert np.isnan(host(fit.coef)[0]).all()
    assert host(fit.intercept)[0, 1] == 7
    for j, pixel in enumerate(cube[:, 1].T):
        exact.assert_promise(fit.select((1, j)), time, pixel, 1.0 * ~np.isnan(pixel))


@pytest.mark.parametrize("masked", ["X", "y", "weights"])
def test_masked_rows_are_absent(xp, masked):
    data = dict(zip("Xy", problem(), strict=True), weights=some_weights(N))
    expected = normeq.fit(**{name: a[1:] for name, a in data.items()})
    data[masked].flat[0] = 1e20
    data[masked] = np.ma.masked_equal(data[masked], 1e20)
    assert_same_fit(xp.fit(**data), expected, xp.tol)


def test_small_integers_do_not_wrap(xp):
    X, y = (np.round(100 + 3 * a).astype(np.int8) for a in problem())
    exact.assert_promise(xp.fit(X, y).check(), X, y)


@pytest.mark.parametrize("start", [1_700_000_000, 2**62])
def test_large_integers_are_right_or_flagged(xp, start):
    x = start + 60 * np.arange(N)
    fit = xp.fit(x.astype(np.int32), STEPS) if start < 2**31 else xp.fit(list(x), STEPS)
    if start < 2**31 and host(fit.coef).dtype == np.float64:
        assert_close(fit.check().coef, [1 / 60], 1e-11)
    else:
        assert host(fit.status) != Status.OK


@pytest.mark.parametrize("constant", [3, 0.1, 0])
def test_constant_y_has_no_r2(xp, constant):
    fit = xp.fit(problem()[0], np.full(N, float(constant))).check()
    assert host(fit.coef).tolist() == [0, 0]
    assert (host(fit.intercept), host(fit.rss)) == (xp.stored(constant), 0)
    assert np.isnan(host(fit.r2))


@pytest.mark.parametrize("noise", [0, 1e-13, 1e-9, 1e-5, 1e-2])
def test_close_fits_keep_their_sigma(xp, noise):
    X, wobble = problem()
    y = xp.stored(1 + X @ [2, -3] + noise * np.sin(1000 * wobble))
    exact.assert_promise(xp.fit(X, y).check(), X, y)


@pytest.mark.float64
@pytest.mark.parametrize("unit", [1e-45, 1e-58, 1e50])
@pytest.mark.parametrize("precision", ["auto", "extended"])
def test_float64_weights_may_be_beyond_the_range_of_float32_data(xp, unit, precision):
    X, y = (a.astype(np.float32) for a in problem())
    w = unit * some_weights(N)
    w[3] = 1e-300
    fit = xp.fit(X, y, weights=w, precision=precision).check()
    assert (host(fit.n_obs), host(fit.sigma).dtype) == (N, np.float32)
    exact.assert_promise(fit, X, y, w)


@pytest.mark.float64
def test_weights_that_put_sigma_out_of_range_leave_the_slopes_right(xp):
    X, y = (a.astype(np.float32) for a in problem())
    fit = xp.fit(X, y, weights=1e-200 * some_weights(N))
    assert host(fit.status) == Status.INACCURATE
    assert_close(fit.coef, exact.solve(X, y, some_weights(N)).beta[1:].astype(float), 1e-4)
