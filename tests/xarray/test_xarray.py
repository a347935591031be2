"""Labelled cubes, against one fit for each point; in memory, in chunks and on a cluster."""

import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr

import normeq

pytestmark = pytest.mark.filterwarnings("ignore::normeq.FitWarning")
DAYS = 300
CHUNKS = [None, {"lat": 2}, {"time": 150, "lon": 3}, {"time": 1}]


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def cube(seed=0, dims=("lat", "time", "lon")):
    rng = np.random.default_rng(seed)
    coords = {"time": pd.date_range("2000", periods=DAYS), "lat": [10, 20, 30], "lon": range(4)}
    values = rng.normal(280, 1, (DAYS, 3, 4)) + np.arange(DAYS)[:, None, None] / 100
    values[rng.random(values.shape) < 0.05] = np.nan
    values[:, 0, 0] = np.nan
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name="t").transpose(*dims)


def chunked(a, chunks):
    return a if chunks is None else a.chunk({d: n for d, n in chunks.items() if d in a.dims})


def never(*args, **options):
    raise AssertionError("Something was computed.")


@pytest.mark.parametrize("chunks", CHUNKS, ids=str)
def test_a_trend_is_that_of_statsmodels(chunks):
    y = cube()
    with dask.config.set(scheduler=never):
        found = normeq.xarray.fit("time", chunked(y, chunks), time_unit="365.25D", infer=True)
    assert all(bool(a.chunks) == bool(chunks) for a in found.data_vars.values())
    found = found.compute()
    assert found.estimate.dims == ("term", "lat", "lon")
    assert found.term.values.tolist() == ["Intercept", "time"]
    assert found.status[0, 0] == normeq.Status.TOO_FEW_ROWS
    for point in ({"lat": 10, "lon": 3}, {"lat": 30, "lon": 1}):
        design = sm.add_constant(np.arange(DAYS) / 365.25)
        theirs, ours = sm.OLS(y.sel(point).values, design, missing="drop").fit(), found.sel(point)
        expected = {"estimate": theirs.params, "stderr": theirs.bse, "pvalue": theirs.pvalues}
        expected |= {"n_obs": theirs.nobs, "sigma": theirs.scale**0.5, "r2": theirs.rsquared}
        expected |= {"lower": theirs.conf_int()[:, 0], "status": 0}
        for name, value in expected.items():
            np.testing.assert_allclose(ours[name], value, 1e-9, err_msg=name)


