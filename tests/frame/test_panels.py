"""Fixed effects, windows in time, forecasts and tests by name, on frames."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import normeq
from normeq import Cluster

from ..helpers import assert_close, assert_same_fit, traced_memory

pytestmark = pytest.mark.filterwarnings("ignore::normeq.FitWarning")
LIBRARIES = pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])


def panel(n=300):
    """Ragged histories with some ties, in no order."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "firm": rng.choice(list("abcde"), n, p=[0.4, 0.3, 0.2, 0.09, 0.01]),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(200, size=n), "D"),
            "the year": rng.integers(2000, 2004, n),
            "size": rng.choice(["large", "mid", "small"], n),
            **{name: rng.normal(size=n) for name in ("x", "z", "y")},
        }
    )


@LIBRARIES
def test_a_bar_absorbs_what_dummies_would_fit(convert):
    data = panel()
    data.loc[3, "firm"] = None
    frame = convert(data)
    model = normeq.frame.fit(frame, "y ~ x + size | firm + C(`the year`)", cov="HC1")
    theirs = smf.ols("y ~ x + size + firm + C(Q('the year'))", data).fit(cov_type="HC1")
    assert model.terms == ["x", "size[T.mid]", "size[T.small]"]
    assert_close(np.asarray(model.table()["stderr"]), theirs.bse[model.terms].to_numpy(), 1e-11)
    assert_close(
        np.asarray(model.residuals(frame)), theirs.resid.reindex(data.index).to_numpy(), 1e-11
    )
    assert np.asarray(model.stats()["r2"]) == pytest.approx(theirs.rsquared)
    by_name = normeq.frame.fit(
        frame, y="y", x=["x", "size"], absorb=["firm", "the year"], cov="HC1"
    )
    assert_same_fit(by_name.fit, model.fit, 1e-13)
    assert model.fit.score(**model.arrays(frame)).r2 == pytest.approx(theirs.rsquared)


