"""Drawing a case from its seed: an entry point, options, types, sizes and data.

The `Plan` holds all that JAX compiles for. Seeds that differ by a multiple of `STRIDE` have one
plan and different data. To cover a new option, give `Plan` a field, draw it in `draw_plan`, and
pass it on in `entry_points.py`.
"""

import dataclasses
import functools
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .datasets import Table, draw_table

STRIDE = 1_000_000

# Each choice has its relative frequency.
ENTRIES = {"fit": 8, "groups": 3, "rolling": 3, "expanding": 2, "merged": 1, "chunks": 1, "dask": 1}
ENTRIES |= {"scan": 1.5, "lstsq": 0.5}
STREAMS = ("merged", "chunks", "dask")
RIDGES = {"ridge": 1, "path": 1, "per fit": 1, "leave-one-out": 1}
SOLVERS = {"plain": 14, "minimum_norm": 2, "rank_tol": 2, "positive": 2.5, **RIDGES}
WIDE_SOLVERS = {"plain": 1, "minimum_norm": 4, **RIDGES, "ridge": 2}
SHAPES = {"narrow": 40, "wide": 7, "hundreds": 1}  # "wide" has more columns than rows.
COVS = {"classical": 4, "HC0": 1, "HC1": 1, "HC2": 1, "HC3": 2, "Cluster": 3, "NeweyWest": 3}
WEIGHTS = {None: 4, "mask": 1, "weights": 4, "weights per target": 1}
TYPES = {  # The bits of X, y and the weights.
    (64, 64, 64): 8,
    (32, 32, 32): 6,
    (32, 64, 64): 2,
    (64, 32, 64): 1,
    (32, 32, 64): 2,
}

# The sizes at which the source changes its method, or starts another block or tile.
ROW_BLOCKS = (32, 64, 256, 500, 512, 1024, 2000, 2048, 4096, 2**14)
COLUMN_LIMITS = (6, 8, 12, 16, 24, 32)
WIDE_COLUMNS = {16: 3, 32: 2, 64: 2, 96: 1}
HUNDREDS = {96: 4, 128: 3, 192: 1}
FIT_LIMITS = (64, 1024)
GROUP_TILES = (4, 256)
WINDOW_RUNS = (32, 512)
EXPANDING_BLOCK = 1024
TILED_ELEMENTS = 2**20


@dataclass(frozen=True)
class Plan:
    entry: str
    n: int
    k: int
    batch: int | None
    targets: int | None
    types: tuple[int, int, int]
    weights: str | None
    missing: str
    fit_intercept: bool
    solver: str
    precision: str
    cov: str
    has_keys: bool  # Clusters, or the time of NeweyWest.
    lags: int
    jit: bool
    window: int | None = None
    min_obs: int | None = None
    has_columns: bool = False
    levels: tuple[int, ...] = ()  # Of each set of fixed effects.
    is_two_way: bool = False
    time: str | None = None  # The type of the windows' times.
    halflife: float | None = None
    lag: int = 1
    parts: tuple[int, ...] = field(default=(), repr=False)  # The rows in each group or chunk.

    @property
    def dtype(self):
        """That of the results."""
        return np.dtype(f"float{max(self.types[:2])}")

    @property
    def is_windowed(self):
        return self.entry in ("rolling", "expanding")

    @property
    def has_inference(self):
        return self.solver in ("plain", "rank_tol") and not (
            self.halflife and self.cov == "classical"
        )

    @property
    def rank_tol(self):
        return (1e-7 if self.types[0] == 64 else 1e-3) if self.solver == "rank_tol" else None

    @property
    def least_rows(self):
        length = None if self.time else self.window
        default = (length or self.k + self.fit_intercept) * self.is_windowed
        return max(default if self.min_obs is None else self.min_obs, 1)


class Place(NamedTuple):
    """One fit of a case. An axis that the case lacks has the index 0."""

    penalty: int
    table: int
    part: int  # The group, or the window's last row.
    target: int


