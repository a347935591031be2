"""Fitting a `Case` through its entry point, and reading every result off the fit."""

import functools
import itertools
import operator

import numpy as np

import normeq

from .combinations import RIDGES
from .helpers import MEMBERS
from .libraries import host

LEVEL = 0.9


def fit(plan, X, y, *, levels=None, **options):
    return normeq.fit(X, y, absorb=effects(plan, levels), **options)


def effects(plan, levels):
    return [normeq.Effects(levels[i, :], count) for i, count in enumerate(plan.levels)]


def groups(plan, X, y, *, codes, **options):
    return normeq.fit_groups(X, y, codes, n_groups=len(plan.parts), **options)


def rolling(plan, X, y, **options):
    return normeq.fit_rolling(X, y, plan.window, halflife=plan.halflife, **options)


def scan(plan, X, y, *, weights, **options):
    weights = None if weights is None else weights[0, ...]
    return normeq.fit_scan(X[..., -1].mT, y[0, ...], X[0, :, :-1], weights=weights, **options)


def lstsq(plan, X, y, **_):
    return normeq.lstsq(X, y)


def merged(plan, X, y, *, weights, missing, precision, cov, **options):
    parts = [
        normeq.moments(X, y, weights=w, missing=missing, precision=precision)
        for X, y, w in cut(plan, X, y, weights)
    ]
    rng = np.random.default_rng(plan.parts)
    while len(parts) > 1:
        pair = [parts.pop(rng.integers(len(parts))) for _ in range(2)]
        parts.append(operator.add(*pair))
    return parts[0].fit(**options)


def chunks(plan, X, y, *, weights, **options):
    pieces = cut(plan, X, y, weights)
    return normeq.fit_chunks((p[:2] if weights is None else p for p in pieces), **options)


