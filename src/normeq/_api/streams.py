"""Fitting data that is read once, a chunk at a time."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Generic, Literal, Unpack

import numpy as np

from .._backend import (
    A,
    Array,
    Backend,
    Shape,
    backend_of,
    not_for_torch_compile,
    public_record,
    register_records,
    static,
)
from .._core.arithmetic.rounding import PerColumn, by_column
from .._core.arithmetic.status import Status
from .._core.inference.estimates import FittedModel
from .._core.models.non_negative import non_negative_of_moments
from .._core.moments import sums as core
from .._core.moments.merge import merged
from .._core.solve.casting import Cast, flag_lossy_cast, merged_cast
from .._core.solve.minimum_norm import project_to_minimum_norm
from .._core.solve.solution import LinearModel
from .._core.solve.streams import mergeable_moments, solve_merged
from .._input.arrays import operands
from .._input.labels import check_last_labels, column_names, columns_differ
from .._input.limits import check_result, result_bytes
from .._input.options import Keywords, Options, read_options, refuse_effects
from .._input.per_fit import PerFitOptions, read_columns, repeat_targets, with_added_axes
from .._input.ridge import PerFit, read_ridge, values_of
from .._input.shapes import read_data
from .._result.fit import Fit, fitted_of
from .._result.layout import Layout, with_target_axes
from .._result.outcome import about_constant_column, warn_of
from .types import Input, Library

_QUIET_SECONDS = 2.0  # A stream that ends sooner shows no bar.
_PRECISIONS = "fast", "auto", "extended"  # A merge is solved by the later of its two.


@public_record
class Moments(Generic[A]):
    """All that a fit needs of some rows. `a + b` is the same for the rows of both.

    It pickles, and can be the carry of `jax.lax.scan`. Make one with `moments`.
    """

    _core: core.CentredMoments
    _cast: Cast | None
    _has_weights: Array | bool  # Not static, so that a carry may start without weights.
    _targets: Shape = static()
    _missing: str = static()
    _precision: str = static()
    _columns: tuple[str, ...] | None = static()
    _target_names: tuple[str, ...] | None = static()
    _x_rounding: PerColumn = static()
    _y_rounding: float = static()

    def __post_init__(self) -> None:
        register_records()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self).values())

    def __repr__(self) -> str:
        return f"Moments({self._description if hasattr(self._core.status, 'shape') else '...'})"

    @not_for_torch_compile
    def __add__(self, other: "Moments[A]") -> "Moments[A]":
        if not isinstance(other, Moments):
            return NotImplemented
        if self._description != other._description:
            raise ValueError(
                f"Moments with {self._description} and with {other._description} cannot be merged."
            )
        columns = _shared_names("columns", self._columns, other._columns)
        target_names = _shared_names("targets", self._target_names, other._target_names)
        a, b = self._core, other._core
        if backend_of(a.x_shift).namespace is not backend_of(b.x_shift).namespace:
            raise TypeError("Moments of two libraries cannot be merged. Convert the chunks to one.")
        xp = backend_of(a.x_shift, b.x_shift)
        return replace(
            self,
            _core=merged(xp, a, b),
            _cast=merged_cast(self._cast, other._cast),
            _has_weights=self._has_weights | other._has_weights,
            _columns=columns,
            _target_names=target_names,
            _x_rounding=by_column(max, self._x_rounding, other._x_rounding),
            _y_rounding=max(self._y_rounding, other._y_rounding),
            _precision=max(self._precision, other._precision, key=_PRECISIONS.index),
        )

    def __radd__(self, other: int) -> "Moments[A]":
        """`sum` starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    @not_for_torch_compile
    def fit(
        self,
        fit_intercept: bool = True,
        ridge: Any = None,
        singular: Literal["drop", "minimum_norm"] = "drop",
        rank_tol: float | None = None,
        *,
        min_obs: int | None = None,
        columns: Any = None,
        positive: bool = False,
    ) -> Fit[A]:
        """The fit of all the rows. The options are those of `normeq.fit`."""
        options = read_options(
            fit_intercept=fit_intercept,
            ridge=ridge,
            singular=singular,
            rank_tol=rank_tol,
            min_obs=min_obs,
            columns=columns,
            positive=positive,
        )
        return fit_moments(self, options)

    @property
    def _description(self) -> str:
        shift, shape = self._core.x_shift, (*self._core.status.shape[:-1], *self._targets)
        dtype = f"float{backend_of(shift).finfo(shift.dtype).bits}"
        targets = f", targets={self._targets}" if self._targets else ""
        columns = shift.shape[-1]
        return f"{shape=}{targets}, {columns=}, dtype={dtype}, missing={self._missing!r}"


