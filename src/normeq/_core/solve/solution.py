"""The records that describe a model, its equations and its solution."""

import math

from ..._backend import Array, Backend, DType, Shape, record, replace, static
from ..arithmetic.double_double import Real
from ..arithmetic.rounding import PerColumn
from ..data.problems import broadcast
from ..moments.origin import Tally
from ..moments.packed import square, triangle
from ..moments.sums import CentredMoments, RoundingNoise


@record
class ColumnEffects:
    """What was taken out of the columns of X, which then have an axis of their own, or out of y."""

    mean: Array
    spread: Array  # The root mean square about the mean, before the effects were taken out.
    values: Array  # (..., levels): the effects of all the sets, end to end, largest set first


@record
class Absorbed:
    """The fixed effects of each fit."""

    x: ColumnEffects
    y: ColumnEffects
    rank: Array  # That of their dummies.
    rank_in_clusters: Array | None  # The same, as the small-sample factor of clusters counts it.
    null: Array
    """(..., levels): effects that add up to 0 just for the combinations of levels that are
    estimable. A level that has no row is NaN."""
    counts: tuple[int, ...] = static()  # The number of levels in each set, in the order given.


@record
class LinearModel:
    """What to fit, whatever the rows."""

    has_intercept: bool = static(default=True)
    rank_tol: PerColumn = static(default=0.0)
    has_ridge: bool = static(default=False)
    has_zero_ridge: bool = static(default=False)  # Whether some fit's ridge is known to be 0.
    has_positive_ridge: bool = static(default=False)  # Whether all are known to be valid and not 0.
    chooses_ridge: bool = static(default=False)  # By the leave-one-out error.
    minimum_norm: bool = static(default=False)
    positive: bool = static(default=False)  # Whether the slopes must be at least 0.
    columns: Array | None = None  # (..., k): whether each is in each fit
    min_obs: int = static(default=0)
    has_other_intercept: bool = static(default=False)  # One that was fitted, but is not a term.
    absorbed: Absorbed | None = None
    precision: str = static(default="auto")  # Or "fast" or "extended".
    is_widened: bool = static(default=False)  # Whether float32 data is being fitted in float64.
    cov: str = static(default="classical")  # Or "HC0" to "HC3", "cluster" or "Newey-West".
    is_two_way: bool = static(default=False)  # Whether there are two sets of clusters.
    lags: int = static(default=0)
    has_halflife: bool = static(default=False)  # Its weights say nothing of a row's variance.
    is_packed: bool = static(default=False)  # Whether the solution is as `packed` leaves it.
    has_periods: bool = static(default=False)  # Whether Newey-West was given each row's time.
    x_rounding: PerColumn = static(default=0.0)
    """The relative error to allow for in the stored values of all columns, or of each. It comes
    from the type that they were stored in, which may be narrower than the fit's."""
    y_rounding: float = static(default=0.0)

    @property
    def has_inference(self) -> bool:
        """Whether the slopes have a valid covariance."""
        return self.is_plain and not (self.has_halflife and self.cov == "classical")

    @property
    def is_plain(self) -> bool:
        """Whether the fit has no ridge, bound or minimum norm, each of which biases the slopes."""
        return not (self.has_ridge or self.minimum_norm or self.positive)

    @property
    def is_centred(self) -> bool:
        """Whether y is measured from its mean."""
        return self.has_intercept or self.has_other_intercept

    @property
    def has_every_slope(self) -> bool:
        """Whether the columns that do not count in the rank have slopes all the same."""
        return self.minimum_norm or self.positive

    @property
    def has_dual(self) -> bool:
        """Whether the slopes are unique, and so a combination of the rows, whatever the rank."""
        is_penalised = self.has_ridge and not self.has_zero_ridge
        is_free = self.columns is None and self.absorbed is None and not self.positive
        return is_free and (is_penalised or (self.minimum_norm and not self.rank_tol))

    @property
    def other_terms(self) -> Array | int:
        """The rank of the terms that are not slopes."""
        return int(self.has_intercept) if self.absorbed is None else self.absorbed.rank

    def shape_with(self, shape: Shape, ridge: Array | None) -> Shape:
        """The shape of the fits or the designs, once the ridges and the masks have made more."""
        shape = shape if ridge is None else broadcast(shape, ridge.shape)
        return shape if self.columns is None else broadcast(shape, self.columns.shape[:-1])

    def selected(self, xp: Backend, x: Array) -> Array:
        """Rows `(..., n, k)` with zeros in the columns that are off, whatever those held."""
        return x if self.columns is None else xp.where(self.columns[..., None, :], x, 0.0)

    def dependent(self, aliased: Array) -> Array:
        """The aliased columns, but for those that are only off."""
        return aliased if self.columns is None else aliased & self.columns

    def result_type(self, xp: Backend, like: Array) -> DType:
        """The float type whose promise applies, to work that is in the type of `like`."""
        return xp.float32 if self.is_widened else like.dtype