def test_effects_may_be_combinations_and_leave_the_dot():
    data = panel()[["firm", "size", "x", "z", "y"]]
    model = normeq.frame.fit(data, "y ~ . - 1 | firm:size", cov=[Cluster("firm"), Cluster("size")])
    cells, cov = (
        normeq.Effects(pd.factorize(data.firm + data["size"])[0]),
        [Cluster(pd.factorize(data[name])[0]) for name in ("firm", "size")],
    )
    expected = normeq.fit(data[["x", "z"]], data.y, absorb=cells, cov=cov)
    assert_same_fit(model.fit, expected, 1e-12)
    assert_close(model.fit.cov, expected.cov, 1e-10)
    assert "two-way clustered" in str(model.summary())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: normeq.frame.fit(d, "y ~ x | np.log(z)"), "only the names of columns"),
        (lambda d: normeq.frame.fit(d, "y ~ x | firm | size"), "after one bar"),
        (lambda d: normeq.frame.fit(d, "y ~ x | frim"), "nearest is 'firm'"),
        (lambda d: normeq.frame.fit(d, "y ~ x | firm", by="size"), "absorbed in groups"),
        (lambda d: normeq.frame.fit(d, "y ~ x | firm").predict(d.assign(firm="f")), "did not see"),
        (lambda d: normeq.frame.fit(panel(20_000), "y ~ C(x)"), r"y ~ x \| firm"),
        (lambda d: normeq.frame.fit(d, "y ~ x", window="30d"), "needs order_by"),
        (lambda d: normeq.frame.fit(d, "y ~ center(x)", halflife=9), "learns from the whole"),
        (lambda d: normeq.frame.fit(d, "y ~ x").predict(d, lag=1), "only for a model with"),
        (lambda d: normeq.frame.fit(d, "y ~ x").test("w = 0"), "no term 'w'"),
        (lambda d: normeq.frame.fit(d, "y ~ x + z").test("x * z = 0"), "not a linear equation"),
        (lambda d: normeq.frame.fit(d, "y ~ x + size").test("size = x"), "must stand alone"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(panel())


@LIBRARIES
@pytest.mark.parametrize("options", [{"window": "45d"}, {"halflife": "20d"}, {"halflife": 9}])
def test_each_row_has_the_window_of_its_group_and_date(convert, options):
    data = panel()
    data.loc[5, "day"], data.loc[6, "x"] = pd.NaT, np.nan
    fit = normeq.frame.fit(convert(data), "y ~ x + z", by="firm", order_by="day", **options).fit
    assert fit.status[5] == normeq.Status.TOO_FEW_ROWS
    for i in range(7, len(data), 9):
        rows = data[(data.firm == data.firm[i]) & (data.day <= data.day[i])].sort_values(
            "day", kind="stable"
        )
        age = (data.day[i] - rows.day).dt.days.to_numpy()
        if options == {"halflife": 9}:
            rows = rows.loc[:i]
            w = 0.5 ** (np.arange(len(rows))[::-1] / 9)
        else:
            w = age < 45 if "window" in options else 0.5 ** (age / 20)
        alone = normeq.fit(rows[["x", "z"]], rows.y, weights=w, missing="drop", min_obs=3)
        assert_close(fit.coef[i], alone.coef, 1e-10)
        assert fit.n_obs[i] == alone.n_obs


@LIBRARIES
@pytest.mark.parametrize("lag", [1, 2])
def test_a_lag_forecasts_from_earlier_dates_and_past_the_last(convert, lag):
    data = panel()
    model = normeq.frame.fit(
        convert(data), "y ~ x", by="firm", order_by="day", window=20, min_obs=5
    )
    later = data.assign(day=data.day + pd.Timedelta(hours=36 * 24 + 12))
    later.loc[0, "firm"] = "new"
    for rows in (data, later):
        found = np.asarray(model.predict(convert(rows), lag=lag))
        for i, row in rows[::7].iterrows():
            own = data[(data.firm == row.firm) & (data.day < row.day)].sort_values(
                "day", kind="stable"
            )
            dates = own.day.unique()
            window = own[own.day <= dates[-lag]].tail(20) if len(dates) >= lag else own[:0]
            expected = normeq.fit(window.x, window.y, min_obs=5).predict([row.x])[0]
            np.testing.assert_allclose(found[i], expected, 1e-10)


@LIBRARIES
@pytest.mark.parametrize("lag", [0, 1])
def test_dates_with_a_zone_are_not_compared_with_those_without(convert, lag):
    naive = panel()
    zoned = naive.assign(day=naive.day.dt.tz_localize("Asia/Tokyo"))
    for old, new in [(naive, zoned), (zoned, naive)]:
        model = normeq.frame.fit(convert(old), "y ~ x", order_by="day", window=20)
        with pytest.raises(TypeError, match="time zone"):
            model.predict(convert(new), lag=lag)


@LIBRARIES
@pytest.mark.parametrize(
    ("formula", "options", "lag"),
    [
        ("y ~ x", {"order_by": "day", "window": 20}, 1),
        ("y ~ x", {"order_by": "day", "window": 20}, 0),
        ("y ~ x", {"by": "day"}, 0),
        ("y ~ x | day", {}, 0),
        ("y ~ x + C(day)", {}, 0),
    ],
)
def test_text_is_not_guessed_to_be_the_fitted_dates(convert, formula, options, lag):
    """Read with the month first, 02/01 would be a later date that was fitted too."""
    days = pd.to_datetime(["2021-01-02", "2021-02-01", "2021-03-03"])
    data = panel(60).assign(day=days.repeat(20))
    model = normeq.frame.fit(convert(data), formula, **options)
    with pytest.raises(TypeError, match=r"day.* holds text"):
        model.predict(convert(data.assign(day=data.day.dt.strftime("%d/%m/%Y"))), lag=lag)


TIMES = {
    "numbers": np.arange(60),
    "durations": pd.to_timedelta(np.arange(60), unit="D"),
    "dates": pd.date_range("2021-01-01", periods=60),
    "periods": pd.period_range("2021-01-01", periods=60),
}


@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(TIMES, 2)))
def test_times_of_different_kinds_are_not_compared(old, new):
    model = normeq.frame.fit(panel(60).assign(t=TIMES[old]), "y ~ x", order_by="t", window=9)
    with pytest.raises(TypeError, match=f"held {old}.* holds {new}"):
        model.predict(panel(60).assign(t=TIMES[new]), lag=1)


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize(
    ("times", "as_objects"),
    [
        (TIMES["dates"], lambda t: t.date),
        (TIMES["dates"], lambda t: t.to_pydatetime()),
        (TIMES["dates"].tz_localize("Asia/Tokyo"), lambda t: t.tz_convert("CET").to_pydatetime()),
        (TIMES["durations"], lambda t: t.to_pytimedelta()),
    ],
)
def test_times_may_be_objects_in_the_fit_or_after_it(times, as_objects, lag):
    data = panel(60)
    frames = [data.assign(t=t) for t in (times, pd.Series(as_objects(times), dtype=object))]
    expected = normeq.fit_rolling(data.x, data.y, 9).predict(data.x, lag=lag)
    for old, new in (frames, frames[::-1]):
        model = normeq.frame.fit(old, "y ~ x", order_by="t", window=9)
        assert_close(model.predict(new, lag=lag).to_numpy(), expected, 1e-11)
        assert model.predict(new.assign(t=None), lag=lag).isna().all()


@pytest.mark.parametrize("keys", [{"by": "firm"}, {"order_by": "day"}])
def test_only_the_model_can_lag_windows_that_have_keys(keys):
    """The row before in the frame may be later in time, or in another group."""
    data = panel()
    with pytest.raises(TypeError, match=r"model\.predict"):
        normeq.frame.fit(data, "y ~ x", window=9, **keys).fit.predict(data[["x"]], lag=1)
    model = normeq.frame.fit(data, "y ~ x", window=9)
    assert_close(model.fit.predict(data[["x"]], lag=1), model.predict(data, lag=1).to_numpy(), 0)


