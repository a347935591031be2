"""A fit that absorbs effects is the fit with a dummy for each level."""

import warnings

import numpy as np
import pytest

import normeq
from normeq import Cluster, Effects, NeweyWest, Status
from normeq._core.models.effects import projection

from ..helpers import assert_close, problem, some_weights
from ..libraries import host
from ..oracle import ExactCovariance, ExactFit

n = 60
FIRM, YEAR = np.arange(n) // 5, np.arange(n) * 7 % 4


def absorbing(xp, *codes):
    return [Effects(xp.asarray(each)) for each in codes]


def with_dummies(X, *codes):
    """The dummies come first, so that a column which they explain is the one aliased."""
    return np.column_stack([*(each[:, None] == np.unique(each)[1:] for each in codes), X])


def chain(firms, rng):
    """Each firm has three workers of its own, and shares one with the next firm."""
    own = np.repeat(np.arange(3 * firms), 2)
    movers = np.repeat(np.arange(firms - 1), 2)
    worker = np.r_[own, 3 * firms + movers]
    firm = np.r_[own // 3, movers + np.tile([0, 1], firms - 1)]
    return rng.permutation(worker.max() + 1)[worker], rng.permutation(firms)[firm]


@pytest.mark.parametrize("cov", ["classical", "HC1", NeweyWest(2)])
def test_every_statistic_is_that_of_the_dummies(xp, cov):
    (X, y), w = problem(n=n), some_weights(n)
    X, y = xp.stored(X + FIRM[:, None]), xp.stored(y + YEAR)
    sets = absorbing(xp, FIRM, YEAR)
    fit, design = xp.fit(X, y, weights=w, absorb=sets, cov=cov), with_dummies(X, FIRM, YEAR)
    full = normeq.fit(design.astype(float), y.astype(float), weights=w, cov=cov)
    for name in ("n_obs", "rank", "df_resid", "rss", "sigma", "r2", "r2_adj", "loglik", "aic"):
        assert_close(getattr(fit, name), getattr(full, name), 10 * xp.tol)
    for ours, theirs in zip((*fit.infer(), fit.vif), (*full.infer(), full.vif), strict=True):
        assert_close(ours, theirs[-2:], 100 * xp.tol)
    assert_close(xp.call(fit.predict, X, absorb=sets), full.predict(design), xp.tol)
    assert_close(xp.call(fit.score, X, y, absorb=sets).mse, full.score(design, y).mse, 10 * xp.tol)
    effects_alone = normeq.fit(design[:, :-2], y.astype(float), weights=w)
    assert_close(fit.r2_within, 1 - full.rss / effects_alone.rss, 10 * xp.tol)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_barely_connected_panel_keeps_the_promise(dtype):
    """Each link of a chain is fitted exactly, so the fit is that of the workers who stay."""
    rng = np.random.default_rng(0)
    worker, firm = chain(400, rng)
    X, y = problem(n=len(firm))
    effects = 100 * rng.normal(size=400).cumsum()[firm] + rng.normal(size=len(firm))[worker]
    X, y, stays = (
        (X + effects[:, None] / 50).astype(dtype),
        (y + effects).astype(dtype),
        slice(2400),
    )
    fit = normeq.fit(X, y, absorb=[Effects(worker), Effects(firm)], cov="HC1").check()

    X, y = X[stays].astype(float), y[stays].astype(float)
    exact = ExactFit(X[::2] - X[1::2], y[::2] - y[1::2], np.ones(1200) / 2, fit_intercept=False)
    tol = 1e-11 if dtype == np.float64 else 1e-4
    assert fit.df_resid == exact.df_resid
    assert_close(fit.coef, exact.coef, tol)
    assert_close(fit.rss, exact.rss, tol)
    # A pair's two scores are each half of their difference's.
    stderr = ExactCovariance(exact, "HC0").stderr(exact.combinations(np.eye(2)).whitened)
    assert_close(fit.infer().stderr, stderr * (len(firm) / fit.df_resid / 2) ** 0.5, 10 * tol)


def test_a_search_that_does_not_end_says_so(monkeypatch):
    worker, firm = chain(400, np.random.default_rng(0))
    monkeypatch.setattr(projection, "MOST_STEPS", 20)
    with pytest.warns(normeq.FitWarning, match="INACCURATE"):
        normeq.fit(*problem(n=len(firm)), absorb=[Effects(worker), Effects(firm)])


@pytest.mark.parametrize("hardness", ["collinear", "mostly effects", "offset", "close"])
def test_hard_columns_keep_the_promise(hardness):
    (X, y), w = problem(n=n), some_weights(n)
    if hardness == "collinear":
        X[:, 1] = X[:, 0] + 1e-8 * X[:, 1] + FIRM
    elif hardness == "mostly effects":
        X[:, 1] = 1e-9 * X[:, 1] + np.sin(FIRM) + YEAR / 3
    elif hardness == "offset":
        X, y = X + 1e9, y * 1e3 + 1e12
    else:
        y = X @ [0.3, 0.7] + np.sin(FIRM) + 1e-10 * y
    sets = [Effects(FIRM), Effects(YEAR)]
    fit = normeq.fit(X, y, weights=w, absorb=sets, cov="HC0").check()
    exact = ExactFit(with_dummies(X, FIRM, YEAR), y, w)
    terms = exact.combinations(np.eye(len(exact.beta))[-2:])
    np.testing.assert_allclose(fit.coef, exact.coef[-2:], rtol=1e-11)
    np.testing.assert_allclose(fit.rss, exact.rss, rtol=1e-9)
    stderr = ExactCovariance(exact, "HC0").stderr(terms.whitened)
    np.testing.assert_allclose(fit.infer().stderr, stderr, rtol=1e-9)


@pytest.mark.parametrize("noise", [3e-3, 1e-3, 1e-5])
@pytest.mark.parametrize("seed", range(3))
def test_a_close_fit_whose_levels_have_many_rows_keeps_the_promise(seed, noise):
    rng = np.random.default_rng(seed)
    (a, b), X = rng.integers(10, size=(2, 200_000)), rng.normal(size=(200_000, 2))
    y = X.sum(axis=1) + rng.normal(size=10)[a] + rng.normal(size=10)[b]
    y += noise * rng.normal(size=len(y))
    fit = normeq.fit(X, y, absorb=[Effects(a), Effects(b)]).check()
    expected, rss, *_ = np.linalg.lstsq(np.c_[np.ones(len(y)), with_dummies(X, a, b)], y)
    assert_close(fit.coef, expected[-2:], 1e-11)
    assert_close(fit.rss, rss[0], 1e-8)


def test_light_links_between_large_firms_keep_the_promise():
    """Sums over a firm's rows round off more than such a link weighs."""
    worker = np.repeat(np.arange(60_002), 2)
    firm = np.r_[np.repeat(np.arange(3), 40_000), 0, 1, 1, 2]
    (X, y), w = problem(n=len(firm)), some_weights(len(firm))
    w[-4:] *= 1e-7
    X, y = X + 30.0 * firm[:, None], y - 70.0 * firm
    fit = normeq.fit(X, y, weights=w, absorb=[Effects(worker), Effects(firm)]).check()
    root = (1 / w[:-4:2] + 1 / w[1:-4:2]) ** -0.5
    dx, dy = (X[:-4:2] - X[1:-4:2]) * root[:, None], (y[:-4:2] - y[1:-4:2]) * root
    assert_close(fit.coef, np.linalg.lstsq(dx, dy)[0], 1e-11)


@pytest.mark.parametrize("weight", [1e-10, 1e-18, 1e-26, 1e-34, 1e-100])
def test_a_link_of_almost_no_weight_is_fitted_exactly_or_flagged(weight):
    """The first row alone joins two panels, so the slopes are those of the other rows."""
    (X, y), w = problem(n=n), np.r_[weight, np.ones(n - 1)]
    year = np.r_[5, (YEAR + 4 * (FIRM >= 6))[1:]]
    X[0], y[0] = X[0] / weight**0.5, y[0] / weight**0.5
    with warnings.catch_warnings(action="ignore"):
        fit = normeq.fit(X, y, weights=w, absorb=[Effects(FIRM), Effects(year)])
    expected = np.linalg.lstsq(np.c_[np.ones(n), with_dummies(X, FIRM, year)][1:], y[1:])[0][-2:]
    if weight > 1e-14 or fit.status != Status.INACCURATE:
        assert_close(fit.check().coef, expected, 1e-11)


def test_a_column_that_the_effects_explain_is_aliased(xp):
    X, y = problem(n=n)
    age = 0.1 * (2000 + YEAR - np.sqrt(FIRM))
    X, sets = np.c_[age, X, X[:, 0] + FIRM], absorbing(xp, FIRM, YEAR)
    fit = xp.fit(X, y, absorb=sets)
    assert host(fit.aliased).tolist() == [True, False, False, True]
    assert_close(
        host(fit.coef)[1:3], normeq.fit(with_dummies(X[:, 1:3], FIRM, YEAR), y).coef[-2:], xp.tol
    )
    X[7, 0] += 1
    assert np.flatnonzero(np.isnan(host(xp.call(fit.predict, X, absorb=sets)))).tolist() == [7]


def test_rows_that_are_alone_are_dropped_repeatedly(xp):
    X, y = problem(n=n + 3)
    # Without the last row, the one before it is alone in its year, and then the third in its firm.
    firm, year = np.r_[FIRM, 12, 12, 13], np.r_[YEAR, 0, 4, 4]
    sets = absorbing(xp, firm, year)
    fit, rest = xp.fit(X, y, absorb=sets), normeq.fit(with_dummies(X[:n], FIRM, YEAR), y[:n])
    assert (int(fit.n_obs), int(fit.n_absent), int(fit.rank)) == (n, 3, rest.rank)
    assert np.isnan(host(xp.call(fit.predict, X, absorb=sets))).tolist() == [False] * n + [True] * 3


def test_levels_that_no_rows_connect_cost_less_and_predict_nothing():
    X, y = problem(n=n)
    year = YEAR + 4 * (FIRM // 4)
    fit = normeq.fit(X, y, absorb=[Effects(FIRM), Effects(year)])
    assert fit.rank == 2 + np.linalg.matrix_rank(
        np.c_[np.ones(n), with_dummies(X[:, :0], FIRM, year)]
    )
    new = [Effects([0, 0, 4, 12, -1]), Effects([3, 4, 4, 0, 0])]
    assert np.isnan(fit.predict(X[:5], absorb=new)).tolist() == [False, True, False, True, True]


def test_three_sets_predict_only_what_they_determine():
    rng = np.random.default_rng(0)
    (X, y), (age, year) = problem(n=200), rng.integers(5, size=(2, 200))
    codes = age, year, 4 + year - age
    fit = normeq.fit(X, y, absorb=list(map(Effects, codes)))
    with pytest.warns(normeq.FitWarning):
        full = normeq.fit(with_dummies(X, *codes), y)
    assert_close(fit.coef, full.coef[-2:], 1e-11)
    assert fit.rank == full.rank + 1  # The trend that all three share is not found.
    new = [Effects([1, 1]), Effects([2, 2]), Effects([5, 4])]
    assert np.isnan(fit.predict(X[:2], absorb=new)).tolist() == [False, True]


def test_each_target_and_table_has_rows_of_its_own():
    X, y = problem(2, n=n, targets=(3,))
    y[0, :4, 1], X[1, 10] = np.nan, np.nan
    firm = np.stack([FIRM, FIRM[::-1] // 2])
    fit = normeq.fit(X, y, absorb=[Effects(firm), Effects(YEAR)], missing="drop")
    assert fit.n_obs.tolist() == [[n, n - 5, n], [n - 1] * 3]
    for i, j in np.ndindex(2, 3):
        with warnings.catch_warnings(action="ignore"):
            full = normeq.fit(with_dummies(X[i], firm[i], YEAR), y[i, :, j], missing="drop")
        assert_close(fit.coef[i, j], full.coef[-2:], 1e-11)
        assert_close(fit.sigma[i, j], full.sigma, 1e-11)


@pytest.mark.parametrize("cluster", ["firm", "year", "other"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_it_agrees_with_pyfixest(cluster, weights):
    with warnings.catch_warnings(action="ignore"):
        pyfixest, pd = pytest.importorskip("pyfixest"), pytest.importorskip("pandas")
        rng, (X, y) = np.random.default_rng(1), problem(n=900)
        codes = {
            name: rng.integers(size, size=900)
            for name, size in [("firm", 300), ("year", 9), ("other", 30)]
        }
        data = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "w": some_weights(900), **codes})
        formula = "y ~ a + b | firm + year"
        # Clustered by an absorbed column's name, pyfixest 0.60 may count the wrong set as nested.
        data["copy"] = data[cluster]
        theirs = pyfixest.feols(formula, data, vcov={"CRV1": "copy"}, weights=weights)
    ours = normeq.frame.fit(data, formula, cov=Cluster(cluster), weights=weights)
    assert ours.fit.n_obs == theirs._N < 900
    for name, expected in [
        ("estimate", theirs.coef()),
        ("stderr", theirs.se()),
        ("pvalue", theirs.pvalue()),
    ]:
        np.testing.assert_allclose(ours.table()[name], expected, rtol=1e-5, atol=1e-12)
    np.testing.assert_allclose(
        [ours.fit.r2, ours.fit.r2_within], [theirs._r2, theirs._r2_within], 1e-6
    )


def test_two_way_clusters_agree_with_statsmodels(xp):
    import statsmodels.api as sm

    X, y = problem(n=n, seed=3)
    fit = xp.fit(X, y, cov=[Cluster(xp.asarray(FIRM)), Cluster(xp.asarray(YEAR))])
    options = {"groups": np.c_[FIRM, YEAR]}
    theirs = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds=options, use_t=True)
    assert_close(fit.cov, theirs.cov_params(), 10 * xp.tol)
    assert_close(fit.infer().pvalue, theirs.pvalues, 100 * xp.tol)


@pytest.mark.parametrize("order", [1, -1])
def test_nested_two_way_clusters_test_only_what_the_larger_ones_allow(xp, order):
    """Counties within three states have the covariance of the states, whose rank is 2."""
    X, y = problem(20, n=600, k=3)
    county = np.random.default_rng(0).integers(30, size=600)
    states, counties = (Cluster(xp.asarray(codes)) for codes in (county % 3, county))
    fit, by_state = xp.fit(X, y, cov=[states, counties][::order]), xp.fit(X, y, cov=states)
    slopes = xp.asarray(np.eye(4)[1:])
    assert np.isnan(host(fit.f_test(slopes).statistic)).all()
    assert_close(
        fit.f_test(slopes[:2, :]).pvalue, by_state.f_test(slopes[:2, :]).pvalue, 1e3 * xp.tol
    )


def test_a_negative_two_way_variance_is_nan():
    # The scores cancel within each row and each column of a chessboard, but not within a square.
    a, b = np.divmod(np.arange(32) // 2, 4)
    y = 5.0 + (-1) ** (a + b)
    fit = normeq.fit(np.empty((32, 0)), y, cov=[Cluster(a), Cluster(b)]).check()
    assert fit.infer().estimate == 5
    assert np.isnan(fit.infer().stderr)


def summary(X, y, w, dummies):
    """A function of every part of a fit, by absorbing or by dummies."""
    sets = [Effects(FIRM), Effects(YEAR)] if dummies is None else None
    X = X if dummies is None else normeq._backend.backend_of(X).concat([dummies, X], axis=1)
    fit = normeq.fit(X, y, weights=w, absorb=sets, cov="HC1")
    parts = fit.coef[-2:], fit.infer().stderr[-2:], fit.r2, fit.predict(X, absorb=sets)[:3]
    return sum((part**2).sum() for part in parts)


@pytest.mark.only("jax", "torch")
def test_derivatives_are_those_of_the_dummies(xp):
    (X, y), w = problem(n=n), some_weights(n)
    *args, dummies = map(xp.asarray, (X, y, w, with_dummies(X[:, :0], FIRM, YEAR)))
    if xp.name == "jax":
        import jax

        def derivatives(dummies):
            return jax.jit(jax.grad(lambda *a: summary(*a, dummies), (0, 1, 2)))(*args)
    else:
        import torch

        def derivatives(dummies):
            def of_weights(w):
                return summary(*args[:2], w, dummies)

            first = torch.func.grad(lambda *a: summary(*a, dummies), (0, 1, 2))(*args)
            with warnings.catch_warnings(action="ignore"):  # Of torch's own use of jit.script.
                forward = torch.func.jvp(of_weights, (args[2],), (args[1],))[1]
            return *first, forward, torch.autograd.functional.vhp(of_weights, args[2], args[1])[1]

    for ours, theirs in zip(derivatives(None), derivatives(dummies), strict=True):
        assert_close(ours, theirs, 100 * xp.tol)


@pytest.mark.only("jax")
def test_under_jit_and_vmap_with_traced_codes(xp):
    import jax

    X, y = problem(2, n=n)
    firm = np.stack([FIRM, FIRM[::-1] // 2])

    def slopes(X, y, firm, n_levels=12):
        return normeq.fit(X, y, absorb=[Effects(firm, n_levels), Effects(YEAR)]).coef

    assert_close(xp.call(jax.jit(jax.vmap(slopes)), X, y, firm), slopes(X, y, firm), xp.tol)
    with pytest.raises(TypeError, match="Give n_levels"):
        xp.call(jax.jit(slopes, static_argnums=3), X, y, firm, None)


def absorbed(X, y, **options):
    return normeq.fit(X, y, **{"absorb": Effects(FIRM), **options})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: absorbed(X, y, absorb=FIRM), "must be normeq.Effects"),
        (lambda X, y: absorbed(X, y, absorb=Effects(FIRM[1:])), "one for each row"),
        (lambda X, y: absorbed(X, y, absorb=Effects(FIRM, 3)), "from 0 to 2"),
        (lambda X, y: absorbed(X, y, absorb=Effects(FIRM + 10**9)), "Number the levels from 0"),
        (lambda X, y: absorbed(X, y, cov="HC3"), "HC3 needs the leverage"),
        (lambda X, y: absorbed(X, y, ridge=normeq.LeaveOneOut([1])), "needs the leverage"),
        (lambda X, y: absorbed(X, y).interval(X), "interval needs the leverage"),
        (lambda X, y: absorbed(X, y).influence(X, y), "influence needs the leverage"),
        (lambda X, y: absorbed(X, y).predict(X), "absorbed 1 set of effects"),
        (lambda X, y: normeq.fit(X, y).predict(X, absorb=Effects(FIRM)), "absorbed 0 sets"),
        (lambda X, y: normeq.fit(X, y).r2_within, "Only a fit with absorb="),
        (lambda X, y: normeq.fit_groups(X, y, YEAR, absorb=Effects(FIRM)), "in groups"),
        (lambda X, y: normeq.fit_rolling(X, y, 9, absorb=Effects(FIRM)), "in windows"),
        (lambda X, y: normeq.fit_scan(X, y, absorb=Effects(FIRM)), "in a scan"),
        (lambda X, y: normeq.fit_chunks([(X, y)], absorb=Effects(FIRM)), "in a stream"),
        (lambda X, y: normeq.fit(X, y, cov=[Cluster(FIRM)] * 3), "As a list, cov must be"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(*problem(n=n))


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_panel_of_singletons_has_too_few_rows(rows):
    with pytest.warns(normeq.FitWarning):
        fit = normeq.fit(*problem(n=rows), absorb=Effects(np.arange(rows)))
    assert fit.status == Status.TOO_FEW_ROWS
