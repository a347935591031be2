"""`xarray.fit` and `xarray.residuals`."""

from collections.abc import Hashable
from typing import Any, Unpack

import numpy as np

from .._backend import replace
from .._input.covariance import keyed, keys_of
from .._input.extras import extra
from .._input.labels import check_last_labels
from .._input.options import Keywords, Options, check_inference, read_options
from .._input.ridge import LeaveOneOut, PerFit
from .._result.outcome import warn_of
from ._blocks import OF_FITS, Job

with extra("xarray"):
    import xarray as xr

    from ._cubes import TERM, Cubes, read_cubes


def fit(
    X: Hashable | xr.DataArray | xr.Dataset,
    y: xr.DataArray,
    dim: Hashable = "time",
    time_unit: Any = None,
    infer: bool = False,
    **options: Unpack[Keywords],
) -> xr.Dataset:
    """Fit a regression along one dimension, at each point of the others.

    Dimensions match by name. If any argument is chunked, so is the result, and nothing is computed.

    Args:
        X: The name of a coordinate of `y`, a `DataArray`, or a `Dataset` with a variable for each
            column.
        y: The response.
        dim: The dimension of the rows.
        time_unit: For a column of dates or durations, such as "1D" or "365.25D". Dates are counted
            from the first.
        infer: Whether to add the other fields of `Fit.infer`.
        **options: Those of `normeq.fit`, with `missing="drop"` by default. `weights` is a
            `DataArray`. Weights, cluster codes and times may also be arrays along `dim`.

    Returns:
        `estimate` along `term`, with "Intercept" first; and `status`, `n_obs`, `sigma` and `r2`.
    """
    cubes, job = _read(X, y, dim, time_unit, infer, options)
    dims = cubes.labels.dims[1:]
    coords = {name: a for name, a in cubes.labels.coords.items() if dim not in a.dims}
    if taken := [name for name in (*job.of_terms, *OF_FITS) if name in (*dims, *coords)]:
        raise ValueError(
            f"The result has a variable {taken[0]!r}, so rename that coordinate of the data."
        )
    if _is_chunked(cubes):
        from ._lazy import LazyCubes

        found = LazyCubes(cubes, job).results(job.results(job.fit(*_example(cubes, job))))
    else:
        result = job.fit(cubes.x, cubes.y, cubes.w)
        found = job.results(result)
        warn_of(result.status)
    terms = ["Intercept"] * (
        job.options.model.has_intercept and not job.options.absorb
    ) + cubes.names
    variables = {name: ((*dims, TERM)[: a.ndim], a) for name, a in found.items()}
    return xr.Dataset(variables, {**coords, TERM: terms}).transpose(TERM, ...)


def residuals(
    X: Hashable | xr.DataArray | xr.Dataset,
    y: xr.DataArray,
    dim: Hashable = "time",
    time_unit: Any = None,
    **options: Unpack[Keywords],
) -> xr.DataArray:
    """`y` less its fit, as for detrending. The arguments are those of `fit`, and gaps stay gaps."""
    cubes, job = _read(X, y, dim, time_unit, False, options)
    if _is_chunked(cubes):
        from ._lazy import LazyCubes

        dtype = job.fit(*_example(cubes, job)).coef.dtype
        values = LazyCubes(cubes, job).residuals(dtype)
    else:
        result = job.fit(cubes.x, cubes.y, cubes.w)
        values = job.residuals(result, cubes.x, cubes.y)
        warn_of(result.status)
    labelled = xr.DataArray(values, cubes.labels.coords, cubes.labels.dims, attrs=y.attrs)
    return labelled.rename(y.name).transpose(*y.dims, ...)


def _read(
    X: Any, y: Any, dim: Hashable, time_unit: Any, infer: bool, given: Any
) -> tuple[Cubes, Job]:
    options = read_options(**{"missing": "drop", **given})
    if infer:
        check_inference(options.model)
    ridge = options.ridge
    is_one = isinstance(ridge, LeaveOneOut) or not (isinstance(ridge, PerFit) or np.ndim(ridge))
    if not is_one or np.ndim(options.columns) > 1:
        raise ValueError(
            "The axes of a path of ridges, of PerFit or of several masks of columns have no names. "
            "Pass one ridge, LeaveOneOut or one mask, or else use normeq.fit on the arrays."
        )
    cubes = read_cubes(X, y, options.weights, dim, time_unit)
    check_last_labels("columns", options.columns, "X", tuple(cubes.names))
    batch = tuple(i for i, extent in enumerate(cubes.x.shape[1:-1], 1) if extent != 1)
    options = _with_plain_codes(options, y, dim)._replace(weights=None)
    return cubes, Job(options, cubes.storage, batch, bool(infer))


def _with_plain_codes(options: Options, y: xr.DataArray, dim: Hashable) -> Options:
    """The options, with any clusters, times or levels in memory."""

    def plain(codes: Any) -> Any:
        if np.shape(codes) != (y.sizes[dim],) or getattr(codes, "dims", (dim,)) != (dim,):
            raise ValueError(f"Clusters, times and levels must have one value for each {dim!r}.")
        if isinstance(codes, xr.DataArray):
            return xr.align(codes, y, join="exact", copy=False)[0].to_numpy()
        return codes

    cov = keyed(options.cov, [plain(key) for key in keys_of(options.cov)])
    sets = tuple(replace(effects, codes=plain(effects.codes)) for effects in options.absorb)
    return options._replace(cov=cov, absorb=sets)


def _is_chunked(cubes: Cubes) -> bool:
    return any(hasattr(a, "__dask_graph__") for a in cubes[:3])


def _example(cubes: Cubes, job: Job) -> list[Any]:
    """A block of one fit to ones. To fit it checks the types and the options, and is quick."""
    rows = cubes.y.shape[0] if keys_of(job.options.cov) or job.options.absorb else 1
    shape = (rows, *[1] * (cubes.y.ndim - 1))
    return [a if a is None else np.ones(shape + a.shape[len(shape) :], a.dtype) for a in cubes[:3]]
