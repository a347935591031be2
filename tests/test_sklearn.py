"""`normeq.sklearn.LinearRegression` in place of scikit-learn's own."""

import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.decomposition import PCA
from sklearn.linear_model.tests import test_base
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import normeq
from normeq.sklearn import LinearRegression

from .helpers import N, assert_close, problem, some_weights
from .reference import DATA, digits, nist

KINDS = (LinearRegression, linear_model.LinearRegression)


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


class TestTheSuiteOfScikitLearn:
    """The tests that the installed scikit-learn has of its own estimator, run on this one."""

    @pytest.fixture
    def global_random_seed(self):
        return 42

    @pytest.fixture(autouse=True)
    def _change_the_import(self, request, monkeypatch):
        name = request.node.originalname
        if name == "test_raises_value_error_if_positive_and_sparse":
            pytest.skip("Here sparse input can have positive slopes too.")
        if name == "test_array_api_move_estimator_to":
            pytest.skip("It moves the attributes with a private helper of scikit-learn.")
        is_in_place = name == "test_inplace_data_preprocessing"
        if is_in_place and request.getfixturevalue("sparse_container") is None:
            pytest.skip("It asserts that scikit-learn's private centring overwrites a dense X.")
        monkeypatch.setattr(test_base, "LinearRegression", LinearRegression)


# The module's other tests call private helpers of scikit-learn, and no estimator.
for name, test in vars(test_base).copy().items():
    if name.startswith("test_") and "LinearRegression" in inspect.unwrap(test).__code__.co_names:
        setattr(TestTheSuiteOfScikitLearn, name, staticmethod(test))
del name, test


def test_the_suite_of_scikit_learn_is_found():
    assert sum(name.startswith("test_") for name in vars(TestTheSuiteOfScikitLearn)) >= 10


def test_it_takes_the_arguments_of_scikit_learn_and_ridge_stays_second():
    X, y = problem()
    arguments = linear_model.LinearRegression(copy_X=False, n_jobs=-1).get_params()
    given = X.copy()
    assert_close(
        LinearRegression(**arguments).fit(given, y).coef_, KINDS[1]().fit(X, y).coef_, 1e-11
    )
    assert (given == X).all()
    ridge = linear_model.Ridge(2.0, fit_intercept=False).fit(X, y)
    assert_close(LinearRegression(False, 2.0).fit(X, y).coef_, ridge.coef_, 1e-11)


def test_ransac_knows_it_for_a_linear_regression():
    X = problem()[0][:, :2]
    ransac = linear_model.RANSACRegressor(LinearRegression(), random_state=0).fit(X, X @ [1, 2])
    assert_allclose(ransac.estimator_.coef_, [1, 2])


@pytest.mark.parametrize("name", ["fit_intercept", "ridge", "copy_X", "tol", "n_jobs", "positive"])
def test_a_bad_argument_is_named(name):
    with pytest.raises(ValueError, match=name):
        LinearRegression(**{name: -0.5}).fit(*problem())


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_positive_slopes_are_scikit_learns(fit_intercept):
    (X, y), w = problem(n=60, k=6, targets=(3,)), np.linspace(0.1, 2, 60)
    options = {"fit_intercept": fit_intercept, "positive": True}
    theirs = LinearRegression.__base__(**options).fit(X, y, w)
    ours = LinearRegression(**options).fit(X[:25], y[:25], w[:25])
    ours.partial_fit(X[25:], y[25:], w[25:])
    assert 0 < np.count_nonzero(theirs.coef_) < theirs.coef_.size
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-11)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-11)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("x_type", ["f4", "f8", "i2"])
@pytest.mark.parametrize("y_type", ["f4", "f8", "i8"])
@pytest.mark.parametrize("targets", [(), (2,)])
def test_types_and_shapes_are_those_of_scikit_learn(fit_intercept, x_type, y_type, targets):
    rng = np.random.default_rng(0)
    X, y = (
        rng.uniform(0, 9, (30, 3)).astype(x_type),
        rng.uniform(0, 9, (30, *targets)).astype(y_type),
    )

    def results(kind):
        model = kind(fit_intercept=fit_intercept).fit(X, y, np.arange(30))
        predictions = (model.predict(X.astype(dtype)) for dtype in ("f4", "f8", "i2", "i8"))
        return model.coef_, model.intercept_, model.singular_, *predictions

    for ours, theirs in zip(*map(results, KINDS), strict=True):
        assert type(ours) is type(theirs)
        assert_allclose(ours, theirs, atol=1e-4, strict=True)


@pytest.mark.parametrize("ridge", [None, 3.0])
@pytest.mark.parametrize("shape", [(40, 4), (3, 6), (1, 2)])
@pytest.mark.parametrize("container", [np.asarray, sparse.coo_array])
def test_singular_values_are_those_of_all_the_rows(ridge, shape, container):
    rng = np.random.default_rng(0)
    X, y, w = rng.normal(size=shape), rng.normal(size=shape[0]), rng.uniform(1, 9, shape[0])
    X[:, 1] = 2 * X[:, 0]
    model = LinearRegression(ridge=ridge).fit(container(X[:1]), y[:1], w[:1])
    assert model.singular_.tolist() == [0]
    if len(y) > 1:
        model.partial_fit(container(X[1:]), y[1:], w[1:])
    assert_allclose(model.singular_, KINDS[1]().fit(X, y, w).singular_, atol=1e-11, strict=True)


