"""A scan gives what one full fit for each column does."""

import numpy as np
import pytest
import statsmodels.api as sm

import normeq
from normeq import Status

from ..helpers import assert_close, problem, some_weights, traced_memory
from ..libraries import host

EAGER = pytest.mark.only("numpy", "strict", "torch")
pytestmark = pytest.mark.filterwarnings("ignore::normeq.FitWarning")
ROWS, COLUMNS = 300, 9  # More than one block of rows.
SCALARS = ("status", "n_obs", "n_absent", "rank", "df_resid", "rss", "sigma", "r2", "r2_adj", "aic")


def study(targets=()):
    """Among the columns are a constant, a control, and one that is nearly a control."""
    controls, y = problem(n=ROWS, k=3, targets=targets)
    G = np.random.default_rng(1).integers(3, size=(ROWS, COLUMNS)).astype(float)
    G[:, 1], G[:, 2], G[:, 3] = 2, controls[:, 0], controls[:, 1] + G[:, 3] / 2**10
    G[:, 4] += 2**12
    return G.astype(np.float32).astype(float), (y.T + G[:, 0]).T, controls


def assert_full_models(xp, fit, G, y, controls, **options):
    X = np.ma.dstack([np.broadcast_to(controls, (G.shape[1], *controls.shape)), G.T])
    if np.ndim(options.get("weights")) > 1:
        options["weights"] = options["weights"][None]
    full = normeq.fit(X.astype(xp.dtype), xp.stored(y)[None], **options)
    for name in SCALARS:
        assert_close(getattr(fit, name), getattr(full, name), 10 * xp.tol)
    assert host(fit.aliased).tolist() == full.aliased[..., -1:].tolist()
    tests = full.infer()
    for ours, theirs in [(fit.vif, full.vif), *zip(fit.infer(), tests, strict=True)]:
        theirs = theirs[..., -1:]
        np.testing.assert_allclose(host(ours), theirs, rtol=1000 * xp.tol, atol=1e-30)
    np.testing.assert_allclose(host(fit.fvalue), tests.tvalue[..., -1] ** 2, rtol=1000 * xp.tol)


@pytest.mark.essential
def test_each_column_has_the_results_of_its_full_model(xp):
    G, y, controls = study()
    fit = xp.call(normeq.fit_scan, G, y, controls)
    assert (fit.shape, tuple(fit.coef.shape)) == ((COLUMNS,), (COLUMNS, 1))
    assert np.flatnonzero(host(fit.aliased)).tolist() == [1, 2]
    assert_full_models(xp, fit, G, y, controls)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_the_tests_are_those_of_statsmodels(cov):
    G, y, controls = study()
    found = normeq.fit_scan(G, y, controls, cov=cov).infer()
    for j in (0, 4, 8):
        model = sm.OLS(y, sm.add_constant(np.c_[controls, G[:, j] - G[0, j]]))
        theirs = model.fit(cov_type=cov.replace("classical", "nonrobust"), use_t=True)
        expected = theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues
        np.testing.assert_allclose(np.ravel(found)[j::COLUMNS][:4], np.array(expected)[:, -1], 1e-9)


@EAGER
@pytest.mark.parametrize("targets", [(), (2, 2)], ids=len)
@pytest.mark.parametrize("weights", [None, "rows", "targets"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"missing": "drop"},
        {"fit_intercept": False, "rank_tol": 1e-2},
        {"precision": "extended"},
        {"cov": "HC1", "missing": "drop"},
        {"cov": normeq.Cluster(np.arange(ROWS) % 17)},
        {"cov": normeq.NeweyWest(3)},
    ],
    ids=str,
)
def test_gaps_weights_targets_and_robust_errors(xp, targets, weights, options):
    G, y, controls = study(targets)
    G[5, 6], G[270, 7] = np.nan, np.inf
    y.flat[11] = np.nan if targets or "missing" in options else y.flat[11]
    if weights:
        w = some_weights(*(y.shape if weights == "targets" else (ROWS,)))
        w[270] = 0
        options = options | {"weights": w}
    fit = xp.call(normeq.fit_scan, G, y, controls, **options)
    assert_full_models(xp, fit, G, y, controls, **options)


@pytest.mark.parametrize("kind", ["none", "trap", "powers", "masked", "exact"])
def test_hard_controls_and_masked_entries(xp, kind):
    G, y, controls = study()
    G, controls = (
        G[:, [0, 1, 5, 6, 7, 8, 8, 8, 8]],
        {
            "none": controls[:, :0],
            "trap": 1.0 * (np.arange(ROWS)[:, None] % 3 == np.arange(3)),
            "powers": xp.stored(np.linspace(1, 2, ROWS)[:, None] ** [1, 2, 3]),
        }.get(kind, controls),
    )
    y = G[:, 0] + 2 * controls[:, 0] + y / 2**12 if kind == "exact" else y
    given = np.ma.array(G, mask=np.eye(ROWS, COLUMNS, 4)) if kind == "masked" else G
    fit = xp.call(normeq.fit_scan, given, y, controls if controls.size else None)
    assert_full_models(xp, fit, given, y, controls)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("targets", [(), (2,)])
def test_gaps_are_dropped_where_only_the_scanned_columns_have_any(xp, cov, targets):
    G, y, controls = study(targets)
    G[5, 6] = np.nan
    fit = xp.call(normeq.fit_scan, G, y, controls, missing="drop", cov=cov)
    assert (host(fit.n_obs)[6] == ROWS - 1).all()
    assert_full_models(xp, fit, G, y, controls, missing="drop", cov=cov)


def test_a_memory_map_of_int8_is_read_in_blocks(tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "G.npy", rng.integers(3, size=(1000, 60_000), dtype=np.int8))
    G, controls = np.load(tmp_path / "G.npy", mmap_mode="r"), rng.normal(size=(1000, 10))
    y = controls[:, 0] + G[:, -1] + rng.normal(size=1000)
    with traced_memory() as memory:
        fit = normeq.fit_scan(G, y, controls)
    assert memory.peak - memory.kept < G.nbytes / 10 + 64e6  # In float64, G would take 480 MB.
    assert np.argmin(fit.check().infer().pvalue) == 59_999
    expected = normeq.fit(np.c_[controls, G[:, -1]], y).coef[-1:]
    assert_close(fit.coef[-1], expected, 1e-12)


def test_integers_that_floats_cannot_hold_are_inaccurate():
    G, y, controls = study()
    G = G[:, [0, 5]].astype(int) + np.array([0, 2**60])
    assert normeq.fit_scan(G, y, controls).status.tolist() == [Status.OK, Status.INACCURATE]


def test_what_a_scan_cannot_do_is_refused():
    G, y, controls = study()
    fit = normeq.fit_scan(G, y, controls)
    assert "Fits: 9" in str(fit.summary())
    assert "Std. error" in str(fit.select(0).summary())
    for call in (lambda: fit.predict(G[:, 0]), lambda: fit.select(0).influence(G[:, 0], y)):
        with pytest.raises(TypeError, match="cannot predict"):
            call()
    for options in ({"ridge": 1.0}, {"positive": True}, {"columns": [True]}):
        with pytest.raises(ValueError, match="one slope at a time"):
            normeq.fit_scan(G, y, controls, **options)
    with pytest.raises(ValueError, match="needs the 300 rows"):
        normeq.fit_scan(G, y, controls.T)
    assert normeq.fit_scan(G[:, :0], y, controls).shape == (0,)
