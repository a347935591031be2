"""Certified answers: NIST, R, and exact solutions of textbook data."""

import numpy as np
import pytest

import normeq

from ..libraries import host
from ..reference import DATA, NIST_CEILINGS, digits, nist, r_cases

pytestmark = [
    pytest.mark.skipif(not DATA.is_dir(), reason="no reference data; set NORMEQ_DATA"),
    pytest.mark.float64,
]
SPENDING = ["R&D Spend", "Administration", "Marketing Spend"]


def terms(fit, has_intercept=True):
    return np.append(host(fit.intercept), host(fit.coef))[not has_intercept :]


def read(name, x, y):
    import pandas as pd

    table = pd.read_csv(DATA / name)
    return table[x].to_numpy(), table[y].to_numpy()


@pytest.mark.parametrize("name", NIST_CEILINGS)
@pytest.mark.parametrize("precision", ["auto", "extended"])
def test_nist_coefficients(xp, name, precision):
    data = nist(name)
    fit = xp.fit(data.X, data.y, fit_intercept=data.fit_intercept, precision=precision).check()
    least = 11 if precision == "auto" and name != "Filip" else NIST_CEILINGS[name] - 0.3
    assert digits(terms(fit, data.fit_intercept), data.beta) >= least


@pytest.mark.only("numpy", "strict", "torch")
def test_every_field_of_r(xp):
    for case, X, y, w, table in r_cases():
        check_against_r(xp, case, X, y, w, table)


def check_against_r(xp, case, X, y, w, table):
    def fit_with(cov):
        return xp.fit(X, y, weights=w, fit_intercept=case["intercept"], missing="drop", cov=cov)

    def check(name, found, expected, rtol=1e-8):
        message = f"{name} of {case['name']}"
        np.testing.assert_allclose(host(found), np.array(expected, float), rtol, err_msg=message)

    fit = fit_with("classical")
    names = ("coef", "stderr", "t", "p", "ci_low", "ci_high")
    found = dict(zip(names, fit.infer(), strict=True))
    same = ("rank", "df_resid", "sigma", "rss", "r2", "loglik", "aic", "bic")
    found |= {name: getattr(fit, name) for name in same}
    found |= {"nobs": fit.n_obs, "adj_r2": fit.r2_adj, "f": fit.fvalue, "f_p": fit.f_pvalue}
    slopes = np.eye(len(case["terms"]))[int(case["intercept"]) :]
    if slopes.size:
        found["f_df"] = np.array([host(df) for df in fit.f_test(slopes)[2:]])
    for name, value in found.items():
        check(name, value, case[name])

    rows = np.flatnonzero(~np.isnan(X).any(axis=1) & ~np.isnan(y))[:3]
    influence = xp.call(fit.influence, X, y, w)
    found = {"fitted": xp.call(fit.predict, X), "hat": influence.leverage, "cooks": influence.cooks}
    for kind in ("confidence", "prediction"):
        ends = xp.call(fit.interval, X, kind)
        found |= {f"{kind[:4]}_low": ends.lower, f"{kind[:4]}_high": ends.upper}
    if w is not None:  # R can also predict for a row of its own weight, which follows from ours.
        mean, new = (
            host(found[f"{kind}_high"] - found["fitted"]) ** 2 for kind in ("conf", "pred")
        )
        margin = np.sqrt(mean + (new - mean) / np.where(w > 0, w, np.nan))
        found["pred_low_own_weight"] = host(found["fitted"]) - margin
        found["pred_high_own_weight"] = host(found["fitted"]) + margin
    for name, expected in case["first3"].items():
        check(name, host(found[name])[rows], expected)

    rtol = 1e-6 if "longley" in case["name"] else 1e-8  # R's own robust errors are no better.
    for cov, expected in case.get("robust_stderr", {}).items():
        kind = normeq.NeweyWest(3) if cov == "newey_west_lag3" else cov
        check(cov, fit_with(kind).infer().stderr, expected, rtol)
    for column, expected in (case.get("cluster_stderr") or {}).items():
        cov = normeq.Cluster(table[column].factorize()[0])
        check(column, fit_with(cov).infer().stderr, expected, rtol)


@pytest.mark.parametrize("name", NIST_CEILINGS)
def test_nist_standard_errors_sigma_and_r2(xp, name):
    data = nist(name)
    fit = xp.fit(data.X, data.y, fit_intercept=data.fit_intercept)
    found = np.array([*host(fit.infer().stderr), host(fit.sigma), host(fit.r2)])
    certified = np.array([*data.stderr, data.sigma, data.r2])
    assert digits(found, certified) >= (7 if name == "Filip" else 9)


@pytest.mark.only("numpy")
@pytest.mark.parametrize("name", NIST_CEILINGS)
@pytest.mark.parametrize("size", [1, 5, 100])
def test_nist_in_chunks_merged_in_any_order(name, size):
    data = nist(name)
    starts = np.random.default_rng(0).permutation(np.arange(0, len(data.y), size))
    chunks = ((data.X[i : i + size], data.y[i : i + size]) for i in starts)
    fit = normeq.fit_chunks(chunks, fit_intercept=data.fit_intercept).check()
    assert digits(terms(fit, data.fit_intercept), data.beta) >= (7.3 if name == "Filip" else 11)


@pytest.mark.parametrize(
    ("file", "x", "y", "beta", "r2"),
    [
        (
            *("startups.csv", SPENDING, "Profit"),
            [50122.19298986525, 0.8057150499157436, -0.026815968394751002, 0.027228064800818873],
            0.9507459940683246,
        ),
        (
            *("startups.csv", SPENDING[:2], "Profit"),
            [54886.62062756294, 0.8621179777266632, -0.052995431891969334],
            0.9478129385009173,
        ),
        (
            *("advertising.csv", ["TV", "Radio", "Newspaper"], "Sales"),
            [2.9388893694594147, 0.04576464545539758, 0.1885300169182044, -0.0010374930424762888],
            0.8972106381789521,
        ),
        (
            *("advertising_sample.csv", ["X1", "X2"], "Y"),
            [5.219281272910355, 0.03021038879972827, 0.1998872302104001],
            None,
        ),
    ],
)
def test_textbook_data(xp, file, x, y, beta, r2):
    fit = xp.fit(*read(file, x, y))
    np.testing.assert_allclose(terms(fit), beta, rtol=1e-11)
    assert r2 is None or host(fit.r2) == pytest.approx(r2, rel=1e-13)


def test_held_out_startups_score_as_in_scikit_learn(xp):
    from sklearn import linear_model, metrics, model_selection

    X, y = read("startups.csv", SPENDING, "Profit")
    X, X_test, y, y_test = model_selection.train_test_split(X, y, test_size=0.2, random_state=0)
    predicted = linear_model.LinearRegression().fit(X, y).predict(X_test)
    measures = (metrics.mean_absolute_error, metrics.mean_squared_error, metrics.r2_score)
    for ours, measure in zip(xp.call(xp.fit(X, y).score, X_test, y_test), measures, strict=True):
        assert host(ours) == pytest.approx(measure(y_test, predicted), rel=1e-11)