def fit_moments(total: Moments, options: Options) -> Fit:
    """`quiet_fit`, with a warning of the fits that are not `OK`."""
    fit = quiet_fit(total, options.model, options.ridge, options.columns)
    fitted = fitted_of(fit)
    status = fitted.solution.status

    def advice() -> str:
        if backend_of(status).may_be_any(status == Status.INACCURATE):
            return 'Chunks that were each healthy may need precision="extended" together.'
        return about_constant_column(fitted)

    warn_of(status, advice=advice)
    return fit


def quiet_fit(total: Moments, model: LinearModel, ridge: Any, columns: Any = None) -> Fit:
    """The fit of all the rows, with no warning of its status."""
    m, xp = total._core, backend_of(total._core.x_shift)
    model = replace(model, x_rounding=total._x_rounding, y_rounding=total._y_rounding)
    targets, target_names = total._targets, total._target_names
    if ridge is not None or columns is not None:
        refuse_what_needs_rows(model, total._missing, columns)
        check_last_labels("columns", columns, "X", total._columns)
        if isinstance(ridge, PerFit) and targets:
            check_last_labels("PerFit", values_of(ridge), "y", target_names)
        m, model, ridge, targets = _with_more_fits(xp, m, model, ridge, columns, targets)
        target_names = target_names if targets == total._targets else None
    solver = non_negative_of_moments if model.positive else solve_merged
    solution = solver(xp, m, replace(model, precision=total._precision), ridge)
    if total._cast is not None:
        solution = flag_lossy_cast(xp, solution, model, total._cast)
    solution = project_to_minimum_norm(xp, solution, model) if model.minimum_norm else solution
    fitted = FittedModel(replace(solution, ridge=ridge), None, model)
    fitted = with_target_axes(xp, fitted, m.status.ndim - 1, targets)
    # A carry that is still being traced cannot tell whether it has met weights.
    has_weights = not xp.is_traced(total._has_weights) and bool(np.any(total._has_weights))
    names = total._columns, target_names
    return Fit(fitted, Layout(len(targets), "plain", total._missing, *names, has_weights))


def refuse_what_needs_rows(model: LinearModel, missing: str, columns: Any) -> None:
    """Refuse the options that moments cannot serve."""
    if model.chooses_ridge:
        raise ValueError(
            "LeaveOneOut needs the rows, and only their moments are kept here. Use normeq.fit, "
            "or fit a path of ridges and score it on rows that you hold out."
        )
    if columns is not None and missing == "drop":
        raise ValueError(
            'With missing="drop", moments lack every row that has a gap in any column, even one '
            "that columns turns off. Give the rows to leave out a weight of 0, or use normeq.fit."
        )


def _with_more_fits(
    xp: Backend,
    m: core.CentredMoments,
    model: LinearModel,
    ridge: Any,
    columns: Any,
    targets: Shape,
) -> tuple[core.CentredMoments, LinearModel, Array, Shape]:
    """The moments, the model and the ridge with the axes of the fits, and the targets' shape."""
    dtype, axes, k = m.x_shift.dtype, m.status.ndim, m.x_shift.shape[-1]
    given = {"ridge": values_of(ridge), "columns": columns}
    _, read = operands(m.x_shift, **{name: a for name, a in given.items() if a is not None})
    per_fit = PerFitOptions(
        None if ridge is None else read_ridge(xp, ridge, read["ridge"], dtype),
        None if columns is None else read_columns(xp, read["columns"], k),
    )
    enlarged = per_fit.enlarged(targets)
    ridge, columns = per_fit.against(xp, m.status.shape[:-1], enlarged)
    model = replace(model, columns=columns)
    m = repeat_targets(xp, m, axes - 1, targets, enlarged)
    m = with_added_axes(m, (columns.ndim - 1 if ridge is None else ridge.ndim) - axes)
    fits, designs = (model.shape_with(a.shape, ridge) for a in (m.status, m.count))
    check_result(result_bytes(xp, dtype, k, fits, designs))
    return m, model, ridge, enlarged