@pytest.mark.parametrize(
    ("times", "coarse"),
    [
        (2000 + np.arange(60) / 12, np.float32),
        (
            np.datetime64("2020-01-01", "ns") + np.arange(60) * np.timedelta64(1_500_001, "us"),
            "M8[s]",
        ),
    ],
)
def test_a_lag_does_not_see_its_own_row_at_a_rounded_time(times, coarse):
    frames = [panel(60).assign(t=t) for t in (times, times.astype(coarse))]
    for old, new in (frames, frames[::-1]):
        model = normeq.frame.fit(old, "y ~ x", order_by="t", window=9)
        expected = normeq.fit_rolling(old.x, old.y, 9).predict(old.x, lag=1)
        assert_close(model.predict(new, lag=1).to_numpy(), expected, 1e-11)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_row_alone_in_its_level_gives_no_factor_its_base(weights):
    data = panel().assign(w=lambda d: np.exp(d.z))
    data.loc[0, ["firm", "size"]] = "alone", "huge"
    model = normeq.frame.fit(data, "y ~ x + size | firm", weights=weights)
    w = 1 if weights is None else data.w[1:]
    theirs = smf.wls("y ~ x + size + firm", data[1:], weights=w).fit()
    assert model.terms == ["x", "size[T.mid]", "size[T.small]"]
    assert_close(model.fit.coef, theirs.params[model.terms].to_numpy(), 1e-11)
    assert np.flatnonzero(model.residuals(data).isna()).tolist() == [0]


def test_without_an_order_a_lag_counts_the_rows_of_a_group():
    data = panel()
    model = normeq.frame.fit(data, "y ~ x", by="firm", window=10)
    own = data[data.firm == "b"]
    alone = normeq.fit_rolling(own.x, own.y, 10)
    assert_close(
        model.residuals(data, lag=2)[own.index].to_numpy(),
        alone.residuals(own.x, own.y, lag=2),
        1e-11,
    )
    assert_close(
        model.interval(data, lag=1).lower[own.index].to_numpy(),
        alone.interval(own.x, lag=1).lower,
        1e-10,
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("x = 0, z = 2 * x + 1", "x = 0, z = 2 * x + 1"),
        (["np.exp(z)", "Intercept = 1e-1"], "np.exp(z) = 0, Intercept = 0.1"),
        ("x = -1, z = -x + 2", "x + 1 = 0, z + x = 2"),
        ("-x / -2 * 3 - -z = +1e-1 * - -2", "1.5 * x + z = 0.2"),
        ("2 * -(x + z) = -3", "x + z = 1.5"),
        ("x == 0, z==x", "x = 0, z = x"),
        ("x = z = 1", "x = 1, z = 1"),
        ("x = 0 = z, Intercept", "x = 0, z = 0, Intercept = 0"),
        ("size = x = 0", "size[T.mid] = 0, size[T.small] = 0, x = 0"),
        ("np.exp( z ) = 2", "np.exp(z) = 2"),
        ("size", "size[T.mid] = 0, size[T.small] = 0"),
        ("x:size, `z`", "x:size[T.mid] = 0, x:size[T.small] = 0, z = 0"),
        ("size[T.mid] - size[T.small]", "size[T.mid] = size[T.small]"),
    ],
)
def test_hypotheses_go_by_name(ours, theirs):
    data, formula = panel(), "y ~ x * size + z + np.exp(z)"
    found = normeq.frame.fit(data, formula, by="the year").test(ours)
    assert list(found) == ["the year", "statistic", "pvalue", "df_num", "df_den"]
    expected = smf.ols(formula, data[data["the year"] == 2003]).fit().f_test(theirs)
    wanted = [2003, expected.fvalue, expected.pvalue, expected.df_num, expected.df_denom]
    np.testing.assert_allclose(found.iloc[-1].to_numpy(float), wanted, 1e-10)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("size:x", "no term 'size:x'"),
        ("z:x = 0", "no term 'z:x'"),
        ("x, same", "'same' names a factor that has one level"),
    ],
)
def test_a_hypothesis_that_names_no_columns_says_why(hypothesis, message):
    model = normeq.frame.fit(panel().assign(same="u"), "y ~ x * size + z + same")
    with pytest.raises(ValueError, match=message):
        model.test(hypothesis)


def test_a_few_responses_each_have_a_table():
    data = panel()
    text = str(normeq.frame.fit(data, "y + z ~ x").summary())
    for name in "yz":
        assert f"Response: {name}\n\n{normeq.frame.fit(data, f'{name} ~ x').summary()}" in text


def test_a_rolling_model_needs_little_more_than_its_result():
    data = panel(400_000).assign(a=lambda d: d.x**2, b=lambda d: d.z**2, day=np.arange(400_000))
    with traced_memory() as memory:
        model = normeq.frame.fit(data, "y ~ x + z + a + b", by="firm", order_by="day", window=250)
    assert model.fit.shape == (400_000,)
    assert memory.kept < 39 * 8 * 400_000
    assert memory.peak < memory.kept + 20 * 8 * 400_000 + 64e6