@dataclass(frozen=True)
class Case:
    """The arrays all have the axes of the batch and of the targets, even if the call will not."""

    seed: int
    plan: Plan
    X: np.ndarray  # (batch, n, k)
    y: np.ndarray  # (batch, n, targets)
    w: np.ndarray  # (batch, n, 1 or targets)
    new_X: np.ndarray  # Like X. Odd rows mix the values of several, so may not be estimable.
    groups: np.ndarray | None
    keys: np.ndarray | None
    ridge: np.ndarray  # (penalties,): one, a path, or some to choose among
    contrasts: np.ndarray  # (3, p)
    values: np.ndarray  # (3,)
    kinds: list[list[str]]  # Of the data in each table.
    columns: np.ndarray | None = None  # (batch or 1, parts or 1, targets or 1, k)
    levels: np.ndarray | None = None  # (sets, n)
    time: np.ndarray | None = None

    @property
    def shape(self):
        """The number of fits along each axis of a `Place`."""
        plan = self.plan
        parts = plan.n if plan.is_windowed else len(plan.parts) if plan.entry == "groups" else 1
        return len(self.ridge) if plan.solver == "path" else 1, len(self.X), parts, self.y.shape[-1]

    @functools.cached_property
    def ridge_per_fit(self):
        """For "per fit": it varies along some of the last three axes of a `Place`."""
        varies = np.random.default_rng([4, self.seed % STRIDE]).random(3) < 0.7
        shape = np.where(varies, self.shape[1:], 1)
        return np.random.default_rng([4, self.seed]).choice(self.ridge, shape)

    def rows_of(self, place):
        """The rows of a fit, with the absent ones."""
        if self.plan.time:
            now = self.time[place.part]
            is_recent = self.time > now - (self.plan.window or np.inf)
            return np.flatnonzero(is_recent & (self.time <= now))
        if self.plan.is_windowed:
            length = self.plan.window or self.plan.n
            return np.arange(max(place.part + 1 - length, 0), place.part + 1)
        is_own = np.ones(self.plan.n) if self.groups is None else self.groups == place.part
        return np.flatnonzero(is_own)


def choose(rng, choices):
    """One of a sequence, or of the keys of a dictionary of frequencies."""
    odds = np.array(list(choices.values()) if isinstance(choices, dict) else [1] * len(choices))
    return list(choices)[rng.choice(len(odds), p=odds / odds.sum())]


def beside(rng, limits):
    """A size on either side of one of these."""
    return choose(rng, limits) + choose(rng, {-1: 1, 0: 2, 1: 3, 3: 1})


def draw_plan(seed):
    rng = np.random.default_rng([0, seed % STRIDE])
    shape = choose(rng, SHAPES)
    entry = choose(rng, ENTRIES if shape == "narrow" else {"fit": 7, "merged": 1, "lstsq": 1})
    solver = choose(rng, WIDE_SOLVERS if shape == "wide" else SOLVERS)
    solver = "per fit" if solver == "leave-one-out" and entry in STREAMS else solver
    if entry == "scan":
        solver = choose(rng, {"plain": 6, "rank_tol": 1})
    may_be_robust = solver in ("plain", "rank_tol") and entry not in ("merged", "chunks")
    cov = choose(rng, COVS) if may_be_robust and shape == "narrow" else "classical"
    precisions = {"auto": 12, "extended": 2, "fast": solver != "leave-one-out"}
    visits_windows = cov != "classical" or solver in ("leave-one-out", "positive")
    sizes = (
        draw_sizes(rng, entry, visits_windows)
        if shape == "narrow"
        else draw_many_columns(rng, entry, shape)
    )
    plan = Plan(
        entry=entry,
        types=choose(rng, TYPES),
        weights=choose(rng, WEIGHTS),
        missing=choose(rng, {"propagate": 3, "drop": 1}),
        fit_intercept=choose(rng, {True: 4, False: 1}),
        solver=solver,
        precision=choose(rng, precisions),
        cov=cov,
        has_keys=cov == "Cluster" or (cov == "NeweyWest" and choose(rng, (False, True))),
        lags=choose(rng, (0, 1, 2, 7)) if cov == "NeweyWest" else 0,
        jit=choose(rng, (False, True)),
        **sizes,
    )
    if entry == "lstsq":
        fixed = {"weights": None, "missing": "propagate", "precision": "auto", "cov": "classical"}
        return dataclasses.replace(
            plan, **fixed, solver="minimum_norm", fit_intercept=False, has_keys=False, lags=0
        )
    if not plan.is_windowed and rng.random() < 0.1:
        plan = dataclasses.replace(plan, min_obs=round(plan.n * 0.85 / max(len(plan.parts), 1)))
    if entry == "scan":
        return dataclasses.replace(plan, batch=plan.batch or 3)
    needs_rows = entry in STREAMS and (plan.missing == "drop" or cov != "classical")
    has_columns = rng.random() < 0.15 and solver != "leave-one-out" and not needs_rows
    plan = dataclasses.replace(plan, has_columns=has_columns and shape != "hundreds")
    return with_panel_options(np.random.default_rng([6, seed % STRIDE]), plan, shape)


