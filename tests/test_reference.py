"""Certified answers: NIST, R, and exact solutions of textbook data."""

import numpy as np
import pytest

from .libraries import host
from .reference import DATA, NIST_CEILINGS, digits, nist, r_cases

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
def test_r_fits(xp):
    for case, X, y, w, _ in r_cases():
        fit = xp.fit(X, y, weights=w, fit_intercept=case["intercept"], missing="drop")
        found = {"coef": terms(fit, case["intercept"]), "nobs": fit.n_obs, "adj_r2": fit.r2_adj}
        found |= {name: getattr(fit, name) for name in ("rank", "df_resid", "sigma", "rss", "r2")}
        for name, value in found.items():
            expected = np.array(case[name], float)
            np.testing.assert_allclose(host(value), expected, 1e-9, err_msg=case["name"])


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