def dask(plan, X, y, **options):
    import dask
    import dask.array as da

    import normeq.dask

    X = da.from_array(X, {X.ndim - 2: tuple(filter(None, plan.parts)), X.ndim - 1: 2})
    with dask.config.set(scheduler="synchronous"):
        return normeq.dask.fit(X, da.from_array(y, {X.ndim - 2: plan.n // 2 + 1}), **options)


ENTRY_POINTS = {f.__name__: f for f in (fit, groups, rolling, scan, lstsq, merged, chunks, dask)}
ENTRY_POINTS["expanding"] = rolling


def cut(plan, *arrays):
    for start, stop in itertools.pairwise([0, *itertools.accumulate(plan.parts)]):
        rows = (*[slice(None)] * bool(plan.batch), slice(start, stop), ...)
        yield tuple(None if a is None else a[rows] for a in arrays)


def covariance(plan, keys):
    if plan.cov == "NeweyWest":
        return normeq.NeweyWest(plan.lags, keys)
    if plan.is_two_way:
        return [normeq.Cluster(keys[i, :]) for i in range(2)]
    return normeq.Cluster(keys) if plan.cov == "Cluster" else plan.cov


@functools.lru_cache(maxsize=1)
def fitter(plan, is_traced):
    """A function of the arrays alone, so that the cases of one plan compile once."""

    def fit_arrays(X, y, keys, ridge, **arrays):
        kind = {"per fit": normeq.PerFit, "leave-one-out": normeq.LeaveOneOut}.get(plan.solver)
        return ENTRY_POINTS[plan.entry](
            plan,
            X,
            y,
            fit_intercept=plan.fit_intercept,
            missing=plan.missing,
            singular="minimum_norm" if plan.solver == "minimum_norm" else "drop",
            rank_tol=plan.rank_tol,
            min_obs=plan.min_obs,
            positive=plan.solver == "positive",
            precision=plan.precision,
            cov=covariance(plan, keys),
            ridge=kind(ridge) if kind else ridge,
            **arrays,
        )

    if is_traced:
        import jax

        return jax.jit(fit_arrays)
    return fit_arrays


def as_given(case):
    """X, y, the weights and the new rows, in the shapes that a user would pass."""
    plan = case.plan
    y = case.y if plan.targets else case.y[..., 0]
    w = case.w if plan.targets and plan.weights == "weights per target" else case.w[..., 0]
    X, y, w, new_X = (a if plan.batch else a[0] for a in (case.X, y, w, case.new_X))
    return X, y, {None: None, "mask": w != 0}.get(plan.weights, w), new_X


def with_given_axes(plan, values):
    """Values for each table, part and target, without the axes that the fits lack."""
    has_axis = plan.batch, plan.entry == "groups" or plan.is_windowed, plan.targets
    return values[(*(slice(None) if has else 0 for has in has_axis), ...)]


def ridge_as_given(case):
    plan = case.plan
    if plan.solver == "per fit":
        return with_given_axes(plan, case.ridge_per_fit)
    if plan.solver not in RIDGES:
        return None
    return case.ridge[0, ...] if plan.solver == "ridge" else case.ridge


def fit_case(xp, case):
    plan, (X, y, weights, _) = case.plan, as_given(case)
    arrays = {"ridge": ridge_as_given(case)}
    arrays |= {} if case.groups is None else {"codes": case.groups}
    arrays |= {"columns": with_given_axes(plan, case.columns)} if plan.has_columns else {}
    arrays |= {"levels": case.levels} if plan.levels else {}
    arrays |= {"time": case.time} if plan.time else {}
    function = fitter(plan, plan.jit and xp.name == "jax")
    return xp.call(function, X, y, case.keys, weights=weights, **arrays)


def of_scan(plan, fitted):
    names = *MEMBERS, "n_absent", "vif", "loglik", "aic", "bic"
    return {name: getattr(fitted, name) for name in names} | {"infer": fitted.infer(LEVEL)}


def of_lstsq(plan, found):
    coef, rank, status = map(host, (found.solution, found.rank, found.status))
    if plan.targets:  # A target that failed has no rank of its own.
        coef, rank = coef.mT, np.where(status < normeq.Status.NONFINITE, rank[..., None], 0)
    return {"coef": coef, "rss": found.rss, "rank": rank, "status": status}


PARTIAL_RESULTS = {"scan": of_scan, "lstsq": of_lstsq}


def results(xp, case):
    """Every result by name, in NumPy, with the four axes of a `Place` first.

    In the results for rows, the rows take the place of the groups or windows.
    """
    plan, fitted = case.plan, fit_case(xp, case)
    is_path, has_parts = plan.solver == "path", plan.entry == "groups" or plan.is_windowed
    if plan.entry in PARTIAL_RESULTS:
        found = PARTIAL_RESULTS[plan.entry](plan, fitted)
        return with_all_axes(found, case.shape, (False, plan.batch, False, plan.targets))
    X, y, w, new_X = (a[None] if is_path and a is not None else a for a in as_given(case))
    codes = {} if case.groups is None else {"groups": case.groups}
    codes |= {"absorb": effects(plan, case.levels)} if plan.levels else {}

    of_fits = {name: getattr(fitted, name) for name in (*MEMBERS, "n_absent", "ridge")}
    if plan.solver == "leave-one-out":
        of_fits["loo_mse"] = fitted.loo_mse
    of_rows = {
        "predict": xp.call(fitted.predict, new_X, **codes),
        "residuals": xp.call(fitted.residuals, X, y, **codes),
    }
    if plan.levels:
        of_fits["r2_within"], of_rows["fitted"] = (
            fitted.r2_within,
            xp.call(fitted.predict, X, **codes),
        )
    if plan.is_windowed:
        of_rows["forecast"] = xp.call(fitted.predict, new_X, lag=plan.lag)
    else:
        of_fits["score"] = xp.call(fitted.score, X, y, w, **codes)
    if plan.has_inference:
        for name in (
            "cov",
            "fvalue",
            "f_pvalue",
            "vif",
            *["loglik", "aic", "bic"] * (not plan.halflife),
        ):
            of_fits[name] = getattr(fitted, name)
        of_fits["infer"] = fitted.infer(LEVEL)
        of_fits["t_test"] = xp.call(fitted.t_test, case.contrasts, case.values, LEVEL)
        of_fits["f_test"] = xp.call(fitted.f_test, case.contrasts[:2], case.values[:2])
    if plan.has_inference and not plan.levels:
        for kind in ("confidence", "prediction")[: 1 + (plan.cov == "classical")]:
            of_rows[kind] = xp.call(fitted.interval, new_X, kind, LEVEL, **codes)
        if not plan.is_windowed:
            of_rows["influence"] = xp.call(fitted.influence, X, y, w, **codes)

    penalties, batch, _, targets = case.shape
    has_axis = is_path, plan.batch, has_parts, plan.targets
    found = with_all_axes(of_fits, case.shape, has_axis)
    has_axis = is_path, plan.batch, True, plan.targets
    return found | with_all_axes(of_rows, (penalties, batch, plan.n, targets), has_axis)


def with_all_axes(named, shape, has_axis):
    """The arrays, with a name like "infer.stderr" for each field of a named tuple."""
    given, found = tuple(itertools.compress(shape, has_axis)), {}
    for name, result in named.items():
        fields = result._asdict().items() if hasattr(result, "_fields") else [(None, result)]
        for field, values in fields:
            a = host(values)
            assert a.shape[: len(given)] == given, f"{name} has shape {a.shape}, not {given}"
            found[f"{name}.{field}" if field else name] = a.reshape(shape + a.shape[len(given) :])
    return found
