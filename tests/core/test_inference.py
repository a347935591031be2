"""Standard errors, tests and intervals, against statsmodels and exact arithmetic."""

import numpy as np
import pytest
import statsmodels.api as sm

import normeq
from normeq import Cluster, NeweyWest

from .. import exact
from ..helpers import B, K, N, assert_close, problem, some_weights, traced_memory
from ..libraries import host

CODES = np.random.default_rng(3).integers(6, size=N)
ROBUST = {
    **{name: (name, {}) for name in ("HC0", "HC1", "HC2", "HC3")},
    "cluster": (Cluster(CODES), {"groups": CODES}),
    "HAC": (NeweyWest(3), {"maxlags": 3, "use_correction": False}),
}


def peer(X, y, w=1.0, cov="nonrobust", **options):
    return sm.WLS(y, sm.add_constant(X), w).fit(cov_type=cov, cov_kwds=options or None, use_t=True)


def assert_estimates(found, model, tol):
    expected = model.params, model.bse, model.tvalues, model.pvalues, *model.conf_int().T
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, tol)


def test_classical_inference_for_every_fit_of_a_batch(xp):
    (X, y), w, tol = problem(B, targets=(2,)), some_weights(B, N), 100 * xp.tol
    fit, model = xp.fit(X, y, weights=w), peer(X[2], y[2, :, 1], w[2])
    assert_estimates([host(a)[2, 1] for a in fit.infer()], model, tol)
    log_n = np.log(N)
    expected = {"cov": model.cov_params(), "fvalue": model.fvalue, "f_pvalue": model.f_pvalue}
    expected |= {"loglik": model.llf, "aic": model.aic + 2, "bic": model.bic + log_n}
    expected["vif"] = [1 / (1 - peer(X[2, :, 0], X[2, :, 1], w[2]).rsquared)] * 2
    for name, value in expected.items():
        assert_close(host(getattr(fit, name))[2, 1], value, tol)

    contrasts, value = np.array([[1.0, 2, -1], [0, 1, 1]]), np.array([1.0, -0.5])
    theirs, ours = model.t_test((contrasts, value)), fit.t_test(contrasts, value, level=0.9)
    assert_close(host(ours.pvalue)[2, 1], theirs.pvalue, tol)
    assert_close(host(ours.upper)[2, 1], theirs.conf_int(0.1)[:, 1], tol)
    theirs, ours = model.f_test((contrasts, value)), fit.f_test(contrasts, value)
    assert_close([host(a)[2, 1] for a in ours], [theirs.fvalue, theirs.pvalue, 2, N - 3], tol)

    table = model.get_prediction(sm.add_constant(X[0])).summary_frame()
    for kind, column in (("confidence", "mean_ci_lower"), ("prediction", "obs_ci_lower")):
        assert_close(host(xp.call(fit.interval, X[0], kind).lower)[2, :, 1], table[column], tol)


def test_influence_is_what_leaving_each_row_out_does(xp):
    (X, y), w = problem(), some_weights(N)
    w[4] = 0
    found = xp.call(xp.fit(X, y, weights=w).influence, X, y, w)
    design, root = sm.add_constant(X), np.sqrt(w)
    theirs = sm.OLS((y * root)[w > 0], (design * root[:, None])[w > 0]).fit().get_influence()
    left_out = [
        y[i] - design[i] @ peer(*(np.delete(a, [i, 4], 0) for a in (X, y, w))).params
        for i in np.flatnonzero(w)
    ]
    expected = (
        theirs.hat_matrix_diag,
        theirs.resid_studentized_external,
        theirs.cooks_distance[0],
        left_out,
    )
    for ours, values in zip(found, expected, strict=True):
        assert_close(ours, np.insert(values, 4, np.nan), 100 * xp.tol)


@pytest.mark.parametrize("kind", ROBUST)
def test_robust_errors_with_weights_gaps_an_aliased_column_and_targets(xp, kind):
    (X, y), w, (cov, options) = problem(targets=(2,)), some_weights(N), ROBUST[kind]
    y[[3, 11], 1] = X[7, 0] = np.nan
    w[CODES == 0] = 0  # A whole cluster is absent.
    fit = xp.fit(X[:, [0, 0, 1]], y, weights=w, missing="drop", cov=cov)
    used = ~np.isnan(X[:, 0] + y[:, 1]) & (w > 0)
    options = {"groups": CODES[used]} if kind == "cluster" else options
    model, tol = peer(X[used], y[used, 1], w[used], kind, **options), 100 * xp.tol
    found = np.array([host(a)[1] for a in fit.infer()])
    assert np.isnan(found[:, 2]).all()
    assert_estimates(found[:, [0, 1, 3]], model, tol)
    if kind in ("HC3", "cluster"):
        assert_close(host(fit.cov)[1, [0, 1, 3]][:, [0, 1, 3]], model.cov_params(), tol)
        assert_close(host(fit.fvalue)[1], model.fvalue, tol)
        assert_close(host(fit.f_pvalue)[1], model.f_pvalue, tol)


