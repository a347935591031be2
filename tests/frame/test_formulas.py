"""What a formula makes of a frame with gaps: which rows are used, and the design."""

import warnings

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import normeq
from normeq import NeweyWest

from ..helpers import assert_close

n = 120
rng = np.random.default_rng(0)
WHOLE = pd.DataFrame(
    {
        **{name: rng.normal(size=n) for name in ("x", "z", "y", "u")},
        "p": rng.uniform(1, 5, n),
        "g": rng.choice(["a", "b", "c"], n),
        "count": rng.integers(1, 4, n),
        "firm": np.tile(["f", "h", "j"], n // 3),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n) // 3 * 7, "D"),
    }
)
WHOLE["leaf.width"] = WHOLE["return"] = WHOLE["it's"] = WHOLE.p
GAPS = WHOLE.copy()
for name in ("x", "y", "g", "p", "u"):
    GAPS[name] = GAPS[name].mask(rng.random(n) < 0.07)
SHUFFLED = GAPS.sample(frac=1, random_state=0)

pytestmark = pytest.mark.filterwarnings("ignore::normeq.FitWarning")


@pytest.fixture(
    params=[pd.DataFrame.copy, pd.DataFrame.convert_dtypes, pl.from_pandas, pa.Table.from_pandas],
    ids=["pandas", "nullable", "polars", "pyarrow"],
)
def kept(request):
    return lambda frame: request.param(frame.reset_index(drop=True))


def assert_design(model, data, y, X):
    """The model has these rows, by their index, and these columns after the intercept."""
    arrays = model.arrays(data)
    used = np.flatnonzero(np.isfinite(arrays["X"].sum(axis=1) + arrays["y"]))
    assert used.tolist() == X.index.tolist()
    assert model.fit.n_obs == len(used) == n - model.n_dropped
    assert_close(
        arrays["X"][used], X.drop(columns="Intercept", errors="ignore").astype(float), 1e-13
    )
    assert_close(arrays["y"][used], np.ravel(y), 1e-13)
    beta = np.linalg.lstsq(X.to_numpy(float), np.ravel(y))[0]
    assert_close(np.asarray(model.predict(data), float)[used], X.to_numpy(float) @ beta, 1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        *("y ~ x + z", "y ~ x * g", "y ~ g:x - 1", "y ~ (x + z + p) ** 2", "y ~ g / x"),
        *("y ~ lag(x)", "y ~ lag(y) + lag(x, 2)", "y ~ lag(x, -1)", "y ~ I(x - lag(x))"),
        *("y ~ lag(g)", "y ~ lag(np.log(p)):g", "lag(y, -1) ~ x", "y ~ lag(lag(x))"),
        *("y ~ x.shift()", "y ~ x.diff(2)", "y ~ {x.groupby(firm).shift()}", "y ~ x.fillna(0)"),
        *("y ~ I(x.rolling(3).mean())", "y ~ I(x - x.groupby(firm).transform('mean'))"),
        *("y ~ np.log(x)", "np.sqrt(y) ~ z", "y ~ abs(x)", "y ~ round(x)", "y ~ I(x ** 2) + x"),
        *("y ~ center(z)", "y ~ scale(z) * g", "y ~ standardize(z)", "y ~ poly(x, 3)"),
        *("y ~ poly(p, 2, raw=True)", "y ~ bs(p, df=4)", "y ~ cr(z, df=3) - 1", "y ~ Q('p')"),
        *("y ~ C(count)", "y ~ C(g, contr.sum)", "y ~ C(g, contr.treatment('b')):x + x"),
        *("y ~ C(g, levels=['c', 'a', 'b'])", "y ~ C(count // 2)", "y ~ C(day.dt.month)"),
        *("y ~ I(z > 0)", "y ~ I(firm == 'h') * x", "y ~ np.where(np.isnan(x), 0, x)"),
        *("y ~ I(day > '2020-03-01')", "y ~ `leaf.width`", "y ~ x.apply(lambda v: v * v)"),
    ],
)
def test_rows_and_design_are_those_of_formulaic(kept, formula):
    with warnings.catch_warnings(action="ignore"):
        y, X = formulaic.model_matrix(formula, GAPS)
    model = normeq.frame.fit(kept(GAPS), formula)
    assert model.terms == list(X.columns)
    assert_design(model, kept(GAPS), y, X)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("center(x)", GAPS.x - GAPS.x.mean()),
        ("scale(np.log(x))", (lambda a: (a - a.mean()) / a.std())(np.log(GAPS.x[GAPS.x > 0]))),
        ("I(x > 0)", (GAPS.x > 0)[GAPS.x.notna()]),
        ("C(x > 0)", (GAPS.x > 0)[GAPS.x.notna()]),
        ("I(lag(x) > 0)", (GAPS.x.shift() > 0)[GAPS.x.shift().notna()]),
        ("lag(x > 0)", (GAPS.x.shift() > 0)[GAPS.x.shift().notna()]),
        ("I(np.log(x) > 0)", (GAPS.x > 1)[GAPS.x > 0]),
        ("(g == 'a').astype(int)", (GAPS.g == "a")[GAPS.g.notna()]),
        ("np.where(x > 0, 2, z)", GAPS.z.mask(GAPS.x > 0, 2)[GAPS.x.notna()]),
        ("C(np.sqrt(count - 2))", (GAPS["count"] == 3)[GAPS["count"] > 1]),
        ("C(g, levels=['b', 'c'])", (GAPS.g == "c")[GAPS.g.isin(["b", "c"])]),
        ("np.log(`leaf.width`)", np.log(WHOLE.p)),
        ("np.log(leaf.width)", np.log(WHOLE.p)),
        ("I(`return` * `it's`)", WHOLE.p**2),
        ("(x.rolling(2).mean()):(count.clip(1, 1).abs())", GAPS.x.rolling(2).mean()),
        ("exp10(z)", 10**GAPS.z),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_missing_value_costs_its_row_and_becomes_no_number_or_level(kept, term, column):
    table = pd.DataFrame({"y": GAPS.y, "Intercept": 1.0, "term": column.astype(float)}).dropna()
    model = normeq.frame.fit(kept(GAPS), f"y ~ {term}")
    assert_design(model, kept(GAPS), table.y, table[["Intercept", "term"]])