def test_small_singular_values_keep_their_digits():
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, 4)))[0] for n in (50, 4))
    values = np.array([1, 1e-3, 1e-6, 1e-9])
    model = LinearRegression(fit_intercept=False).fit(left * values @ right, left[:, 0])
    assert_allclose(model.singular_, values, rtol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_predict_follows_coef_and_intercept(container):
    X = container([[1.0, 1.0]])
    model = LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [1, 3, 4])
    model.coef_[0] = 0
    assert_allclose(model.predict(X), [4])
    model.fit([[0, 0], [1, 0], [0, 1]], [1, 3, 4]).intercept_ = 10
    assert_allclose(model.predict(X), [15])
    loaded = LinearRegression()
    loaded.coef_, loaded.intercept_ = [[1, 2], [3, 4]], [10, 20]
    assert_allclose(loaded.predict(X), [[13, 27]])


@pytest.mark.parametrize("tol", [None, 1e-6])
@pytest.mark.parametrize(("dtype", "offset", "error"), [("f8", 1e13, 1e-12), ("f4", 1e5, 1e-5)])
def test_an_offset_costs_neither_the_column_nor_the_predictions(tol, dtype, offset, error):
    steps = np.arange(20, dtype=dtype)
    X, y = (offset + steps)[:, None], steps / 3
    model = pickle.loads(pickle.dumps(LinearRegression(tol=tol).fit(X, y)))
    assert_allclose(model.predict(X), y, atol=error)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("other", ["f4", "f8"])
def test_float32_columns_keep_their_rounding(frame, other):
    rng = np.random.default_rng(0)
    a, b, c = rng.standard_normal((3, 200), "f4")
    X = frame({"a": a, "b": b, "total": a + b, "dtype": c.astype(other)})
    model = LinearRegression(tol=0).fit(X, 3.0 * a.astype(float) + c)
    assert model.rank_ == 3
    assert_allclose(model.coef_, [2, -1, 1, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "offset"), [("f8", 273.15), ("f8", 1e7), ("f4", 273.15), ("f4", 1e3)]
)
@pytest.mark.parametrize("relation", [[1, 0], [1, 1]])
def test_columns_that_were_collinear_before_scaling_share_their_slope(dtype, offset, relation):
    rng = np.random.default_rng(0)
    parts, y = rng.normal(size=(300, 2)), rng.normal(size=300)
    exact = np.column_stack([parts, parts @ relation])
    y += exact[:, 2]
    X = (exact + np.array([0, offset, offset])).astype(dtype)
    model = make_pipeline(StandardScaler(), LinearRegression()).fit(X, y.astype(dtype))[-1]
    expected = np.linalg.lstsq(StandardScaler().fit_transform(exact), y, rcond=1e-10)[0]
    assert model.rank_ == 2
    assert_allclose(model.coef_, expected, atol=1e-3)


@pytest.mark.parametrize("step", [PCA(), StandardScaler()])
def test_a_column_that_a_transformer_left_as_rounding_has_no_slope(step):
    a, b, y = np.random.default_rng(0).random((3, 200))
    X = np.column_stack([a, b, a + b if isinstance(step, PCA) else a / (a + b) + b / (a + b)])
    X = step.fit_transform(X)
    model = LinearRegression().fit(X, y)
    assert model.rank_ == 2
    assert_allclose(model.coef_, np.linalg.lstsq(X, y, rcond=1e-10)[0], atol=1e-10)


def test_a_timestamp_leaves_tol_in_force_for_the_scaled_columns():
    rng = np.random.default_rng(0)
    celsius, time = rng.normal(20, 1, 200), 1.7e9 + 86400 * rng.random(200)
    X = np.column_stack([celsius, celsius + 273.15, time]).astype("f4")
    X[:, :2] = StandardScaler().fit_transform(X[:, :2])
    model = LinearRegression().fit(X, 2 * celsius)
    assert model.rank_ == 2
    assert_allclose(model.coef_[:2], celsius.std(), rtol=1e-3)


@pytest.mark.skipif(not DATA.is_dir(), reason="no reference data; set NORMEQ_DATA")
def test_the_default_tol_keeps_all_the_terms_of_filip():
    X, y, _, beta, *_ = nist("Filip")
    model = LinearRegression().fit(X, y)
    assert digits(np.r_[model.intercept_, model.coef_], beta) > 7
    assert LinearRegression().fit(StandardScaler().fit_transform(X), y).rank_ == 10
    assert LinearRegression(tol=1e-5).fit(X, y).rank_ < 10


@pytest.mark.parametrize(
    "weights", [2, [1, 0, 2, 1, 3], np.arange(5) > 0, pd.Series([1, 2] * 2 + [3], [*"abcde"])]
)
def test_weights_are_read_as_scikit_learn_reads_them(weights):
    X, y = pd.DataFrame({"x": [0, 1, 2, 4, 8]}), [1, 0, 3, 2, 7]
    ours, theirs = (kind().fit(X, y, weights) for kind in KINDS)
    assert_allclose([ours.coef_, ours.singular_], [theirs.coef_, theirs.singular_])


@pytest.mark.parametrize("weights", [-1, [1, 1], [0, 0, 0], [1, np.nan, 1], np.ones((3, 1))])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        LinearRegression().fit([[0], [1], [2]], [0, 1, 3], weights)


def test_the_warning_filters_are_left_alone(monkeypatch):
    X, y = problem()
    with monkeypatch.context() as patch:
        for name in ("catch_warnings", "simplefilter", "filterwarnings"):
            patch.delattr(warnings, name)
        assert LinearRegression().fit(X[:, [0, 0]], y).rank_ == 1


def test_an_inaccurate_fit_warns_once_at_the_call():
    x, noise, y = np.random.default_rng(0).normal(size=(3, 50))
    with pytest.warns(normeq.FitWarning, match="INACCURATE") as caught:
        LinearRegression(tol=0).fit(np.column_stack([x, x + 1e-13 * noise]), y)
    assert [warning.filename for warning in caught] == [__file__]
