"""Windows by time span and by half-life, and forecasts that never see their own y."""

import datetime

import numpy as np
import pandas as pd
import pytest

import normeq
from normeq import Status

from .. import exact
from ..helpers import assert_close, assert_same_fit, problem, some_weights
from ..libraries import host

ZONES = datetime.UTC, datetime.timezone(datetime.timedelta(hours=9))
n = 90
TIME = np.cumsum(np.random.default_rng(0).choice([0, 1, 1, 3], n))
TIME[50:] += 40
pytestmark = pytest.mark.filterwarnings("ignore::normeq.FitWarning")


@pytest.mark.parametrize("window", [12, None])
def test_a_window_has_the_rows_of_its_span(xp, window):
    (X, y), w = problem(2, n=n), some_weights(2, n)
    w[0, ::7] = 0
    fit = xp.call(normeq.fit_rolling, X, y, window, time=TIME, weights=w, min_obs=5)
    for i in range(0, n, 3):
        rows = (TIME[i] - (window or np.inf) < TIME) & (TIME[i] >= TIME)
        alone = normeq.fit(X[:, rows], y[:, rows], weights=w[:, rows], min_obs=5)
        assert_same_fit(fit.select((slice(None), i)), alone, 30 * xp.tol)


@pytest.mark.parametrize(("window", "busiest"), [(None, 3000), (None, 20_000), (20, 9)])
def test_each_part_of_a_long_ragged_series_has_its_own_rows(xp, window, busiest):
    """It is fitted in tiles, whose windows may reach far beyond their own rows."""
    length, rng = 200_000, np.random.default_rng(0)
    X, y = problem(n=length, k=2)
    rows_by_date = rng.integers(busiest // 2, busiest, length) // (1 + np.arange(length) // 500 % 2)
    time = np.searchsorted(np.cumsum(rows_by_date), np.arange(length))
    fit = xp.call(normeq.fit_rolling, X, y, window, time=time)
    assert not host(fit.status)[100:].any()
    coef, reference = host(fit.coef), normeq.fit_rolling(X, y, window, time=time).coef
    assert_close(coef[100:], reference[100:], 30 * xp.tol)
    for i in rng.integers(100, length, 20):
        rows = (time[i] - (window or np.inf) < time) & (time[i] >= time)
        assert_close(coef[i], normeq.fit(X[rows], y[rows]).coef, 30 * xp.tol)


@pytest.mark.parametrize("time", [None, TIME])
def test_a_halflife_weighs_the_rows_so_far(xp, time):
    X, y = problem(n=n)
    y[30:36] = np.nan
    fit = xp.call(normeq.fit_rolling, X, y, None, time=time, halflife=15, missing="drop")
    clock = np.arange(n) if time is None else time
    for i in range(8, n, 3):
        rows = (clock <= clock[i]) & ~np.isnan(y)
        w = 0.5 ** ((clock[i] - clock[rows]) / 15)
        alone, ours = normeq.fit(X[rows], y[rows], weights=w), fit.select(i)
        for name in ("coef", "intercept", "n_obs", "rss", "r2"):
            assert_close(getattr(ours, name), getattr(alone, name), 30 * xp.tol)
        assert_close(ours.sigma, (alone.rss / w.sum()) ** 0.5, 30 * xp.tol)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_halflife_neither_underflows_nor_drifts_on_a_long_series(dtype):
    X, y = problem(n=60_000)
    X[:, 0] += np.arange(len(y)) * (1e3 if dtype == np.float64 else 0.1)
    X, y = X.astype(dtype), (y + X[:, 0]).astype(dtype)
    y[40_000:50_000] = np.nan
    fit = normeq.fit_rolling(X, y, None, halflife=4, missing="drop")
    assert not fit.status[2:50_000].any()
    assert fit.n_obs[-1] == 50_000
    w = 0.5 ** (np.arange(400)[::-1] / 4)
    for end in (20_000, 40_000, 60_000):
        exact.assert_promise(
            fit.select(end - 1), X[end - 400 : end], y[end - 400 : end], w, has_sigma=False
        )
    assert_close(fit.coef[49_999], fit.coef[39_999], 1e-6)  # The gap is 2,500 half-lives.


@pytest.mark.parametrize("spike", [1e12, np.nan])
@pytest.mark.parametrize("window", [40, 3_000])
def test_a_spike_affects_only_the_spans_that_hold_it(spike, window):
    time, x = np.cumsum(np.random.default_rng(0).integers(3, size=9_000)), problem(n=9_000)[1]
    x[4_000] = spike
    fit = normeq.fit_rolling(x, 2 * x, window, time=time, min_obs=6)
    holds = (time >= time[4_000]) & (time - window < time[4_000]) & np.isnan(spike)
    np.testing.assert_array_equal(fit.status[20:], np.where(holds, Status.NONFINITE, 0)[20:])
    assert_close(fit.coef[20:, 0], np.where(holds, np.nan, 2)[20:], 1e-11)


@pytest.mark.parametrize(
    "options", [{"window": 20}, {"window": 25, "time": TIME}, {"window": None, "halflife": 9}]
)
def test_a_forecast_does_not_depend_on_its_own_y_or_on_later_rows(options):
    (X, y), w = problem(n=n), np.arange(n) % 10 > 0
    time = options.get("time", np.arange(n))
    is_past = time < time[70]

    def forecasts(y):
        fit = normeq.fit_rolling(X, y, weights=w, min_obs=5, **options)
        return fit, fit.predict(X, lag=1)

    (fit, before), (_, after) = forecasts(y), forecasts(np.where(is_past, y, 100 * y))
    np.testing.assert_array_equal(after[time <= time[70]], before[time <= time[70]])
    assert before[70] == pytest.approx(fit.select(is_past.sum() - 1).predict(X[70:71])[0])
    assert_close(fit.residuals(X, y, lag=1), y - before, 1e-13)
    assert np.isnan(fit.predict(X, lag=10**30)).all()


def test_an_interval_with_a_lag_is_that_of_the_earlier_fit(xp):
    X, y = problem(n=n)
    ends = xp.call(xp.call(normeq.fit_rolling, X, y, 20).interval, X, "prediction", lag=3)
    expected = normeq.fit(X[28:48], y[28:48]).interval(X[50:51], "prediction")
    assert_close(host(ends.upper)[50:51], expected.upper, 10 * xp.tol)
    assert np.isnan(host(ends.upper)).sum() == 19 + 3


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
@pytest.mark.parametrize(
    "duration", ["12d", "288h", np.timedelta64(12, "D"), datetime.timedelta(days=11.5)]
)
def test_dates_take_durations(unit, duration):
    X, y = problem(n=n)
    dates = (np.datetime64("2020-02-20") + TIME.astype("m8[D]")).astype(f"M8[{unit}]")
    expected = normeq.fit_rolling(X, y, 12, time=TIME)
    assert_same_fit(normeq.fit_rolling(X, y, duration, time=dates), expected, 0)


@pytest.mark.parametrize(
    ("as_object", "window"),
    [
        (lambda t: datetime.date(2020, 2, 20) + datetime.timedelta(t), "12d"),
        (lambda t: datetime.datetime(2020, 2, 20) + datetime.timedelta(microseconds=t), "12us"),
        (lambda t: datetime.datetime.fromtimestamp(3600 * t, ZONES[t % 2]), "12h"),
        (lambda t: datetime.timedelta(seconds=t), "12s"),
        (lambda t: pd.Timestamp(100 * t), "1200ns"),
        (lambda t: pd.Timestamp(100 * t, tz=ZONES[t % 2]), "1200ns"),
        (lambda t: pd.Timedelta(100 * t), "1200ns"),
    ],
)
def test_a_list_of_times_keeps_every_digit(as_object, window):
    X, y = problem(n=n)
    found = normeq.fit_rolling(X, y, window, time=[as_object(t) for t in TIME.tolist()])
    assert_same_fit(found, normeq.fit_rolling(X, y, 12, time=TIME), 0)


def test_dates_with_a_zone_and_without_are_not_mixed():
    time = [datetime.datetime(2020, 1, 1 + t, tzinfo=ZONES[0] if t else None) for t in range(9)]
    with pytest.raises(TypeError, match="some dates with a time zone"):
        normeq.fit_rolling(*problem(n=9), "5d", time=time)


def test_a_halflife_has_no_influence_without_the_ages_of_its_rows():
    (X, y), w = problem(n=n), some_weights(n)
    last = normeq.fit_rolling(X, y, None, halflife=9, weights=w, cov="HC1").select(-1)
    with pytest.raises(ValueError, match="ages of its rows"):
        last.influence(X, y, w)


@pytest.mark.only("jax")
@pytest.mark.parametrize("options", [{"window": 12}, {"window": None, "halflife": 15}])
def test_times_may_be_traced(xp, options):
    import jax

    X, y = problem(n=n)

    def slopes(X, y, time):
        fit = normeq.fit_rolling(X, y, time=time, min_obs=6, **options)
        return fit.coef, fit.predict(X, lag=1), fit.status

    traced = jax.jit(slopes)
    for ours, numpys in zip(xp.call(traced, X, y, TIME), slopes(X, y, TIME), strict=True):
        assert_close(ours, numpys, 10 * xp.tol)
    assert (host(xp.call(traced, X, y, TIME[::-1])[2]) == Status.TOO_FEW_ROWS).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 5, "time": TIME[::-1]}, "must be sorted"),
        ({"window": 5, "time": TIME[1:]}, "one for each row"),
        ({"window": 5, "time": TIME * np.nan}, "known and finite"),
        ({"window": 5, "time": TIME.astype(str)}, "numbers, dates or durations"),
        ({"window": 0, "time": TIME}, "positive and finite"),
        ({"window": "5d", "time": TIME}, "needs dates"),
        ({"window": 5, "time": TIME.astype("M8[D]")}, "must be a duration"),
        ({"window": "1m", "time": TIME.astype("M8[D]")}, "no fixed length"),
        ({"window": 5, "halflife": 5}, "not both"),
        ({"window": None, "halflife": -1}, "positive and finite"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        normeq.fit_rolling(*problem(n=n), **options)


@pytest.mark.parametrize(("dtype", "halflife"), [(np.float64, 2), (np.float32, 10)])
def test_a_column_that_has_gone_quiet_keeps_its_slope_or_says_so(dtype, halflife):
    """Once the later rows fix the other terms, the rows in which it was active decide its own."""
    X, y = (a.astype(dtype) for a in problem(n=2500))
    X[100:, 1] = 0
    fit, w = normeq.fit_rolling(X, y, None, halflife=halflife), 2 ** (np.arange(100) / halflife)
    left = y[:100] - fit.intercept[:, None].astype(float) - fit.coef[:, :1] * X[:100, 0]
    expected = left @ (w * X[:100, 1]) / (w @ X[:100, 1] ** 2)
    is_checked = (fit.status == Status.OK) & (np.arange(2500) > 100 + 45 * halflife)
    assert is_checked[100 + 45 * halflife + 1 : 100 + 90 * halflife].all()
    assert_close(
        fit.coef[is_checked, 1], expected[is_checked], 1e-9 if dtype == np.float64 else 1e-3
    )


def test_a_halflife_has_only_robust_inference():
    X, y = problem(n=n)
    with pytest.raises(ValueError, match="robust cov"):
        normeq.fit_rolling(X, y, None, halflife=9).infer()
    robust = normeq.fit_rolling(X, y, None, halflife=9, cov="HC1").select(-1)
    alone = normeq.fit(X, y, weights=0.5 ** (np.arange(n)[::-1] / 9), cov="HC1")
    assert_close(robust.infer().stderr, alone.infer().stderr, 1e-10)
    assert "Weighted root mean square" in str(robust.summary())
    with pytest.raises(ValueError, match="no likelihood"):
        _ = robust.aic
    with pytest.raises(TypeError, match="only for the result of fit_rolling"):
        robust.predict(X, lag=1)