@record
class Equations:
    """`xx @ coef = xy`, about the means with an intercept and about zero without."""

    xx: Real  # (..., k, k)
    xy: Real  # (..., k)
    yy: Real
    x_mean: Real  # (..., k)
    y_mean: Real
    x_squares: Array  # (..., k): the diagonal of `xx`, before any penalty
    stored: Array  # (..., k): each column's sum of squares as it was stored, about 0
    rounding_squares: Array  # (..., k): the same of the error that storing it may have made
    tolerated: Array | None  # (..., k): the sum of squares that `rank_tol` takes for 0
    noise: RoundingNoise
    moments: CentredMoments  # Those that pose the equations.


@record
class Solved:
    """The solution of the normal equations."""

    factor: Array  # (..., k, k): see `Design.factor`
    whitened_mean: Array  # (..., k): `x_mean @ factor`
    aliased: Array  # (..., k)
    coef: Real  # (..., k)
    explained: Array
    rss: Real


@record
class Design:
    """What a fit knows of X and the weights. Targets that share these share one of it.

    Without an intercept, the "mean" is 0 and everything is measured from there.
    """

    count: Array
    tally: Tally | None
    root_weight: Array  # The root of the sum of the weights.
    shift: Array  # (..., k)
    offset: Array  # (..., k): the mean is `shift + offset`
    spread: Array  # (..., k): the root mean square about the mean
    aliased: Array  # (..., k): with those that are off
    factor: Array
    """(..., k, k), upper triangular unless it was pivoted for a minimum norm. The columns of
    `(x - mean) @ factor` are uncorrelated, with a mean square of 1, or, where aliased, zero up to
    rounding. With a ridge it factors the penalised equations, and does not whiten x. There is none
    from the dual, nor where targets that share a design have ridges of their own."""
    whitened_mean: Array
    """(..., k): `mean @ factor`, before that could cancel; 0 where aliased. In a solution that is
    `packed`, it is NaN where that product will do."""
    is_accurate: Array  # Whether the rank and the factor keep the promise.
    factor_error: Array
    """About how far from the identity the factor leaves the Gram matrix. It is infinite where the
    rank is in doubt, or the factor is too rough to be improved on."""
    dual_factor: Array | None = None  # (..., n, n): only the dual's derivative reads it.
    other_terms: Array | None = None  # In a scan: the rank of the terms that are not kept.

    def about_mean(self, first: Array, slopes: Array) -> Array:
        """The rows `(..., q, k)`, each less its entry of `first`, `(..., q)`, times the mean."""
        first = first[..., None, :]  # With the rows last, the loops run along them.
        return (slopes.mT - first * self.shift[..., None] - first * self.offset[..., None]).mT


