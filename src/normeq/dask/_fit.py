"""The tree of tasks that fits chunked data: one pass for the moments, and more for a robust cov."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from .._api.streams import Moments, fit_moments, moments, refuse_what_needs_rows, sums_of, with_sums
from .._backend import NUMPY, Backend, T
from .._core.data.passes import SUM
from .._core.data.rows import Rows
from .._core.inference.estimates import with_meat
from .._core.inference.passes import Passes, PassesInMemory
from .._core.inference.sandwich import sandwich
from .._core.solve.solution import LinearModel, Solution
from .._input.arrays import operand_of
from .._input.codes import read_codes, with_key
from .._input.covariance import NeweyWest, keyed, keys_of
from .._input.extras import extra
from .._input.labels import column_names
from .._input.options import Keywords, Options, read_options, refuse_effects
from .._input.shapes import read_data
from .._result.fit import Fit, fitted_of, layout_of, with_names
from .._result.layout import with_one_target_axis, with_target_axes
from ._partial_sums import PartialSums, partial_sums

with extra("dask"):
    from dask.base import compute, is_dask_collection
    from dask.delayed import delayed

    from ._chunks import Mapper, mappers
    from ._targets import TargetBlock, joined

_FAN_IN = 8  # Results that one task merges.


def fit(X: Any, y: Any, **options: Unpack[Keywords]) -> Fit[np.ndarray[Any, np.dtype[Any]]]:
    """Fit by a tree of merges on the current scheduler. Only moments are merged.

    A robust `cov` makes a second pass, and up to three more where rounding would show.

    Args:
        X: A dask array, frame or series in any chunks, a chunked `DataArray`, or data in memory.
            Shapes are as for `normeq.fit`.
        y: Likewise. Its chunks need not match those of X, but an index must, if both have one.
        **options: Those of `normeq.fit`. Weights, cluster codes and times may be lazy too, and at
            least one argument must be. Codes and times have one axis.

    Returns:
        A `Fit` of NumPy arrays.
    """
    checked = read_options(**options)
    refuse_effects(checked, "dask")
    refuse_what_needs_rows(checked.model, checked.missing, checked.columns)
    if checked.columns is not None and checked.model.cov != "classical":
        raise ValueError("With dask, a robust cov takes no columns. Select those of X itself.")
    if X is None or y is None:
        raise TypeError(f"{'X' if X is None else 'y'} is None, where an array is needed.")
    keys = keys_of(checked.cov)
    names = ["time"] if isinstance(checked.cov, NeweyWest) else ["codes", "the second codes"]
    for name, key in zip(names, keys, strict=False):
        _check_key(name, key)
    given = {"X": X, "y": y, "weights": checked.weights, **dict(zip(names, keys, strict=False))}
    cov = keyed(checked.cov, [None] * len(keys))
    light = checked._replace(weights=None, ridge=None, columns=None, cov=cov)

    passes = _PassesOverChunks(light, *mappers(given, splits_targets=checked.missing == "drop"))
    result = fit_moments(passes.moments(), checked)
    result = with_names(result, column_names(X), column_names(y))
    if checked.model.cov == "classical":
        return result
    fitted, layout = fitted_of(result), layout_of(result)
    axis, model = len(result.shape) - layout.target_axes, fitted.model
    s = with_one_target_axis(NUMPY, fitted.solution, axis, result.shape[axis:])
    each = [replace(passes, way=i) for i in range(3 if model.is_two_way else 1)]
    fitted = with_meat(NUMPY, s, model, *sandwich(NUMPY, each, model, s))
    return Fit(with_target_axes(NUMPY, fitted, axis, result.shape[axis:]), layout)


def _check_key(name: str, key: Any) -> None:
    """Refuse codes or times that no chunk could use, before any is read."""
    if not is_dask_collection(key):
        key = read_codes(NUMPY, name, key, None, np.empty(0), relative=name == "time")
    if getattr(key, "ndim", 1) > 1:
        raise ValueError("With dask, cluster codes and times must have one axis, that of the rows.")


def _moments(options: Options, X: Any, y: Any, w: Any, *keys: Any) -> Moments:
    precision: Any = options.model.precision
    return moments(X, y, weights=w, missing=options.missing, precision=precision)  # type: ignore[arg-type]


@dataclass
class _PassesOverChunks(Passes):
    """Each pass reads every chunk, so a step is taken for all the fits or for none."""

    options: Options
    blocks: list[TargetBlock]
    mappers: list[Mapper]
    way: int = 0  # With two-way clusters: the first, the second, or their pairs.

    def moments(self) -> Moments:
        """The moments of all the rows."""
        parts = self._totals(_moments, operator.add)
        if not self.blocks:
            return parts[0]
        sums = self._joined([sums_of(part)[0] for part in parts])
        return with_sums(parts[0], sums, self.blocks[0].shape)

    def exact_equations(self, xp: Backend, model: LinearModel, s: Solution) -> tuple[Any, ...]:
        return self._joined(self._totals(_exact_equations, _added, s))

    def score_sums(self, xp: Backend, model: LinearModel, *per_fit: Any) -> tuple[Any, ...]:
        parts = self._totals(functools.partial(_score_sums, self.way), PartialSums.then, *per_fit)
        return self._joined([part.totals() for part in parts])

    def _totals(
        self, function: Callable[..., Any], combine: Callable[[Any, Any], Any], *per_fit: Any
    ) -> tuple[Any, ...]:
        """For each block of targets, the function of each chunk of rows, combined in a tree."""
        merge, roots = delayed(functools.reduce), []
        arguments = [block.of_fits(per_fit) for block in self.blocks] or [per_fit]
        for over_chunks, own in zip(self.mappers, arguments, strict=True):
            parts = over_chunks(functools.partial(function, self.options, *own))
            while len(parts) > 1:
                starts = range(0, len(parts), _FAN_IN)
                parts = [merge(combine, parts[i : i + _FAN_IN]) for i in starts]
            roots += parts
        return compute(*roots)

    def _joined(self, results: Sequence[T]) -> T:
        return joined(self.blocks, results) if self.blocks else results[0]


@np.errstate(all="ignore")
def _exact_equations(options: Options, s: Solution, *chunk: Any) -> Any:
    return PassesInMemory(_rows(options, *chunk)).exact_equations(NUMPY, options.model, s)


@np.errstate(all="ignore")
def _score_sums(
    way: int, options: Options, s: Solution, basis: Any, correction: Any, *chunk: Any
) -> Any:
    rows = _rows(options, *chunk)
    if options.model.is_two_way:  # A pair must have the same code in every chunk.
        a, b = (np.maximum(key, 0) for key in rows.keys[:2])
        if max(a.max(), b.max()) >= 2**31:
            raise ValueError("With dask, two-way clusters need codes below 2**31.")
        rows = replace(rows, key=(a, b, a << 31 | b)[way])
    return partial_sums(rows.block(NUMPY, 0, 1, rows.n), options.model, s, basis, correction)


@np.errstate(all="ignore")
def _added(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return SUM.pair(NUMPY, a, b)


def _rows(options: Options, X: Any, y: Any, w: Any, *keys: Any) -> Rows:
    rows = with_key(NUMPY, read_data(X, y, w, options.missing).rows, keyed(options.cov, keys), X)
    if isinstance(options.cov, NeweyWest) and rows.key is not None:
        # Periods are counted from each chunk's first, and must be comparable between chunks.
        times, mask, _ = operand_of("time", keys[0])
        known = times[~(np.isnan(times) | (False if mask is None else mask))]
        rows = replace(rows, key=rows.key + (int(known.min()) if known.size else 0))
    return rows.nonempty(NUMPY)
