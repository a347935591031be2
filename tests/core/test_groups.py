"""`fit_groups` is one `fit` for each group."""

import numpy as np
import pytest

import normeq
from normeq import Cluster, NeweyWest, Status

from .. import exact
from ..helpers import assert_close, assert_same_fit, problem, some_weights, traced_memory
from ..libraries import host

SIZES = [300, 0, 2, 9, 25, 12, 8, 14]
GROUPS = np.random.default_rng(0).permutation(np.repeat(np.arange(len(SIZES)), SIZES))
n = len(GROUPS)
pytestmark = pytest.mark.filterwarnings("ignore::normeq.FitWarning")


def test_uneven_and_empty_groups_far_apart_in_value(xp):
    X, y = problem(n=n)
    far = 1e9 if xp.has_float64 else 1e3
    X, y = xp.stored((X + far * (GROUPS[:, None] == 3)) * 30.0 ** GROUPS[:, None]), xp.stored(y)
    X[GROUPS == 5, 1] = X[GROUPS == 5, 0] + X[GROUPS == 5, 1] / far
    y[GROUPS == 6], y[np.argmax(GROUPS == 7)] = X[GROUPS == 6, 0] / 3, np.nan
    fit = xp.call(normeq.fit_groups, X, y, GROUPS)
    assert host(fit.status).tolist() == [0, Status.TOO_FEW_ROWS, 1, 0, 0, 0, 0, Status.NONFINITE]
    assert host(fit.n_obs).tolist() == SIZES
    for g in (0, 3, 4, 5, 6):
        exact.assert_promise(fit.select(g), X[g == GROUPS], y[g == GROUPS])


COVS = {
    "HC3": lambda rows: "HC3",
    "cluster": lambda rows: Cluster((np.arange(n) * 7 % 5)[rows]),
    "consecutive": lambda rows: NeweyWest(4),
    "time": lambda rows: NeweyWest(70, (np.arange(n) * 7 % 400)[rows]),
}


@pytest.mark.parametrize("kind", COVS)
def test_robust_errors_with_weights_gaps_and_targets(xp, kind):
    (X, y), w = problem(n=n, targets=(2,)), some_weights(n)
    y[::17, 1] = np.nan
    fit = xp.call(normeq.fit_groups, X, y, GROUPS, weights=w, missing="drop", cov=COVS[kind](...))
    stderr = host(fit.infer().stderr)
    for g in range(len(SIZES)):
        rows = g == GROUPS
        alone = normeq.fit(X[rows], y[rows], weights=w[rows], missing="drop", cov=COVS[kind](rows))
        assert_same_fit(fit.select(g), alone, 10 * xp.tol)
        assert_close(stderr[g], alone.infer().stderr, 100 * xp.tol)


def test_each_row_gets_the_line_of_its_own_group(xp):
    X, y = problem(n=n)
    fit = xp.call(normeq.fit_groups, X, y, GROUPS)
    rows = GROUPS == 4
    alone = normeq.fit(X[rows], y[rows])
    for name, data in [
        ("predict", [X]),
        ("residuals", [X, y]),
        ("interval", [X]),
        ("influence", [X, y]),
    ]:
        found = xp.call(getattr(fit, name), *data, groups=GROUPS)
        found = np.array([host(a) for a in found]) if isinstance(found, tuple) else host(found)
        assert_close(found[..., rows], getattr(alone, name)(*(a[rows] for a in data)), 100 * xp.tol)
    found = xp.call(fit.score, X, y, groups=GROUPS)
    assert_close([host(a)[4] for a in found], alone.score(X[rows], y[rows]), 100 * xp.tol)


@pytest.mark.parametrize(
    "options",
    [
        {"ridge": [0.0, 2.0]},
        {"singular": "minimum_norm"},
        {"fit_intercept": False, "precision": "extended"},
    ],
)
def test_options_combine_with_groups(options):
    X, y = problem(n=n, targets=(2, 2))
    fit = normeq.fit_groups(X, y, GROUPS, n_groups=10, **options)
    predicted, path = fit.predict(X, groups=GROUPS), (slice(None),) * ("ridge" in options)
    for g in (0, 2, 4, 9):
        alone = normeq.fit(X[g == GROUPS], y[g == GROUPS], **options)
        assert_same_fit(fit.select((*path, g)), alone, 1e-10)
        assert_close(predicted[(*path, g == GROUPS)], alone.predict(X[g == GROUPS]), 1e-10)


def test_an_empty_table_has_empty_groups():
    assert normeq.fit_groups(np.empty((0, 2)), [], []).shape == (0,)
    assert normeq.fit_groups(np.empty((0, 2)), [], [], n_groups=2).status.tolist() == [5, 5]


def test_one_huge_group_does_not_blow_up_memory():
    X, y = problem(n=400_000)
    groups = np.maximum(np.random.default_rng(0).integers(-10_000, 10_000, len(y)), 0)
    with traced_memory() as memory:
        fit = normeq.fit_groups(X, y, groups)
    assert memory.peak < 12 * X.nbytes
    assert_same_fit(fit.select(0), normeq.fit(X[groups == 0], y[groups == 0]), 1e-11)


@pytest.mark.only("jax")
def test_under_jit_a_code_out_of_range_is_an_absent_row(xp):
    import jax

    X, y = problem(n=n)

    def predicted(y, groups):
        return normeq.fit_groups(X, y, groups, n_groups=7).predict(X, groups=groups)

    found, change = xp.call(
        jax.jit(lambda y, g: jax.jvp(lambda y: predicted(y, g), (y,), (y,))), y, GROUPS
    )
    expected = normeq.fit_groups(X, y, GROUPS).predict(X, groups=GROUPS)
    assert_close(found, np.where(GROUPS == 7, np.nan, expected), xp.tol)
    assert_close(change, np.where(GROUPS == 7, 0, expected), 10 * xp.tol)  # It is linear in y.
    with pytest.raises(TypeError, match="Give n_groups"):
        xp.call(jax.jit(normeq.fit_groups), X, y, GROUPS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: normeq.fit_groups(X, y, GROUPS, n_groups=3), "from 0 to 2"),
        (lambda X, y: normeq.fit_groups(X, y, GROUPS - 1), "-1 or missing"),
        (lambda X, y: normeq.fit_groups(X, y, GROUPS[1:]), "one for each row"),
        (lambda X, y: normeq.fit_groups(X, y, GROUPS + 10**9), "seems to hold labels"),
        (lambda X, y: normeq.fit_groups(X[None], y, GROUPS), "one table"),
        (lambda X, y: normeq.fit_groups(X, y, GROUPS, alpha=1), "no option 'alpha'"),
        (lambda X, y: normeq.fit_groups(X, y, GROUPS).predict(X), "pass groups="),
        (lambda X, y: normeq.fit(X, y).predict(X, groups=GROUPS), "only for the result"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(*problem(n=n))
