"""`normeq.sklearn.LinearRegression` in place of scikit-learn's own."""

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from normeq.sklearn import LinearRegression

from .helpers import N, assert_close, problem, some_weights


@parametrize_with_checks([LinearRegression(), LinearRegression(fit_intercept=False, ridge=0.01)])
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("columns", [[0, 1], [0, 1, 0]])
def test_changing_the_import_changes_no_answer(targets, columns):
    X, y = problem(targets=targets)
    X = pd.DataFrame(X[:, columns]).add_prefix("c")
    ours, theirs = (
        kind().fit(X, y, some_weights(N))
        for kind in (LinearRegression, linear_model.LinearRegression)
    )
    for name in ("coef_", "intercept_", "rank_", "n_features_in_"):
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-11)
    assert_close(ours.predict(X), theirs.predict(X), 1e-11)
    assert list(ours.feature_names_in_) == list(X.columns)


def test_partial_fit_goes_on_from_fit_and_the_result_has_inference():
    X, y = problem()
    model = (
        LinearRegression().fit(X[:2], y[:2]).partial_fit(X[2:3], y[2:3]).partial_fit(X[3:], y[3:])
    )
    assert_close(model.coef_, linear_model.LinearRegression().fit(X, y).coef_, 1e-11)
    assert model.result_.infer().stderr.shape == (3,)
    assert model.fit(X[:5], y[:5]).result_.n_obs == 5


def test_a_grid_search_over_a_pipeline_matches_ridge():
    def scores(estimator, name):
        search = GridSearchCV(make_pipeline(StandardScaler(), estimator), {name: [0.1, 30]})
        return search.fit(*problem()).cv_results_["mean_test_score"]

    ours = scores(LinearRegression(), "linearregression__ridge")
    assert_close(ours, scores(linear_model.Ridge(), "ridge__alpha"), 1e-10)


def test_sparse_one_hot_columns_give_the_means_of_the_levels():
    levels, y = np.arange(10_000)[:, None] % 3, problem(n=10_000)[1]
    predicted = make_pipeline(OneHotEncoder(), LinearRegression()).fit(levels, y).predict(levels)
    assert_close(predicted[-3:], [y[i::3].mean() for i in (1, 2, 0)], 1e-11)