def sums_of(total: Moments) -> tuple[core.CentredMoments, PerColumn]:
    """The sums that moments hold, and the rounding of the columns that were summed."""
    return total._core, total._x_rounding


def with_sums(like: Moments, sums: core.CentredMoments, targets: Shape) -> Moments:
    """Moments of the same rows and columns as `like`, for other targets."""
    return replace(like, _core=sums, _targets=targets)


def _shared_names(
    kind: str, a: tuple[str, ...] | None, b: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """The names of the columns or targets of two chunks. A chunk without any goes by position."""
    if columns_differ(a, b):
        raise ValueError(
            f"Moments of the {kind} {a} and of {b} cannot be merged. "
            f"Select the same {kind} from each chunk, in one order."
        )
    return a or b


@not_for_torch_compile
def moments(
    X: Input[Library],
    y: Input[Library],
    *,
    weights: Input[Library] | None = None,
    missing: Literal["propagate", "drop"] = "propagate",
    precision: Literal["auto", "fast", "extended"] = "auto",
) -> Moments[Library]:
    """Reduce some rows to their `Moments`. The arguments are those of `fit`.

    Examples:
        >>> import normeq
        >>> total = normeq.moments([0, 1], [1, 3]) + normeq.moments([2], [5])
        >>> print(total.fit().coef.round(9))
        [2.]
    """
    model = read_options(missing=missing, precision=precision).model
    data = read_data(X, y, weights, missing)
    # Any later chunk may have gaps.
    xp, rows = data.xp, data.xp.constant(replace(data.rows, drop_y=missing == "drop"))
    # Moments hold the numbers of a fit in double-double.
    check_result(2 * result_bytes(xp, rows.dtype, rows.k, rows.shape, rows.design_shape))
    return Moments(
        _core=mergeable_moments(xp, rows.nonempty(xp), data.model_for(model)),
        _cast=data.cast,
        _has_weights=data.has_weights,
        _targets=data.targets,
        _missing=missing,
        _precision=precision,
        _columns=column_names(X),
        _target_names=column_names(y) if data.targets else None,
        _x_rounding=data.x_rounding,
        _y_rounding=data.y_rounding,
    )


@not_for_torch_compile
def fit_chunks(
    pairs: Iterable[tuple[Input[Library] | None, ...]],
    *,
    progress: bool | None = None,
    **options: Unpack[Keywords],
) -> Fit[Library]:
    """Fit the rows of all the chunks, holding one chunk at a time.

    Args:
        pairs: Any iterable of `(X, y)` or `(X, y, weights)`. It is read once.
        progress: Whether to show a bar. By default a long run shows one on a terminal.
        **options: Those of `fit`, but the weights come with the chunks and `cov` is classical.
    """
    from tqdm import tqdm

    checked = read_options(**options)
    refuse_effects(checked, "a stream")
    if checked.model.cov != "classical":
        raise ValueError(
            "A robust cov needs a second pass, and a stream is read once. "
            "Use normeq.dask.fit, or normeq.fit if the data fits in memory."
        )
    refuse_what_needs_rows(checked.model, checked.missing, checked.columns)
    if checked.weights is not None:
        raise TypeError("Give each chunk its own weights, as (X, y, weights).")
    passed: Any = {name: options[name] for name in ("missing", "precision") if name in options}
    total = None
    disable, delay = (None, _QUIET_SECONDS) if progress is None else (not progress, 0)
    with tqdm(pairs, unit=" chunks", disable=disable, delay=delay, leave=False) as chunks:
        for number, chunk in enumerate(chunks):
            try:
                if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
                    raise TypeError("It must be a tuple (X, y) or (X, y, weights).")
                part = moments(*chunk[:2], weights=chunk[2] if chunk[2:] else None, **passed)
                total = part if total is None else total + part
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"Chunk {number}, counting from 0: {error}") from error
    if total is None:
        raise ValueError("There are no chunks. An iterator that has been read once is empty.")
    return fit_moments(total, checked)
