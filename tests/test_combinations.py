"""No wrong answer with a good status: seeded combinations, against exact arithmetic.

`combinations.py` draws a case, `entry_points.py` fits it, and `checks.py` holds some of its fits to
`oracle.py`, within `tolerances.py`. To run one again: `--seeds 1234:1235`, with its `--backend`.
"""

import contextlib
import dataclasses

import numpy as np
import pytest

from normeq import Status
from normeq._backend import backend_of

from . import checks, entry_points
from .combinations import FIT_LIMITS, RIDGES, STREAMS, STRIDE, Place, draw_case, edge_rows
from .libraries import host
from .tolerances import Expected

DEFAULT_SEEDS = {"numpy": range(150), "strict": range(24), "torch": range(50), "jax": (0, 6, 12)}
DEFAULT_SEEDS["cupy"] = DEFAULT_SEEDS["strict"]
ORACLE_WORK = 60_000  # The rows times the squared terms that a case may spend on sampled fits.
MOST_SAMPLED = 8


def pytest_generate_tests(metafunc):
    config = metafunc.config
    pairs = [
        pytest.param(xp, seed, id=f"{name}-{seed}")
        for name, xp in config.libraries.items()
        for seed in config.getoption("seeds") or DEFAULT_SEEDS[name]
    ]
    metafunc.parametrize(("xp", "seed"), pairs)


def test_every_result_keeps_the_promise(xp, seed, pytestconfig):
    reports = []
    for data_set in range(pytestconfig.getoption("data_sets")):
        case = draw_case(
            seed + data_set * STRIDE, has_float64=xp.has_float64, has_dask=xp.name == "numpy"
        )
        title = f"--seeds {case.seed}:{case.seed + 1} on {xp.name}: {case.plan}"
        try:
            faults = faults_of_case(xp, case)
        except Exception as error:
            error.add_note("\n".join([title, *reports]))
            raise
        reports += [title, *faults] if faults else []
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)


@pytest.fixture(autouse=True)
def forget_compiled_code(xp, pytestconfig):
    """Each compiled function holds memory maps, and a process may have only so many."""
    yield
    if xp.name == "jax" and pytestconfig.getoption("seeds"):
        import jax

        entry_points.fitter.cache_clear()
        jax.clear_caches()


@contextlib.contextmanager
def tiles_for(xp, case):
    """Every third case has small tiles, so that little data is cut up in the ways that much is."""
    with pytest.MonkeyPatch.context() as patch:
        if case.seed % 3 == 2 and xp.name != "jax":  # JAX would reuse what it has compiled.
            tuning = backend_of(xp.asarray(0.0)).tuning
            rng, entries = np.random.default_rng([4, case.seed]), np.prod(case.shape) * case.plan.n
            for name in ("working", "row_tile", "solved", "recomputed", "widened"):
                share = rng.choice([1 / 2, 1 / 10, 1 / 50])
                elements = max(share * entries * (case.plan.k + 1), 64)
                patch.setattr(tuning, f"{name}_elements", min(elements, 2**19))
        yield


def faults_of_case(xp, case):
    with tiles_for(xp, case):
        results, plan = entry_points.results(xp, case), case.plan
    wrong_types = {
        name for name, a in results.items() if a.dtype.kind == "f" and a.dtype != plan.dtype
    }
    faults = [f"  not {plan.dtype}: {sorted(wrong_types)}"] if wrong_types else []
    is_inaccurate = results["status"] == Status.INACCURATE
    may_be_mended = plan.entry in STREAMS and plan.precision == "auto"
    for place in sampled_places(case, is_inaccurate):
        if may_be_mended and is_inaccurate[place]:
            continue
        expected = Expected(case, place, results)
        if found := faults_of_fit(xp, expected):
            kinds = ", ".join(case.kinds[place.table])
            faults.append(f"  {place}, {len(expected.rows)} rows present; {kinds}")
            faults += [f"    {fault}" for fault in found]
    if may_be_mended and is_inaccurate.any():
        # Chunks that were healthy alone may be too rough together, until precision is extended.
        extended = dataclasses.replace(plan, precision="extended")
        found = faults_of_case(xp, dataclasses.replace(case, plan=extended))
        faults += ['  and with precision="extended":', *found] if found else []
    return faults