@pytest.mark.parametrize("kind", ROBUST)
@pytest.mark.parametrize(("batch", "n"), [(2, 9_001), (700, 300)])
def test_robust_errors_across_blocks_and_tiles(kind, batch, n):
    X, y = problem(batch, n=n, k=5)
    cov, options = ROBUST[kind]
    if kind == "cluster":
        codes = np.random.default_rng(0).integers(50, size=(batch, n))
        cov, options = Cluster(codes), {"groups": codes[-1]}
    fit = normeq.fit(X, y, cov=cov).select(-1)
    assert_estimates(fit.infer(), peer(X[-1], y[-1], cov=kind, **options), 1e-9)


def exact_stderr(X, y, kernel):
    answer = exact.solve(X, y)
    pulls = (answer.design * answer.residuals[:, None]) @ answer.inverse
    return [exact.root(v) for v in np.diagonal(pulls.T @ exact.rational(kernel) @ pulls)]


def test_newey_west_counts_gaps_and_pools_periods_in_any_order(xp):
    X, y = problem()
    time = 1_700_000_000_000 + np.random.default_rng(0).integers(30, size=N)
    kernel = np.maximum(1 - np.abs(time[:, None] - time) / 4, 0)
    stderr = xp.fit(X, y, cov=NeweyWest(3, time)).infer().stderr
    np.testing.assert_allclose(host(stderr), exact_stderr(X, y, kernel), rtol=10 * xp.tol)


@pytest.mark.parametrize("trouble", ["collinear", "close"])
def test_robust_errors_keep_their_digits(xp, trouble):
    (X, y), small = problem(), 1e-9 if xp.has_float64 else 1e-4
    if trouble == "collinear":
        X[:, 1] = X[:, 0] + small * X[:, 1]
    else:
        y = X @ [0.3, 0.7] + small * y
    X, y = xp.stored(X), xp.stored(y)
    stderr = xp.fit(X, y, cov="HC0").check().infer().stderr
    rtol = 1e-9 if xp.has_float64 else 1e-3
    np.testing.assert_allclose(host(stderr), exact_stderr(X, y, np.eye(N)), rtol=rtol)


@pytest.mark.parametrize("power", [-1, 1])
@pytest.mark.parametrize("cov", ["classical", "HC0"])
def test_t_values_do_not_depend_on_units(xp, power, cov):
    X, y = problem()
    fit, plain = (
        xp.fit(X * (1e160 if xp.has_float64 else 1e25) ** power, y, cov=cov),
        xp.fit(X, y, cov=cov),
    )
    assert_close(fit.infer().tvalue, plain.infer().tvalue, 10 * xp.tol)
    assert_close(fit.fvalue, plain.fvalue, 10 * xp.tol)


def test_only_estimable_contrasts_have_answers(xp):
    X, y = problem()
    fit, model = xp.fit(X[:, [0, 0]], y), peer(X[:, 0], y)
    found = fit.t_test([[0, 1, 0], [0, 0, 1], [0, 1, 1], [1, 0, 0]])
    assert_close(found.stderr, [np.nan, np.nan, *model.bse[::-1]], 10 * xp.tol)
    assert np.isnan(host(fit.f_test([[0, 1, 0], [0, 1, 1]]).pvalue))
    ends = xp.call(fit.interval, np.array([[2.0, 2.0], [2.0, 2.1]]))
    assert np.isnan(host(ends.lower)).tolist() == [False, True]


def test_implied_contrasts_do_not_count_and_must_agree(xp):
    X, y = problem()
    fit, contrasts = xp.fit(X, y), [[0, 1, 0], [0, 0, 1], [0, 1, -1]]
    found, theirs = fit.f_test(contrasts, [1, 3, -2]), peer(X, y).f_test((contrasts[:2], [1, 3]))
    assert_close(found.statistic, theirs.fvalue, 100 * xp.tol)
    assert host(found.df_num) == 2
    assert np.isnan(host(fit.f_test(contrasts, [1, 3, 0]).pvalue))


