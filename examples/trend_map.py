"""A map of significant trends, from a cube in chunks that is never whole in memory."""

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

import normeq

# A cube from `xr.open_zarr` or `xr.open_mfdataset` is lazy in the same way.
coords = {
    "time": pd.date_range("1985", periods=480, freq="MS"),
    "lat": np.arange(82.5, -90, -15),
    "lon": np.arange(0.0, 360, 6),
}
rng, shape, chunks = da.random.default_rng(0), (480, 12, 60), (240, 6, 30)
weather = xr.DataArray(rng.normal(288, 0.8, shape, chunks=chunks), coords)
is_clear = xr.DataArray(rng.random(shape, chunks=chunks) > 0.1, coords)
decades = (weather.time.dt.year - 1985) / 10
cube = (weather + 0.3 * np.sin(np.radians(weather.lat)) ** 5 * decades).where(is_clear)

found = normeq.xarray.fit("time", cube, time_unit="3652.5D", infer=True, min_obs=120)
trend = found.sel(term="time").compute()

signs = xr.where(trend.pvalue < 0.01, xr.where(trend.estimate > 0, "+", "-"), ".")
print("  lat  a decade  where p < 0.01")
for lat in trend.lat.values:
    mean = float(trend.estimate.sel(lat=lat).mean())
    print(f"{lat:5.1f}  {mean:+8.3f}  {''.join(signs.sel(lat=lat).values)}")
