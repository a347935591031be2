"""Fits from frames, against statsmodels' formulas and against fits from arrays."""

import datetime
import pickle
import subprocess
import sys

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import normeq
from normeq import Cluster, NeweyWest

from ..helpers import assert_close, problem, some_weights

n = 90
rng = np.random.default_rng(0)
X, y = problem(n=n)
TABLE = pd.DataFrame(
    {
        **{"a": X[:, 0], "b": np.exp(X[:, 1]), "y": y, "w": some_weights(n)},
        "state": rng.choice(["NY", "CA", "FL"], n, p=[0.6, 0.25, 0.15]),
        "year": rng.choice([2020, 2021], n),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(n), "D"),
        "t": rng.permutation(2 * n)[:n],
    }
)
GAPS = TABLE.assign(a=TABLE.a.mask(TABLE.index == 3), state=TABLE.state.mask(TABLE.index == 8))


@pytest.fixture(
    params=[pd.DataFrame.copy, pd.DataFrame.convert_dtypes, pl.from_pandas, pa.Table.from_pandas],
    ids=["pandas", "nullable", "polars", "pyarrow"],
)
def kept(request):
    return request.param


def as_pandas(frame):
    return nw.from_native(frame).to_pandas()


def test_min_obs_fails_the_small_groups():
    sizes = TABLE.groupby("state").size()
    with pytest.warns(normeq.FitWarning, match="TOO_FEW_ROWS"):
        model = normeq.frame.fit(TABLE, "y ~ a", by="state", min_obs=int(sizes.min()) + 1)
    assert (model.fit.status == normeq.Status.TOO_FEW_ROWS).sum() == 1


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a + state",
        "y ~ a * state + np.log(b)",
        "np.exp(y / 9) ~ I(a ** 2) + a:b + C(year)",
        "y ~ a + b - 1",
        "y ~ 1",
    ],
)
def test_formulas_are_those_of_statsmodels(kept, formula):
    data = kept(GAPS)
    model, theirs = (
        normeq.frame.fit(data, formula, weights="w"),
        smf.wls(formula, GAPS, weights=GAPS.w).fit(),
    )
    assert type(model.table()) is type(model.stats()) is type(data)
    table, stats = as_pandas(model.table()).set_index("term"), as_pandas(model.stats()).iloc[0]
    assert_close(table.estimate[theirs.params.index], theirs.params, 1e-10)
    assert_close(table.pvalue[theirs.params.index], theirs.pvalues, 1e-9)
    assert (stats.status, stats.n_obs, stats.n_absent) == ("OK", theirs.nobs, n - theirs.nobs)
    assert model.n_dropped == n - theirs.nobs
    assert_close(
        np.asarray(model.predict(data), float), theirs.fittedvalues.reindex(GAPS.index), 1e-10
    )