def with_panel_options(rng, plan, shape):
    changes = {"is_two_way": plan.cov == "Cluster" and rng.random() < 0.4}
    needs_leverage = plan.cov in ("HC2", "HC3") or plan.solver == "leave-one-out"
    if plan.entry == "fit" and shape == "narrow" and not needs_leverage and rng.random() < 0.4:
        levels = rng.choice([1, 2, 3, 5, 12], choose(rng, {1: 2, 2: 3, 3: 1}))
        changes |= {"levels": tuple(levels.tolist()), "fit_intercept": False}
    if plan.is_windowed:
        changes |= {
            "time": choose(rng, {None: 3, "int": 1, "float": 1}),
            "lag": choose(rng, (1, 3)),
        }
    if plan.entry == "expanding" and rng.random() < 0.5:
        changes["halflife"] = max(plan.n / 40, choose(rng, (2.0, 7.3, 200.0)))
    return dataclasses.replace(plan, **changes)


def draw_sizes(rng, entry, is_robust):
    """At most one of the rows, the columns and the fits is large, which keeps a case quick."""
    large = choose(rng, {None: 5, "rows": 8, "columns": 3, "fits": 3, "tiles": 0.5})
    k = beside(rng, COLUMN_LIMITS) if large == "columns" else choose(rng, (1, 2, 2, 3, 3, 4))
    few_rows = choose(rng, {max(k - 1, 1): 1, k + 1: 1, k + 2: 1, 2 * k + 9: 6, 3 * k + 40: 6})
    sizes = {
        "n": beside(rng, ROW_BLOCKS) if large == "rows" else few_rows,
        "k": k,
        "batch": None if entry == "groups" else choose(rng, {None: 3, 3: 1}),
        "targets": choose(rng, {None: 6, 1: 1, 3: 2}),
    }
    many = beside(rng, FIT_LIMITS) if large == "fits" else TILED_ELEMENTS // (few_rows * k + 40)
    if entry == "groups":
        return sizes | draw_groups(rng, large, few_rows, many)
    if entry in ("rolling", "expanding"):
        return sizes | draw_windows(rng, entry, large, few_rows, k, is_robust)
    if large in ("fits", "tiles"):
        sizes |= {"batch": None, "targets": None, choose(rng, ("batch", "targets")): many}
    if entry in STREAMS:
        sizes["parts"] = draw_chunks(rng, sizes["n"])
    return sizes