@pytest.mark.parametrize("chunks", CHUNKS, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov": normeq.Cluster(np.arange(DAYS) // 30), "infer": True},
        {
            "cov": [normeq.Cluster(np.arange(DAYS) // 30), normeq.Cluster(np.arange(DAYS) % 29)],
            "infer": True,
        },
        {"absorb": normeq.Effects(np.arange(DAYS) % 7), "infer": True},
        {"ridge": normeq.LeaveOneOut([1, 1e4]), "min_obs": 270},
        {"positive": True, "fit_intercept": False},
        {"columns": [True, False, True]},
    ],
    ids=lambda options: "-".join(options),
)
def test_cubes_regressed_on_a_cube_a_band_and_a_series(chunks, options):
    y, other = cube(), cube(1, ("lon", "lat", "time"))
    X = xr.Dataset({"cube": other.isel(lon=1, drop=True), "day": y.time.dt.day, "t": y.time})
    weights = xr.DataArray(np.random.default_rng(2).uniform(1, 2, (4, DAYS)), dims=("lon", "time"))
    given = {"time_unit": "1D", "weights": chunked(weights, chunks), **options}
    found = normeq.xarray.fit(chunked(X, chunks), chunked(y, chunks), **given).compute()
    given.pop("infer", None)
    left = normeq.xarray.residuals(X, chunked(y, chunks), **given)
    assert (left.dims, left.name, bool(left.chunks)) == (y.dims, "t", bool(chunks))
    options = {name: value for name, value in options.items() if name != "infer"}
    for i, j in [(1, 0), (2, 3)]:
        design, series = np.c_[X.cube[i], X.day, np.arange(DAYS)], y.values[i, :, j]
        fit = normeq.fit(design, series, weights=weights.values[j], missing="drop", **options)
        point = found.isel(lat=i, lon=j)
        assert point.status == fit.status
        np.testing.assert_allclose(point.estimate[-3:], fit.coef, 1e-9)
        residuals = fit.residuals(design, series, absorb=options.get("absorb"))
        np.testing.assert_allclose(left[i, :, j], residuals, atol=1e-9)
        if "stderr" in point:
            np.testing.assert_allclose(point.stderr, fit.infer().stderr, 1e-9)


@pytest.mark.parametrize("chunks", [None, {"time": 100}], ids=str)
def test_a_series_on_a_cube_keeps_float32_and_its_other_coordinates(chunks):
    X = cube().astype("f4").assign_coords(area=("lat", [3, 2, 1]), day=("time", range(DAYS)))
    y = cube(1).isel(lat=1, lon=1, drop=True).astype("f4")
    found = normeq.xarray.fit(chunked(X, chunks), y)
    assert set(found.coords) == {"term", "lat", "lon", "area"}
    assert found.estimate.dtype == found.compute().estimate.dtype == np.float32
    expected = normeq.fit(X[2, :, 3].values, y.values, missing="drop")
    np.testing.assert_allclose(found.estimate[:, 2, 3], [expected.intercept, *expected.coef], 1e-4)
    assert normeq.xarray.fit(y, chunked(y, chunks)).r2.compute() == 1


@pytest.mark.parametrize(
    ("time", "days"),
    [
        (np.array(["1700", "2000", "2200"], "M8[ns]"), [0, 109_572, 182_621]),
        (np.array(["0850", "0851", "2200"], "M8[s]"), [0, 365, 493_077]),
        (np.array(["NaT", "2000-01-02", "2000-01-05"], "M8[us]"), [np.nan, 0, 3]),
        (np.array([24, 36, 96], "m8[h]").astype("m8[s]"), [1, 1.5, 4]),
        (xr.date_range("2000", periods=3, freq="YS", calendar="noleap"), [0, 365, 730]),
        (pd.date_range("2021-03-27", periods=3, tz="Europe/Paris"), [0, 1, 1 + 23 / 24]),
        (pd.period_range("2001-01", periods=3, freq="M"), [0, 31, 59]),
        (pd.date_range("2001", periods=3, freq="MS").date, [0, 31, 59]),
    ],
)
def test_times_are_counted_from_the_first_in_the_unit_given(time, days):
    y = xr.DataArray(5 + 2 * np.nan_to_num(days), {"when": ("time", time)}, "time")
    np.testing.assert_allclose(normeq.xarray.fit("when", y, time_unit="1D").estimate, [5, 2])


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ("time", {}, "needs a unit"),
        ("time", {"time_unit": "1Y"}, "365.25D"),
        ("depth", {}, "no coordinate 'depth'"),
        ("lat", {}, "but not 'time'"),
        ("time", {"dim": "day"}, "no dimension 'day'"),
        (np.arange(DAYS), {}, "X must be"),
        (cube(1), {"time_unit": "1D"}, "X has none"),
        (cube(1).assign_coords(lat=[10, 20, 31]), {}, "equal coordinates"),
        (cube(1)[:, ::-1], {}, "equal coordinates"),
        (cube(1).astype(str), {}, "holds text"),
        (cube(1), {"ridge": [1, 2]}, "have no names"),
        (cube(1), {"ridge": 1, "infer": True}, "not valid with a ridge"),
        (cube(1), {"weights": np.ones(3)}, "one value for each 'time'"),
        (cube(1).assign_coords(sigma=0.995), {}, "has a variable 'sigma'"),
        (cube(1), {"columns": pd.Series({"other": True})}, "columns has the labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_named(X, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        normeq.xarray.fit(X, cube().chunk(lat=1), **options)


def test_weights_need_not_vary_along_the_rows():
    y, area = cube(), np.cos(np.radians(cube().lat))
    plain, weighted = (normeq.xarray.fit(cube(1), y, weights=w) for w in (None, area))
    xr.testing.assert_allclose(weighted.sigma, plain.sigma * area**0.5)


CLUSTER = """
import dask, dask.array as da, numpy as np, xarray as xr, normeq.xarray
from distributed import Client, LocalCluster

if __name__ == "__main__":
    # Nothing may be spilled to disk, and a worker that outgrows its limit fails the run.
    limits = {f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")}
    dask.config.set(limits | {"distributed.scheduler.allowed-failures": 0})
    options = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", threads_per_worker=1)
    with LocalCluster(n_workers=2, memory_limit="450MB", **options) as cluster, Client(cluster):
        noise = da.random.default_rng(0).random((1600, 300, 300), chunks=(100, 100, 100))
        trend = da.arange(1600.0, chunks=100)[:, None, None]
        values = da.where(noise < 0.05, np.nan, noise + trend)
        assert values.nbytes > 2 * 450e6
        y = xr.DataArray(values, {"time": np.arange(1600.0)}, ("time", "lat", "lon"))
        found = normeq.xarray.fit("time", y).compute()
        assert not found.status.any() and abs(found.estimate[1] - 1).max() < 2e-4
        assert abs(float(normeq.xarray.residuals("time", y).std()) - 0.95 / 12**0.5) < 1e-3
"""


def test_a_cube_larger_than_the_workers_memory(tmp_path):
    (script := tmp_path / "on_cluster.py").write_text(CLUSTER)
    subprocess.run([sys.executable, script], check=True, cwd=tmp_path, timeout=600)


def test_the_chunks_of_the_result_are_those_of_the_cube():
    y = xr.DataArray(da.zeros((200, 4000, 4000), chunks=(200, 100, 400)), dims=("time", "a", "b"))
    found = normeq.xarray.fit(xr.DataArray(np.arange(200), dims="time"), y)
    assert (found.chunksizes["a"], found.chunksizes["b"]) == ((100,) * 40, (400,) * 10)