def test_predict_goes_by_name_keeps_the_index_and_reuses_the_encoding():
    model = normeq.frame.fit(TABLE, "y ~ center(a) + state")
    new = TABLE.query("state == 'NY'")[["state", "a"]].iloc[::-3].rename(lambda i: i // 20)
    predicted = pickle.loads(pickle.dumps(model)).predict(new)
    assert predicted.index.equals(new.index)
    assert_close(predicted, smf.ols("y ~ a + state", TABLE).fit().predict(new), 1e-11)
    assert model.predict(new[:0]).shape == (0,)


def test_plain_names_may_be_anything_and_are_never_evaluated(kept):
    names = {"a": "`a` + {1/0}", "b": "Intercept ~ _0", "state": "C(x)\n", "y": "1"}
    data = kept(TABLE.assign(state=TABLE.state + "{1/0}").rename(columns=names))
    model = normeq.frame.fit(data, y="1", x=list(names.values())[:3])
    assert model.terms == [
        "Intercept",
        names["a"],
        names["b"],
        "C(x)\n[T.FL{1/0}]",
        "C(x)\n[T.NY{1/0}]",
    ]
    assert_close(
        model.fit.coef, smf.ols("y ~ a + b + state", TABLE).fit().params.iloc[[3, 4, 1, 2]], 1e-11
    )


def test_odd_names_in_formulas_and_types_that_hide_numbers():
    data = pd.DataFrame(
        {"y": y, "R&D spend": X[:, 0].astype(object), "scale": np.int8(100 + 9 * X[:, 1]), 0: y}
    )
    model = normeq.frame.fit(data, "y ~ `R&D spend` + I(scale ** 2)")
    assert_close(
        model.fit.coef, normeq.fit(np.c_[X[:, 0], data.scale.astype(float) ** 2], y).coef, 1e-11
    )
    assert normeq.frame.fit(data, y=0, x="scale").terms == ["Intercept", "scale"]
    assert normeq.frame.fit(
        TABLE[["y", "a", "w", "year"]], "y ~ .", weights="w", by="year"
    ).terms == ["Intercept", "a"]


def test_unused_categories_and_levels_of_dropped_rows_make_no_terms():
    data = TABLE.assign(
        state=pd.Categorical(TABLE.state, ["TX", "NY", "FL", "CA"]),
        y=TABLE.y.mask(TABLE.state == "FL"),
    )
    assert normeq.frame.fit(data, "y ~ state").terms == ["Intercept", "state[T.CA]"]


def test_groups_with_clusters_and_targets(kept):
    data = kept(GAPS)
    model = normeq.frame.fit(data, y=["y", "b"], x=["a"], by=["state", "year"], cov=Cluster("w"))
    table, predicted = as_pandas(model.table()), as_pandas(model.predict(data))
    assert list(table.columns[:5]) == ["state", "year", "target", "term", "estimate"]
    for (state, year), rows in GAPS.dropna().groupby(["state", "year"]):
        theirs = smf.ols("b ~ a", rows).fit(
            cov_type="cluster", cov_kwds={"groups": rows.w.factorize()[0]}
        )
        ours = table[(table.state == state) & (table.year == year) & (table.target == "b")]
        assert_close(ours.stderr, theirs.bse, 1e-10)
        assert_close(predicted.b[rows.index], theirs.fittedvalues, 1e-10)
    assert predicted.index[predicted.b.isna()].tolist() == [3, 8]


@pytest.mark.parametrize("window", [8, "expanding"])
@pytest.mark.parametrize("by", [None, "state"])
def test_windows_in_order_within_groups(kept, window, by):
    data = kept(TABLE)
    model = normeq.frame.fit(
        data, "y ~ a", by=by, window=window, order_by="day", cov=NeweyWest(2, "t")
    )
    table = as_pandas(model.table()).query("term == 'a'").set_index(TABLE.index)
    assert (table.day == TABLE.day).all()
    predicted = np.asarray(model.predict(kept(TABLE[::-2])), float)
    expected = np.zeros(n)
    for _, rows in TABLE.sort_values("day").groupby(by or np.zeros(n)):
        alone = normeq.fit_rolling(
            rows.a, rows.y, window if window == 8 else None, cov=NeweyWest(2, rows.t)
        )
        assert_close(table.stderr[rows.index], alone.infer().stderr[:, 1], 1e-10)
        expected[rows.index] = alone.predict(rows.a)
    assert_close(predicted, expected[::-2], 1e-10)


def test_keys_keep_their_types():
    data = TABLE.astype({"state": "category"}).assign(day=pd.Timestamp("2020", tz="Asia/Tokyo"))
    stats = normeq.frame.fit(data, "y ~ a", by=["state", "day"]).stats()
    assert stats[["state", "day"]].dtypes.equals(data[["state", "day"]].dtypes)


def test_a_row_with_a_null_key_has_no_window():
    model = normeq.frame.fit(GAPS.fillna({"a": 0}), "y ~ a", by="state", window=5)
    assert model.stats().status[8] == "TOO_FEW_ROWS"
    assert model.n_dropped == 1


@pytest.mark.parametrize(
    "values",
    [
        ["1,200", "3,400", "15"],
        ["3,5", "4,25", "1,0"],
        ["1.5", "2", "n.a."],
        ["$4", "12%", " 7 "],
        ["-"] * 7 + ["1", "2"],
    ],
)
def test_numbers_kept_as_text_never_become_a_factor(kept, values):
    data = kept(TABLE.assign(price=np.resize(values, n)))
    for model in ({"formula": "y ~ price"}, {"y": "y", "x": ["price"]}):
        with pytest.raises(TypeError, match="'price' is text, but it seems to hold numbers"):
            normeq.frame.fit(data, **model)
    assert len(normeq.frame.fit(data, "y ~ C(price)").terms) == 3


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, {"formula": "y ~ State"}, "no column 'State'. The nearest is 'state'"),
        ({}, {"formula": "y ~ np.log(bb)"}, "The nearest is 'b'"),
        ({}, {"formula": "y ~ a", "by": "yaer"}, "The nearest is 'year'"),
        ({}, {"formula": "y ~ day"}, "'day' holds dates"),
        ({"d": "2020-03-01"}, {"formula": "y ~ d"}, "'d' holds dates"),
        ({"d": datetime.date(2020, 3, 1)}, {"y": "y", "x": "d"}, "'d' holds dates"),
        ({"m": [1.5, "n.a."] * (n // 2)}, {"formula": "m ~ a"}, "see 'n.a.'"),
        ({"s": ["NY", "NY ", "CA"] * 30}, {"formula": "y ~ s"}, "both 'NY' and 'NY '"),
        ({"s": ["NY", "", "CA"] * 30}, {"formula": "y ~ a", "by": "s"}, "blank label"),
        ({}, {"formula": "state ~ a"}, "response 'state' holds text"),
        ({}, {"formula": "a + b"}, "must be like"),
        ({}, {"y": "y"}, "both y= and x="),
        ({}, {"y": "y", "x": ["a", "a"]}, "named twice"),
        ({}, {"formula": "y ~ a", "weights": TABLE.w}, "name of a column"),
        ({}, {"formula": "y ~ a", "window": 5, "order_by": "state"}, "holds text"),
        ({"a": np.nan}, {"formula": "y ~ a"}, "None of the frame's 90 rows"),
    ],
)
def test_errors_name_the_cause(changes, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        normeq.frame.fit(TABLE.assign(**changes), **arguments)


def test_duplicate_names_are_refused():
    with pytest.raises(ValueError, match=r"(?s)duplicate.*'a'"):
        normeq.frame.fit(TABLE[["y", "a", "a"]], "y ~ a")


@pytest.mark.parametrize(
    ("formula", "by", "message"),
    [
        ("y ~ state", None, "'state' has the level 'TX'"),
        ("y ~ C(year)", None, "level 1999"),
        ("y ~ C(year // 2) + year", None, "level 999"),
        ("y ~ a", "state", "group state='TX', which the fit did not see"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_unseen_levels_and_groups_are_refused(kept, formula, by, message):
    model = normeq.frame.fit(kept(TABLE), formula, by=by)
    with pytest.raises(ValueError, match=message):
        model.predict(kept(TABLE.assign(state="TX", year=1999)))


@pytest.mark.parametrize(
    ("module", "needs"),
    [("frame", "formulaic"), ("plot", "plotly"), ("sklearn", "sklearn"), ("dask", "dask")],
)
def test_a_missing_extra_gives_the_install_line(module, needs):
    program = f"import sys, normeq; sys.modules[{needs!r}] = None; normeq.{module}"
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert f'pip install ".[{module}]"' in errors