@record
class Solution:
    """Fitted lines `y = y_shift + centred_intercept + (x - design.shift) @ coef`.

    Aliased slopes are 0. The numbers of a failed fit mean nothing.
    """

    design: Design
    coef: Array  # (..., k)
    intercept: Array
    y_shift: Array
    centred_intercept: Array
    unit: Array  # A power of two that keeps the next two in range.
    explained: Array  # The mean square of y about its mean, less the next; over `unit**2`.
    unexplained: Array  # The mean square of the residuals, over `unit**2`.
    is_in_range: Array  # Whether y and the weights are such that working precision can hold them.
    status: Array
    is_withheld: Array | None = None
    """(..., k + 1): terms to report as NaN. A frame's group that lacks a base level has some."""
    ridge: Array | None = None
    loo_mse: Array | None = None
    dual_coef: Array | None = None  # (..., n): α, which goes with `Design.dual_factor`

    def lines(self) -> "Solution":
        """Without the design: every array that is left has all the axes of the fits."""
        return replace(self, design=None)  # type: ignore[arg-type]

    def residual_rms(self, xp: Backend) -> Array:
        """The root mean square of the residuals."""
        return self.unit * xp.sqrt(self.unexplained)

    def y_spread(self, xp: Backend) -> Array:
        """The root mean square of y about its mean."""
        return self.unit * xp.sqrt(self.explained + self.unexplained)

    def y_offset(self, xp: Backend) -> Array:
        """The mean of y, less `y_shift`."""
        return self.centred_intercept + xp.inner(self.design.offset, self.coef)


def kept_factor(xp: Backend, s: Solution) -> Array:
    """`Design.factor`, with zeros for the aliased columns."""
    aliased, factor = s.design.aliased[..., None, :], s.design.factor
    return xp.where(aliased, 0.0, factor) if xp.may_be_any(aliased) else factor


def packed(xp: Backend, s: Solution, model: LinearModel) -> Solution:
    """If the model asks for it: without the zeros of the factor, or what only a solver reads."""
    if not model.is_packed:
        return s
    design = replace(s.design, factor=triangle(xp, s.design.factor), factor_error=None)
    return replace(s, design=design, is_in_range=None)


def without_implied_members(s: Solution) -> Solution:
    """A solution in working precision, less its unit of 1 and what its mean and factor imply."""
    return replace(s, unit=None, design=replace(s.design, whitened_mean=None))


def with_implied_members(xp: Backend, s: Solution) -> Solution:
    """Constants in their place, which take no room until a more accurate method replaces some."""

    def constant(value: float, like: Array) -> Array:
        number = xp.asarray(value, dtype=like.dtype, device=xp.device(like))
        return xp.broadcast_to(number, like.shape)

    design = replace(s.design, whitened_mean=constant(math.nan, s.design.offset))
    return replace(s, unit=constant(1.0, s.explained), design=design)


def unpacked(xp: Backend, s: Solution) -> Solution:
    """The solution with a square factor, from one that was `packed`."""
    if s.design.factor is None:
        return s
    row = xp.indices(s.coef.shape[-1], s.coef)
    factor = xp.where(row[:, None] <= row, square(xp, s.design.factor, row.shape[0]), 0.0)
    if (mean := s.design.whitened_mean) is not None:
        implied = xp.matvec(factor.mT, s.design.shift + s.design.offset)
        mean = xp.where(xp.isnan(mean), implied, mean)
    return replace(s, design=replace(s.design, factor=factor, whitened_mean=mean))


def variance_inflation(xp: Backend, s: Solution) -> Array:
    """The variance inflation factors, which are 0 for aliased columns."""
    standard = kept_factor(xp, s) * s.design.spread[..., None]
    return xp.inner(standard, standard)


def mean_penalty(xp: Backend, design: Design, ridge: Array) -> Array:
    """The ridge over the total weight: the penalty beside mean squares. 0 if it is not finite."""
    root_weight = xp.astype(design.root_weight, ridge.dtype)
    penalty = xp.where(xp.isfinite(ridge), ridge, 0.0) / root_weight / root_weight
    return xp.astype(penalty, design.root_weight.dtype)


def restated(xp: Backend, s: Solution, design: Design) -> Solution:
    """The same lines with another design of the same rows, which may have another shift."""
    rise = xp.inner(design.shift - s.design.shift, s.coef)
    return replace(s, design=design, centred_intercept=s.centred_intercept + rise)


def moved(xp: Backend, s: Solution, change: Array, lift: Array | float = 0.0) -> Solution:
    """The lines with `change` added to their slopes, and `lift` to their value at the mean of x."""
    rise = lift - xp.inner(s.design.offset, change)
    return replace(
        s,
        coef=s.coef + change,
        intercept=s.intercept + (rise - xp.inner(s.design.shift, change)),
        centred_intercept=s.centred_intercept + rise,
    )
