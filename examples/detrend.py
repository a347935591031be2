"""A library function that takes any library's arrays, and gives back the same kind."""

import importlib
import sys

from array_api_compat import array_namespace, device

import normeq


def detrend(series):
    """Remove the straight line from each series along the first axis. Gaps stay gaps."""
    time = array_namespace(series).arange(
        series.shape[0], dtype=series.dtype, device=device(series)
    )
    return normeq.fit(time, series, missing="drop").residuals(time, series)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["numpy"]:  # Such as jax.numpy, torch or array_api_strict.
        flat = detrend(importlib.import_module(name).asarray([1.0, 4.0, float("nan"), 8.0, 9.0]))
        print(type(flat).__module__, flat)
        assert abs(float(flat[1]) - 0.5) < 1e-5