@pytest.mark.parametrize(
    ("cov", "rows"),
    [("classical", 3), (NeweyWest(3), 3), (NeweyWest(3), 1), (Cluster(CODES * 0), N), ("HC3", N)],
)
def test_what_the_rows_cannot_tell_is_nan(cov, rows):
    X, y = problem()
    if cov == "HC3":
        X[:, 1] = np.arange(N) == 5  # Leverage 1.
    with pytest.warns(normeq.FitWarning) if rows == 1 else np.errstate():
        fit = normeq.fit(X, y, weights=np.arange(N) < rows, cov=cov)
    found = fit.infer()
    assert np.isfinite(found.estimate[0])
    for unknown in (
        *found[1:],
        fit.cov,
        fit.f_pvalue,
        fit.interval(X),
        fit.t_test([1, 0, 0]).pvalue,
    ):
        assert np.isnan(unknown).all()


def test_variances_that_vanish_by_construction_are_nan():
    X, y = problem()
    two = np.arange(N) % 2
    assert np.isnan(normeq.fit(two, y, cov=Cluster(two)).infer().pvalue).all()
    assert np.isnan(normeq.fit(X, y, cov=Cluster(two)).f_pvalue)
    X[:, 1] = np.arange(N) == 5
    found = normeq.fit(X, y).influence(X, y)
    assert found.leverage[5] == 1
    assert np.argwhere(np.isnan(found[1:]))[:, 1].tolist() == [5, 5, 5]


@pytest.mark.parametrize("kind", ["classical", "HC3", "cluster", "HAC"])
def test_95_percent_intervals_cover_95_percent_of_the_time(kind):
    rng, fits, n = np.random.default_rng(0), 3_000, 1_200
    x, noise = rng.normal(size=(2, fits, n))
    cov = {"cluster": Cluster(np.arange(n) // 6), "HAC": NeweyWest(12)}.get(kind, kind)
    if kind == "HC3":
        noise *= np.abs(x)
    if kind in ("cluster", "HAC"):
        x, noise = (
            np.repeat(a[:, :: 6 if kind == "cluster" else 2], 6 if kind == "cluster" else 2, 1)
            for a in (x, noise)
        )

    def coverage(cov):
        found = normeq.fit(x[..., None], 1 + 2 * x + noise, cov=cov).infer()
        return ((found.lower[:, 1] < 2) & (found.upper[:, 1] > 2)).mean()

    assert coverage(cov) == pytest.approx(0.95, abs=3.5 * np.sqrt(0.95 * 0.05 / fits))
    assert kind == "classical" or coverage("classical") < 0.9


def test_a_contrast_on_many_targets_makes_no_matrix_for_each():
    targets, k = 20_000, 30
    fit = normeq.fit(*problem(n=40, k=k, targets=(targets,)))
    fit.select(0).infer()  # SciPy is loaded.
    with traced_memory() as memory:
        assert fit.t_test(np.ones(k + 1)).pvalue.shape == (targets,)
        assert fit.f_test(np.eye(k + 1)[:2]).pvalue.shape == (targets,)
    assert memory.peak < 8 * targets * k


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({}, lambda fit: fit.t_test([1, 0]), r"must be \(3,\) or \(r, 3\): the intercept"),
        ({}, lambda fit: fit.f_test(np.eye(3), [1, 2]), "one for each row"),
        ({}, lambda fit: fit.infer(95), "between 0 and 1"),
        ({}, lambda fit: fit.interval(np.ones((1, K)), "mean"), "kind must be"),
        ({}, lambda fit: fit.summary(["a"]), "each of the 2 columns"),
        ({"cov": "HC1"}, lambda fit: fit.interval(np.ones((1, K)), "prediction"), "classical"),
        ({"ridge": 0}, lambda fit: fit.aic, "not valid with a ridge"),
        ({"singular": "minimum_norm"}, lambda fit: fit.infer(), "minimum_norm"),
        ({"ridge": 1, "cov": "HC0"}, None, "not valid with a ridge"),
        ({"cov": "hc1"}, None, "cov must be"),
        ({"cov": Cluster(CODES[1:])}, None, "one for each row"),
        ({"cov": Cluster(CODES, 3)}, None, "from 0 to 2, but that of row 0 is 4"),
        ({"cov": Cluster(CODES + 0.5)}, None, "not whole"),
        ({"cov": Cluster(CODES.astype(str))}, None, "np.unique"),
        ({"cov": NeweyWest(1, [None, *range(N - 1)])}, None, "row 0 is -1 or missing"),
    ],
)
def test_errors_name_the_cause(options, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(normeq.fit(*problem(), **options))


def test_an_absent_row_may_have_any_cluster():
    X, y = problem()
    y[0] = np.nan
    fit = normeq.fit(X, y, missing="drop", cov=Cluster([np.nan, *CODES[1:]]))
    assert_close(fit.cov, normeq.fit(X[1:], y[1:], cov=Cluster(CODES[1:])).cov, 1e-12)