def sampled_places(case, is_inaccurate):
    """The first and last fits, one that is `INACCURATE`, then others at edges and at random."""
    plan, rng = case.plan, np.random.default_rng([3, case.seed])
    edges = [{0, size - 1, *FIT_LIMITS, *np.subtract(FIT_LIMITS, 1)} for size in case.shape]
    if plan.is_windowed:
        rows = edge_rows(plan)
        edges[2] |= {*rows, *rows + (plan.window or 1) - 1, plan.least_rows - 1, plan.least_rows}
    edges = [sorted(i for i in e if i < size) for e, size in zip(edges, case.shape, strict=True)]
    places = [np.zeros(4, int), np.subtract(case.shape, 1), [rng.choice(e) for e in edges]]
    places += list(rng.permutation(np.argwhere(is_inaccurate))[:1])
    if plan.entry == "groups":
        places.append([0, 0, np.argmax(plan.parts), 0])
    work = len(case.rows_of(Place(*places[1]))) * (plan.k + 2) ** 2
    for i in range(min(ORACLE_WORK // max(work, 1), MOST_SAMPLED) - 2):
        places.append(rng.integers(case.shape) if i % 2 else [rng.choice(e) for e in edges])
    return sorted({Place(*map(int, place)) for place in places})


def faults_of_fit(xp, expected):
    case, plan = expected.case, expected.plan
    is_accurate = expected.found("status") != Status.INACCURATE
    if case.columns is not None:
        is_on = np.broadcast_to(case.columns, (*case.shape[1:], plan.k))[expected.place[1:]]
        narrow, others = expected.narrowed(is_on)
        slope = np.nan if narrow.failure else 0
        for name, values in others.items() if is_accurate else ():
            want = {"coef": slope, "aliased": 0}.get(name, np.nan)
            if not np.array_equal(values, np.full_like(values, want), equal_nan=True):
                return [f"{name} is {values} for the columns that are off"]
        return faults_of_fit(xp, narrow)
    if expected.failure:
        wanted = [checks.check_failure]
    elif is_accurate and plan.solver == "positive":
        return faults_of_non_negative(expected)
    elif is_accurate:
        wanted = checks.OF_ENTRY.get(plan.entry) or [
            *checks.OF_EVERY_FIT,
            *checks.OF_INFERENCE * plan.has_inference,
        ]
    elif not expected.may_be_inaccurate:
        return [f"status is INACCURATE, at a condition number of {expected.exact.condition:.2g}"]
    elif (
        expected.plan.is_windowed
        and expected.plan.precision != "fast"
        and is_accurate_alone(xp, expected)
    ):
        return ["status is INACCURATE for the window, but not for `fit` on its rows"]
    else:
        wanted = []
    return faults_of(expected, [checks.check_counts, *wanted])


def faults_of_non_negative(expected):
    """It is the optimum, and in all else the plain fit of the columns whose slopes are positive."""
    faults = faults_of(expected, [checks.check_counts, checks.check_optimum])
    is_free = expected.found("coef") > 0
    # A free column's slope may have rounded to 0, and then still counts in the rank.
    if is_free.any() and is_free.sum() + expected.plan.fit_intercept == expected.found("rank"):
        faults += faults_of(expected.narrowed(is_free, keeps_gaps=True)[0], checks.OF_EVERY_FIT)
    return faults


def faults_of(expected, wanted):
    faults = []
    for check in wanted:
        try:
            with np.errstate(all="ignore"):
                check(expected)
        except AssertionError as error:
            faults.append(str(error))
    return faults


def is_accurate_alone(xp, expected):
    """Whether `fit` keeps the promise on a window's rows. JAX would compile for each length."""
    if xp.name == "jax":
        return False
    plan = dataclasses.replace(expected.plan, entry="fit", min_obs=None, halflife=None)
    if expected.keys is not None and not (np.diff(np.unique(expected.keys)) <= plan.lags).any():
        plan = dataclasses.replace(plan, lags=0)  # Alone, lags that pair no periods are refused.
    ridge = expected.case.ridge if plan.solver == "leave-one-out" else None
    if ridge is None and plan.solver in RIDGES:
        ridge, plan = expected.ridge, dataclasses.replace(plan, solver="ridge")
    arrays = expected.X, expected.y, expected.keys
    weights = None if plan.weights is None and not expected.plan.halflife else expected.w
    alone = xp.call(entry_points.fitter(plan, False), *arrays, weights=weights, ridge=ridge)
    return host(alone.status) != Status.INACCURATE
