"""The oracle agrees with statsmodels on data that is easy to fit, and the checks can fail."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor

from . import entry_points
from .combinations import Place, draw_case
from .helpers import problem, some_weights
from .oracle import ExactCovariance, ExactFit
from .test_combinations import faults_of_fit
from .tolerances import Expected

X, y = problem(n=60, k=3)
w, DESIGN, KEYS = some_weights(60), sm.add_constant(X), np.arange(60) // 5
POOLED = {"time": KEYS, "maxlags": 2, "use_correction": False}


def agree(actual, expected):
    assert_allclose(actual, expected, rtol=1e-10)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_fit(fit_intercept):
    exact = ExactFit(X, y, w, fit_intercept=fit_intercept)
    want = sm.WLS(y, DESIGN if fit_intercept else X, w).fit()
    agree(exact.beta, want.params)
    agree(exact.residuals, want.resid)
    agree([exact.rss, 1 - exact.rss / exact.tss], [want.ssr, want.rsquared])
    agree(exact.loglik(), want.llf)


@pytest.mark.parametrize(
    ("ours", "kind", "keywords"),
    [
        (("classical",), "nonrobust", None),
        *(((kind,), kind, None) for kind in ("HC0", "HC1", "HC2", "HC3")),
        (("Cluster", KEYS), "cluster", {"groups": KEYS}),
        (("NeweyWest", None, 3), "HAC", {"maxlags": 3}),
        (("NeweyWest", KEYS, 2), "hac-groupsum", POOLED),
    ],
)
def test_each_covariance(ours, kind, keywords):
    exact, want = ExactFit(X, y, w), sm.WLS(y, DESIGN, w).fit(cov_type=kind, cov_kwds=keywords)
    covariance, terms = ExactCovariance(exact, *ours), exact.combinations(np.eye(4)).whitened
    agree(covariance.matrix(terms), want.cov_params())
    agree(covariance.stderr(terms), want.bse)
    agree(covariance.wald(DESIGN[:2], [1, 2])[0], want.f_test((DESIGN[:2], [1, 2])).fvalue)


def test_leverage_inflation_and_condition():
    exact = ExactFit(X, y, np.ones(60))
    h, _ = exact.leverage()
    agree(h, sm.OLS(y, DESIGN).fit().get_influence().hat_matrix_diag)
    agree(exact.vif, [variance_inflation_factor(DESIGN, j) for j in (1, 2, 3)])
    agree(exact.condition, np.linalg.cond((X - X.mean(axis=0)) / X.std(axis=0)))


def test_ridge_and_minimum_norm():
    twice = np.column_stack([X, 2 * X[:, 0]])
    centred = twice - twice.mean(axis=0)
    exact = ExactFit(twice, y, np.ones(60), minimum_norm=True)
    assert exact.aliased.tolist() == [False, False, False, True]
    agree(exact.coef, np.linalg.pinv(centred) @ y)
    want = np.linalg.solve(centred.T @ centred + 3 * np.eye(4), centred.T @ y)
    agree(ExactFit(twice, y, np.ones(60), ridge=3).coef, want)


@pytest.mark.only("numpy")
def test_an_error_in_the_seventh_digit_of_any_result_is_noticed(xp):
    seen, noticed, first = set(), set(), Place(0, 0, 0, 0)
    for case in map(draw_case, range(60)):
        plan = case.plan
        if plan.entry != "fit" or plan.n > 100 or (plan.batch or 1) > 3:
            continue
        results = entry_points.results(xp, case)
        faults = faults_of_fit(xp, Expected(case, first, results))
        seen |= set(results)
        for name in set(results) - noticed:
            a = results[name]
            wrong = a * (1 + 1e-6) if a.dtype.kind == "f" else 1 - a
            if faults_of_fit(xp, Expected(case, first, results | {name: wrong})) != faults:
                noticed.add(name)
    assert seen
    assert noticed == seen