def draw_many_columns(rng, entry, shape):
    """The oracle takes cubic time in the columns, so hundreds of them come one fit at a time."""
    is_wide = shape == "wide"
    k = beside(rng, WIDE_COLUMNS if is_wide else HUNDREDS)
    n = choose(rng, (2, 5, k // 4, k // 2, k - 3, k) if is_wide else (k // 3, k + 9, 3 * k))
    axes = {name: choose(rng, {None: 3, 3: is_wide}) for name in ("batch", "targets")}
    return {"n": n, "k": k, "parts": draw_chunks(rng, n) if entry in STREAMS else (), **axes}


def draw_chunks(rng, n):
    cuts = np.sort(rng.integers(n + 1, size=choose(rng, (1, 2, 4))))
    return tuple(np.diff([0, *cuts, n]).tolist())


def draw_groups(rng, large, few_rows, many):
    if large in ("fits", "tiles"):
        parts = rng.integers(2 * few_rows, size=min(many, 5000)).tolist()
    else:
        parts = [few_rows, 0, 1, beside(rng, GROUP_TILES), 2 * few_rows]
        parts += [beside(rng, ROW_BLOCKS), beside(rng, GROUP_TILES)] * (large == "rows")
    return {"n": sum(parts), "parts": tuple(rng.permutation(parts).tolist())}


def draw_windows(rng, entry, large, few_rows, k, is_robust):
    """Robust errors visit the rows of every window, so they get shorter series."""
    is_long = large in ("rows", "tiles")
    min_obs = choose(rng, (None, 1, min(k + 2, few_rows)))
    if entry == "expanding":
        blocks = (*WINDOW_RUNS, EXPANDING_BLOCK, *[2 * EXPANDING_BLOCK] * (not is_robust))
        return {"n": beside(rng, blocks) if is_long else few_rows + 5, "min_obs": min_obs}
    window = beside(rng, (*WINDOW_RUNS, 64, 256)) if is_long else few_rows
    n = choose(rng, (2, 3)) * window + choose(rng, (-1, 0, 1, 7))
    if large == "fits":
        n = beside(rng, FIT_LIMITS)
    if large == "tiles" and not is_robust:
        n = TILED_ELEMENTS // 32
    return {"n": n, "window": window, "min_obs": min_obs}


def edge_rows(plan):
    """The rows on each side of the start of a block, a window's block or a chunk."""
    starts = [0, plan.n, *ROW_BLOCKS]
    starts += range(0, plan.n, plan.window)[:4] if plan.window else []
    starts += itertools.accumulate(plan.parts) if plan.entry in STREAMS else []
    rows = np.unique([starts, np.subtract(starts, 1)])
    return rows[(rows >= 0) & (rows < plan.n)]


def draw_case(seed, *, has_float64=True, has_dask=True):
    """The case of a seed. A library without float64 or dask gets the nearest one that it can."""
    plan = draw_plan(seed)
    if not has_float64:
        plan = dataclasses.replace(plan, types=(32, 32, 32))
    if plan.entry == "dask" and not has_dask:
        plan = dataclasses.replace(plan, entry="fit")
    rng = np.random.default_rng([1, seed])
    levels = rng.integers(plan.k + 1, size=plan.n)
    X, y, w, kinds = draw_batch(rng, plan, levels)
    share_controls(plan, X, y, w)
    new_X = X.copy()
    new_X[:, 1::2] = rng.permuted(X, axis=1)[:, 1::2]
    contrasts, values = draw_hypotheses(rng, plan, X[0], y[0])
    ridge = draw_ridge(rng, plan, X[0], w[0])
    remove_rows(rng, plan, X, y, w)
    share_controls(plan, X, y, w)
    groups, keys = draw_codes(seed, plan), draw_keys(rng, plan, levels)
    if plan.has_keys and plan.lags:
        keys = within_lags(plan, keys, X, y, w)
    case = Case(seed, plan, X, y, w, new_X, groups, keys, ridge, contrasts, values, kinds)
    case = with_panel(np.random.default_rng([6, seed]), case, levels)
    return with_columns(rng, case) if plan.has_columns else case


def with_panel(rng, case, dummies):
    """Second clusters, levels and times. A set of levels may be that of the dummies in X."""
    plan, changes = case.plan, {}
    if plan.is_two_way:
        changes["keys"] = np.stack([case.keys, draw_keys(rng, plan, dummies)])
    if plan.levels:
        codes = [
            choose(rng, (np.sort, np.asarray))(rng.integers(count, size=plan.n))
            if rng.random() < 0.8
            else (dummies if case.keys is None else case.keys) % count
            for count in plan.levels
        ]
        codes[0][rng.integers(plan.n)] = 0
        changes["levels"] = np.array(codes)
        effects = rng.normal(size=plan.levels[0])[codes[0]] * choose(rng, (0, 1, 1e3))
        case.y[:] += (effects[:, None] * np.nanmin(abs(case.y), initial=1)).astype(case.y.dtype)
    if plan.time:
        steps = rng.choice([0, 1, 2, 30], plan.n, p=(0.3, 0.4, 0.29, 0.01))
        time = np.cumsum(steps) + 1_700_000_000
        changes["time"] = time if plan.time == "int" else np.cumsum(steps) * 0.75 - 9
    return dataclasses.replace(case, **changes)


def share_controls(plan, X, y, w):
    """In a scan, only the last column differs between the tables."""
    if plan.entry == "scan":
        X[..., :-1], y[:], w[:] = X[0, :, :-1], y[0], w[0]


def with_columns(rng, case):
    """Masks that vary along some axes. The last column is on, as is any in a contrast."""
    plan = case.plan
    varies = np.random.default_rng([5, case.seed % STRIDE]).random(3) < 0.6
    varies[1] &= not (plan.is_windowed and plan.missing == "drop")
    columns = rng.random((*np.where(varies, case.shape[1:], 1), plan.k)) < 0.7
    columns[..., -1] = True
    case.contrasts[:, plan.fit_intercept :] *= columns.all(axis=(0, 1, 2))
    for X in (case.X, case.new_X):
        X[:, rng.integers(plan.n), ~columns.any(axis=(0, 1, 2))] = choose(rng, (np.nan, np.inf, 0))
    return dataclasses.replace(case, columns=columns)


def draw_batch(rng, plan, levels):
    """A large batch repeats a few tables, in random order."""
    x_type, y_type, w_type = (np.dtype(f"float{bits}") for bits in plan.types)
    digits, batch = np.finfo(f"float{min(plan.types)}").precision, plan.batch or 1
    tables = []
    for _ in range(min(batch, 9)):
        edges = rng.choice(edge_rows(plan), 2)
        if rng.random() < 0.5:
            edges = np.arange(0, plan.n, plan.window or plan.n)
        table = Table(rng, plan.k, digits, levels, edges)
        is_weighted = plan.weights not in (None, "mask")
        tables.append(draw_table(table, plan.targets or 1, x_type, is_weighted))
    order = rng.permutation(batch) % len(tables)
    X, y, w = (np.stack([table[i] for table in tables])[order] for i in range(3))
    w = w[..., None] if plan.weights not in (None, "mask") else np.ones_like(w)[..., None]
    if plan.weights == "weights per target":
        w = w * rng.uniform(0.5, 2, y.shape)
    if plan.weights not in (None, "mask") and w_type.itemsize > plan.dtype.itemsize:
        w = w * choose(rng, (1, 1e-45, 1e40))  # Beyond the range of float32.
    return X, y.astype(y_type), w.astype(w_type), [tables[i][3] for i in order]


def remove_rows(rng, plan, X, y, w):
    """Put in weights of 0, on rows that may hold anything; gaps; and now and then a fatal value."""
    share = choose(rng, (0, 0.02, 0.2))
    if plan.weights:
        w[rng.random(w.shape) < share] = 0
        is_absent = ~w.any(axis=-1)
        X[is_absent], y[is_absent] = (
            choose(rng, (np.nan, np.inf, 1e30, 0)),
            choose(rng, (np.nan, 7)),
        )
    if plan.missing == "drop":
        X[rng.random(X.shape) < share / plan.k / 2] = np.nan
        y[rng.random(y.shape) < share] = np.nan
    if rng.random() < 0.1 and (y.size > plan.n or plan.entry in ("groups", "rolling")):
        y.flat[rng.integers(y.size)] = choose(rng, (np.nan, np.inf))


def draw_codes(seed, plan):
    """The groups belong to the plan, since their sizes decide the shapes of the tiles."""
    if plan.entry != "groups":
        return None
    rng, codes = np.random.default_rng([2, seed % STRIDE]), np.arange(len(plan.parts))
    return choose(rng, (np.sort, rng.permutation))(np.repeat(codes, plan.parts))


def draw_keys(rng, plan, levels):
    if not plan.has_keys:
        return None
    count = choose(rng, {1: 1, 2: 1, 5: 4, plan.n // 3 + 1: 4, plan.n: 2})
    keys = choose(rng, (np.sort, np.asarray))(rng.integers(count, size=plan.n))
    if plan.cov == "Cluster":
        # Clusters that are the levels of the dummies have totals that cancel.
        return levels if rng.random() < 0.2 else keys
    keys = np.unique(keys, return_inverse=True)[1]
    return 1990 + keys + 3 * (keys // 4)  # Periods with gaps.


def within_lags(plan, time, X, y, w):
    """Lags that span no two periods are refused, so such periods become consecutive."""
    counts = ((w != 0) & ~np.isnan(y) & ~np.isnan(X).any(axis=-1)[..., None]).any(axis=(0, 2))
    periods = np.unique(time[counts])
    return time if (np.diff(periods) <= plan.lags).any() else np.searchsorted(periods, time)


def draw_ridge(rng, plan, X, w):
    """Penalties about as large as one column's sum of squares. Half the paths start at 0."""
    typical = (X[:, rng.integers(plan.k)].astype(float).var() or 1) * w.astype(float).sum()
    penalties = np.clip(typical * 10 ** rng.uniform(-5, 2, 2), 1e-30, 1e30)
    path = [0 if rng.random() < 0.5 else penalties.mean(), *penalties]
    chosen = {"ridge": penalties[:1], "path": path}.get(plan.solver, penalties)
    chosen = chosen if plan.solver in RIDGES else [0]
    return np.array(chosen, plan.dtype)


def draw_hypotheses(rng, plan, X, y):
    """The line at a row, the last slope, and the difference between two rows."""
    rows = np.column_stack([np.ones(plan.n)] * plan.fit_intercept + [X]).astype(plan.dtype)
    i, j = rng.integers(plan.n, size=2)
    last = np.arange(rows.shape[1]) == rows.shape[1] - 1
    contrasts = np.array([rows[i], last, rows[i] - rows[j]], plan.dtype)
    return contrasts, np.array([y[i, 0], 0, y[i, 0] - y[j, 0]], plan.dtype)