TYPED = WHOLE[["y", "z", "g", "count"]].assign(
    x=GAPS.x,
    ym=202000 + WHOLE["count"],
    small=np.int8(40 * WHOLE["count"]),
    bits=np.uint8(WHOLE["count"]),
    f32=np.float32(WHOLE["count"] / 10),
    b=WHOLE.u > 0,
    kn=WHOLE["count"].astype("Int64").mask(GAPS.p.isna()),
    bn=(WHOLE.u > 0).astype("boolean").mask(GAPS.u.isna()),
)
KN, BN = TYPED["count"].mask(GAPS.p.isna()), (WHOLE.u > 0).astype(float).mask(GAPS.u.isna())


@pytest.mark.parametrize(
    "term",
    [
        *("C(ym.astype(str).str[-2:])", "I(count.astype(str) == '2')", "I(bits & 1)"),
        *("C((ym % 100).astype(str))", "I((count + 1) & 2)", "np.gcd(count, 2)"),
        *("I(f32 > 0.2)", "I(f32 == 0.1)", "I(f32 * 10 > 2)", "I(abs(f32) <= 0.2)"),
        *("f32.between(0.1, 0.2)", "f32.replace(0.1, 5)", "C(f32.astype(str))"),
        *("I(x.isna() | (x > 0))", "I(x.notna() & (x > 0))", "x.where(x.notna(), 0)"),
        *("np.logical_or(np.isnan(x), x > 0)", "x.mask(x > 0, 2)"),
    ],
)
def test_expressions_see_columns_in_their_own_types(kept, term):
    y, X = formulaic.model_matrix(f"y ~ {term}", TYPED)
    model = normeq.frame.fit(kept(TYPED), f"y ~ {term}")
    assert model.terms == list(X.columns)
    assert_design(model, kept(TYPED), y, X)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(small * small)", 1600.0 * WHOLE["count"] ** 2),
        ("I(small * small > 2000)", WHOLE["count"] > 1),
        ("I(bits - 2)", WHOLE["count"] - 2),
        ("np.log(small ** 12)", 12 * np.log(40.0 * WHOLE["count"])),
        ("np.log(np.power(small, 12))", 12 * np.log(40.0 * WHOLE["count"])),
        ("np.log(small.pow(12))", 12 * np.log(40.0 * WHOLE["count"])),
        ("I(count ** (-1))", 1 / WHOLE["count"]),
        ("I(f32 ** 3)", TYPED.f32.astype(float) ** 3),
        ("I(kn & 1)", KN % 2),
        ("I(kn.astype(str) == '2')", (KN == 2)[KN.notna()]),
        ("I(lag(count).astype(str) == '2')", (WHOLE["count"].shift() == 2)[1:]),
        ("kn.astype(int)", KN),
        ("kn.fillna(kn.mean())", KN.fillna(KN.mean())),
        ("kn.apply(lambda v: 1 if v > 1 else 0)", (KN > 1)[KN.notna()]),
        ("np.where(np.isnan(kn), 0, kn)", KN.fillna(0)),
        ("np.where(kn > 1, kn, 0)", KN.mask(KN == 1, 0)),
        ("I(kn - np.mean(kn))", KN - KN.mean()),
        ("I(z * np.mean(kn.astype(float)))", (WHOLE.z * KN.mean())[KN.notna()]),
        ("center(kn)", KN - KN.mean()),
        ("center(bn)", BN - BN.mean()),
        ("bn.rolling(3).mean()", BN.rolling(3).mean()),
        ("bn.fillna(False)", BN.fillna(0)),
        ("bn.fillna(0.5)", BN.fillna(0.5)),
        ("bn.fillna(False):z", BN.fillna(0) * WHOLE.z),
        ("I(~bn.fillna(False))", 1 - BN.fillna(0)),
        ("I(bn.fillna(False) & (z > 0))", BN.fillna(0) * (WHOLE.z > 0)),
        ("I(bn & (z > 0))", BN.where(WHOLE.z > 0, 0)),
        ("I(bn | (z > 0))", BN.mask(WHOLE.z > 0, 1)),
        ("(x > 0).fillna(False)", GAPS.x > 0),
        ("I(lag(b) - b)", (WHOLE.u > 0).astype(float).diff(-1).shift()),
        ("I(lag(b) + b.shift(2) > 1)", ((WHOLE.u > 0).rolling(2).sum().shift() > 1)[2:]),
        ("I(~lag(b))", (WHOLE.u.shift() <= 0)[1:]),
        ("I(~b.shift().fillna(False))", ~(WHOLE.u.shift() > 0)),
        ("x.where(x > 0, 0)", GAPS.x.clip(lower=0)),
        ("z.mask(cond=x > 0, other=2)", WHOLE.z.mask(GAPS.x > 0, 2)[GAPS.x.notna()]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_integers_and_truth_values_give_the_column_made_by_hand(kept, term, column):
    table = pd.DataFrame({"y": TYPED.y, "Intercept": 1.0, "term": column.astype(float)}).dropna()
    model = normeq.frame.fit(kept(TYPED), f"y ~ {term}")
    assert model.terms == ["Intercept", term]
    assert_design(model, kept(TYPED), table.y, table[["Intercept", "term"]])


@pytest.mark.parametrize("rows", [TYPED.index, TYPED.index[BN.isna()]], ids=["some", "all"])
def test_a_truth_value_that_had_no_nulls_in_the_fit_may_have_them_later(kept, rows):
    model = normeq.frame.fit(kept(TYPED.dropna()), "y ~ I(~bn.fillna(False))")
    by_hand = TYPED.assign(off=1 - BN.fillna(0))
    expected = smf.ols("y ~ off", by_hand.dropna()).fit().predict(by_hand.loc[rows])
    assert_close(np.asarray(model.predict(kept(TYPED.loc[rows])), float), expected, 1e-11)


TOKYO = pd.to_datetime(WHOLE["count"], unit="D").dt.tz_localize("Asia/Tokyo")


@pytest.mark.parametrize(
    ("column", "term", "level"),
    [
        (TYPED.f32, "C(v)", "0.3"),
        (TYPED.f32, "C(lag(v))", "0.3"),
        (TYPED.f32, "C(v, levels=[0.3, 0.2, 0.1])", "0.1"),
        (TYPED.kn, "C(v.astype(int))", "3"),
        (TYPED.kn, "C(v + 1)", "4"),
        (TYPED.bn, "C(lag(v))", "True"),
        (TOKYO, "C(v)", "1970-01-04 00:00:00+09:00"),
        (TOKYO.mask(GAPS.x.isna()), "C(v)", "1970-01-04 00:00:00+09:00"),
        (TOKYO.dt.date.mask(GAPS.x.isna()), "C(v)", "1970-01-04"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_level_is_named_as_its_value_prints(kept, column, term, level):
    data = kept(WHOLE[["y"]].assign(v=column))
    model = normeq.frame.fit(data, f"y ~ {term}")
    assert model.terms[-1] == f"{term}[T.{level}]"
    assert np.isfinite(np.asarray(model.predict(data), float)).sum() == model.fit.n_obs


def test_a_type_or_a_function_is_not_taken_for_an_absent_column():
    for term in ("C(g.astype(int))", "g.apply(abs)", "np.asarray(g, dtype=float)"):
        with pytest.raises((TypeError, ValueError), match="cannot be evaluated") as caught:
            normeq.frame.fit(WHOLE, f"y ~ {term}")
        assert "no column" not in str(caught.value)


def test_the_default_base_is_a_level_that_every_response_has(kept):
    data = WHOLE.assign(y=WHOLE.y.mask(WHOLE.g == "a"))
    model = normeq.frame.fit(kept(data), "y + u ~ g")
    assert model.terms == ["Intercept", "g[T.a]", "g[T.c]"]
    y = smf.ols("y ~ g", data.dropna()).fit().params
    u = smf.ols("u ~ C(g, Treatment('b'))", data).fit().params
    expected = [y["Intercept"], np.nan, y["g[T.c]"], *u]
    assert_close(np.asarray(model.table()["estimate"], float), expected, 1e-11)


def test_responses_that_share_no_level_show_no_false_contrast():
    data = WHOLE.assign(y=WHOLE.y.mask(WHOLE.g == "a"), u=WHOLE.u.where(WHOLE.g == "a"))
    assert np.isnan(normeq.frame.fit(data, "y + u ~ g").fit.coef).all()


@pytest.mark.parametrize("change", [{"p": 0.0}, {"y": np.nan}], ids=["weight", "response"])
def test_a_level_of_rows_that_were_left_out_gives_nan(kept, change):
    data = pd.concat([WHOLE[:4].assign(g="zz", **change), WHOLE[4:]])
    model = normeq.frame.fit(kept(data), "y ~ g + x", weights="p")
    theirs = smf.wls("y ~ g + x", data[4:], weights=data.p[4:]).fit()
    for ours, expected in ((model.predict, theirs.fittedvalues), (model.residuals, theirs.resid)):
        assert_close(np.asarray(ours(kept(data)), float), expected.reindex(data.index), 1e-11)
    lower = np.asarray(model.interval(kept(data))["lower"], float)
    assert np.flatnonzero(np.isnan(lower)).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="level 'zz'"):
        model.arrays(kept(WHOLE.assign(g="zz")))


@pytest.mark.parametrize("options", [{}, {"by": "firm"}, {"window": 30}])
@pytest.mark.parametrize("formula", ["y ~ x", "y + u ~ lag(x) + C(g.str.upper())"])
def test_no_rows_give_no_results(kept, formula, options):
    model, empty = normeq.frame.fit(kept(WHOLE), formula, **options), kept(WHOLE)[:0]
    for method in (model.predict, model.residuals, model.interval):
        assert len(method(empty)) == 0
    assert len(model.arrays(empty)["X"]) == 0


def test_a_rolling_model_does_not_trust_an_index_that_was_reset():
    for fitted, rows in ((WHOLE, WHOLE.tail(10)), (SHUFFLED, SHUFFLED)):
        model = normeq.frame.fit(fitted, "y ~ z", window=9)
        assert len(model.predict(rows)) == len(rows)
        with pytest.raises(ValueError, match="nor the index"):
            model.predict(rows.reset_index(drop=True))


def test_hashed_columns_are_those_of_formulaic_without_the_null_rows(kept):
    y, X = formulaic.model_matrix(
        "y ~ hashed(g, 5) + hashed(count, 3) - 1", GAPS.dropna(subset=["y", "g"])
    )
    model = normeq.frame.fit(kept(GAPS), "y ~ hashed(g, 5) + hashed(count, 3) - 1")
    assert_design(model, kept(GAPS), y, X)


@pytest.mark.parametrize("term", ["lag(x)", "x.groupby(firm).shift()"])
@pytest.mark.parametrize("window", [None, 20])
def test_a_lag_follows_by_and_order_by_in_predict_too(kept, term, window):
    options = {"by": "firm", "order_by": "day", "window": window, "min_obs": window and 5}
    by_hand = GAPS.assign(before=GAPS.groupby("firm").x.shift())
    expected = normeq.frame.fit(by_hand, "y ~ before", **options).predict(by_hand)
    model = normeq.frame.fit(kept(SHUFFLED), f"y ~ {term}", **options)
    assert_close(np.asarray(model.predict(kept(GAPS[::-1])), float), expected[::-1], 1e-11)


@pytest.mark.parametrize(
    "term",
    [
        "poly(z, 2, raw=True)",
        "scale(z, center=1, scale=2)",
        "lag(z)",
        "C(count)",
        "hashed(firm, 9)",
    ],
)
def test_a_window_sees_no_later_row(term):
    edited = WHOLE.assign(z=WHOLE.z.mask(WHOLE.index > 60, 1e3))
    before, after = (
        normeq.frame.fit(d, f"y ~ {term}", window=30).predict(d) for d in (WHOLE, edited)
    )
    assert np.isfinite(before[60])
    assert_close(before[:61], after[:61], 1e-12)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        *(
            (f"y ~ np.exp({name}(z{rest}))", {"window": 9}, f"{name} learns from the whole frame")
            for name, rest in [("scale", ""), ("center", ""), ("standardize", ""), ("poly", ", 2")]
        ),
        ("y ~ bs(z, df=4)", {"window": "expanding"}, "bs learns"),
        ("center(y) ~ z", {"window": 9}, "center learns"),
        ("y ~ lag(x, -1)", {"window": 9}, "see later rows"),
        ("y ~ x.shift()", {"by": "firm"}, "Use lag"),
        ("y ~ np.log(p).diff()", {"order_by": "day"}, "Use lag"),
        ("y ~ lag(x)", {"order_by": "day"}, "same 'day'.*name it in by"),
        ("y ~ lgo(x)", {}, "calls lgo, which is not a known function. The nearest is 'log'"),
        ("y ~ np.lgo(x)", {}, "calls np.lgo, which is not a known function"),
        ("y ~ pd.cut(x, 3)", {}, "only np is in scope"),
        ("y ~ np.log(type)", {}, "no column 'type'"),
        ("y ~ np.log(day)", {}, r"np.log\(day\) cannot be evaluated"),
        ("y ~ center(1 / (count - 1))", {}, "infinite in some rows"),
        ("y ~ x.dropna()", {}, "one value for each"),
        ("y ~ x +", {}, "cannot be read"),
        ("y ~ lag(x, 500)", {}, r"lag\(x, 500\) has no values"),
        ("y ~ C(z):C(x):firm", {}, r"C\(z\) has 1.. levels and C\(x\) has"),
    ],
)
def test_errors_name_the_cause(formula, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        normeq.frame.fit(GAPS, formula, **options)


def test_infinity_fails_the_fit_even_beside_a_dummy_that_is_0():
    model = normeq.frame.fit(WHOLE, "y ~ firm:I(1 / (count - 1))")
    assert model.fit.status == normeq.Status.NONFINITE


@pytest.mark.parametrize("options", [{}, {"by": "firm"}, {"by": "g", "window": 12, "min_obs": 4}])
def test_each_response_keeps_its_own_rows(kept, options):
    both = normeq.frame.fit(kept(GAPS), "y + u ~ z", **options)
    for j, name in enumerate(["y", "u"]):
        alone = normeq.frame.fit(kept(GAPS), f"{name} ~ z", **options).fit
        assert_close(both.fit.n_obs[..., j], alone.n_obs, 0)
        assert_close(both.fit.coef[..., j, :], alone.coef, 1e-11)


def test_residuals_and_intervals_are_those_of_statsmodels(kept):
    formula, data = "np.exp(y) ~ x * g", kept(GAPS)
    model, theirs = normeq.frame.fit(data, formula), smf.ols(formula, GAPS).fit()
    assert_close(np.asarray(model.residuals(data), float), theirs.resid.reindex(GAPS.index), 1e-11)
    rows = GAPS.dropna(subset=["x", "g"])
    table = theirs.get_prediction(rows).summary_frame(alpha=0.1).set_axis(rows.index)
    for kind, column in (("confidence", "mean_ci_upper"), ("prediction", "obs_ci_upper")):
        found = model.interval(data, kind, 0.9)
        assert type(found) is type(data)
        assert_close(np.asarray(found["upper"], float), table[column].reindex(GAPS.index), 1e-10)


@pytest.mark.parametrize("options", [{"by": "firm"}, {"window": 30, "min_obs": 9}])
def test_residuals_and_intervals_keep_the_index_for_groups_windows_and_targets(options):
    model = normeq.frame.fit(GAPS, y=["y", "u"], x="z", **options)
    predicted = model.predict(GAPS).loc[SHUFFLED.index]
    residuals, ends = model.residuals(SHUFFLED), model.interval(SHUFFLED)
    assert residuals.index.equals(SHUFFLED.index)
    assert ends.index.equals(SHUFFLED.index)
    assert_close(residuals, SHUFFLED[["y", "u"]] - predicted, 1e-12)
    assert_close((ends.u_lower + ends.u_upper) / 2, predicted.u, 1e-12)


def test_a_rolling_model_refuses_rows_that_its_index_does_not_know():
    model = normeq.frame.fit(WHOLE, "y ~ x", window=9)
    with pytest.raises(ValueError, match="nor the index"):
        model.predict(WHOLE.set_axis(WHOLE.index + 1))


@pytest.mark.parametrize("term", ["g", "C(g, contr.sum)", "C(g, contr.treatment('a'))"])
def test_a_group_without_the_base_level_shows_only_what_it_can_estimate(kept, term):
    data = WHOLE[(WHOLE.firm != "h") | (WHOLE.g != "a")]
    model = normeq.frame.fit(kept(data), f"y ~ {term} + x", by="firm")
    slope = smf.ols("y ~ g + x", data[data.firm == "h"]).fit().params["x"]
    estimates = np.asarray(model.table()["estimate"]).reshape(3, 4)
    assert_close(estimates[1], [np.nan, np.nan, np.nan, slope], 1e-11)
    assert_close(model.fit.coef[1], estimates[1, 1:], 0)
    assert np.isfinite(estimates[[0, 2]]).all()
    assert np.isfinite(np.asarray(model.predict(kept(data)), float)).all()


def test_windows_responses_and_given_levels_without_the_base_show_no_contrast():
    data = WHOLE.assign(g=WHOLE.g.mask((WHOLE.index > 79) & (WHOLE.g == "a"), "b"))
    coef = normeq.frame.fit(data, "y ~ g", window=40).fit.coef
    assert np.isfinite(coef[79]).all()
    assert np.isnan(coef[-1]).all()
    lacking = data.assign(u=data.u.mask(data.g == "a"))
    coef = normeq.frame.fit(lacking, "y + u ~ C(g, contr.treatment('a'))").fit.coef
    assert np.isnan(coef).tolist() == [[False, False], [True, True]]
    assert np.isnan(normeq.frame.fit(data, "y ~ C(g, levels=['q', 'a', 'b'])").fit.coef).all()


def test_a_group_without_another_level_keeps_its_contrasts():
    data = WHOLE[(WHOLE.firm != "h") | (WHOLE.g != "b")]
    theirs = smf.ols("y ~ g", data[data.firm == "h"]).fit().params
    coef = normeq.frame.fit(data, "y ~ g", by="firm").fit.coef[1]
    assert_close(coef, [np.nan, theirs["g[T.c]"]], 1e-11)


@pytest.mark.parametrize("library", ["arrow", "arrow chunks", "pandas on arrow", "polars"])
def test_ordered_categories_keep_their_order(library):
    data = GAPS[["y", "g"]].astype({"g": pd.CategoricalDtype(["c", "a", "b"], ordered=True)})
    table = pa.Table.from_pandas(data)
    frame = {
        "arrow": lambda: table,
        "arrow chunks": lambda: pa.concat_tables([table[:50], table[50:]]),
        "pandas on arrow": lambda: table.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": lambda: pl.from_pandas(GAPS).cast({"g": pl.Enum(["c", "a", "b"])}),
    }[library]()
    for term in ("g", "C(g)"):
        model = normeq.frame.fit(frame, f"y ~ {term}")
        assert model.terms[1:] == [f"{term}[T.a]", f"{term}[T.b]"]
        assert_close(model.fit.coef, smf.ols("y ~ g", data).fit().params.iloc[1:], 1e-11)
    later = smf.ols("y ~ I(g != 'c')", data.dropna()).fit().params.iloc[1:]
    assert_close(normeq.frame.fit(frame, "y ~ I(g > 'c')").fit.coef, later, 1e-11)


@pytest.mark.parametrize("formula", ["y ~ x + z + total", "y ~ scale(x) + scale(z) + scale(total)"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_narrow_floats_keep_their_rounding(formula, dtype):
    data = GAPS[["x", "z", "y"]].astype(dtype).assign(total=lambda d: d.x + d.z)
    for frame in (data, pa.Table.from_pandas(data), pl.from_pandas(data))[
        : 2 + (dtype == np.float32)
    ]:
        model = normeq.frame.fit(frame, formula)
        assert model.fit.aliased.tolist() == [False, False, True]
        assert np.isnan(np.asarray(model.predict(frame), float)).sum() == GAPS.x.isna().sum()


def test_powers_of_whole_float32_numbers_are_not_taken_for_rounding():
    data = WHOLE.assign(year=np.float32(2000 + WHOLE.index % 20))
    assert normeq.frame.fit(data, "y ~ poly(year, 3, raw=True)").fit.rank == 4


@pytest.mark.parametrize("twin", ["New\xa0York", "New  York", "New York\u200b", "New\tYork"])
@pytest.mark.parametrize("model", [{"x": "s"}, {"x": "x", "by": "s"}, {"formula": "y ~ C(s)"}])
def test_labels_that_differ_only_in_a_kind_of_space_are_refused(kept, twin, model):
    data = WHOLE.assign(s=["New York", "Ohio", twin] * (n // 3))
    with pytest.raises(ValueError, match="Column 's' has both"):
        normeq.frame.fit(kept(data), **model, **({} if "formula" in model else {"y": "y"}))


@pytest.mark.parametrize(
    "form", [lambda d: d, lambda d: d.dt.date, lambda d: d.dt.tz_localize("Asia/Tokyo")]
)
def test_each_date_is_one_period(kept, form):
    model = normeq.frame.fit(
        kept(SHUFFLED.assign(day=form(SHUFFLED.day))), "y ~ x", cov=NeweyWest(3, "day")
    )
    rows = GAPS.dropna(subset=["x", "y"])
    options = {"maxlags": 3, "time": rows.index.to_numpy() // 3, "use_correction": False}
    theirs = smf.ols("y ~ x", rows).fit(cov_type="hac-groupsum", cov_kwds=options)
    assert_close(model.fit.infer().stderr, theirs.bse, 1e-10)


def test_lags_are_checked_against_the_whole_frame_and_not_each_series():
    data = WHOLE.assign(t=WHOLE.index, firm=np.where(WHOLE.index % 20, "often", "seldom"))
    model = normeq.frame.fit(data, "y ~ x", by="firm", window=5, cov=NeweyWest(2, "t"))
    assert np.isfinite(model.fit.infer().stderr[100]).all()
    with pytest.raises(ValueError, match="lags is 2"):
        normeq.frame.fit(data.assign(t=5 * data.t), "y ~ x", cov=NeweyWest(2, "t"))


def test_levels_of_the_index_serve_as_columns():
    options = {"by": "firm", "order_by": "day", "cov": NeweyWest(1, "day")}
    indexed = SHUFFLED.set_index(["firm", "day", "z"])
    found, expected = (
        normeq.frame.fit(d, "y ~ lag(x) + z", **options) for d in (indexed, SHUFFLED)
    )
    pd.testing.assert_frame_equal(found.table(), expected.table())
    assert found.predict(indexed).index.equals(indexed.index)
    assert normeq.frame.fit(indexed[["y", "x"]], "y ~ .").terms == ["Intercept", "x"]


def test_the_fit_refuses_a_frame_with_other_columns():
    fit = normeq.frame.fit(WHOLE, "y + u ~ x + z").fit
    assert fit.predict(WHOLE[["x", "z"]]).shape == (n, 2)
    with pytest.raises(ValueError, match="Select those"):
        fit.predict(WHOLE[["z", "x"]])
    with pytest.raises(ValueError, match="Select those"):
        fit.residuals(WHOLE[["x", "z"]], WHOLE[["u", "y"]])


def test_an_empty_column_is_named(kept):
    with pytest.raises(ValueError, match="Column 'notes' has no values"):
        normeq.frame.fit(kept(WHOLE.assign(notes=None)), "y ~ x + notes")


def test_a_lazy_frame_gets_advice_that_fits_its_library():
    with pytest.raises(TypeError, match=r"Call \.collect\(\) first.*fit_chunks"):
        normeq.frame.fit(pl.from_pandas(WHOLE).lazy(), "y ~ x")
