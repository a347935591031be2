"""Every result of one regression, from the textbook's formulas, with no rounding that matters.

The sums X'WX and X'Wy are exact, in integers. The rest is in decimals of 150 digits. With R such
that R'(X'WX)R = I on the columns that are kept, and z = x R a whitened row,

    beta = R R' X'Wy,    h = w |z|²,    var(c'beta) = u' M u  for u = c R,

where the meat M is sigma² I, or the sum of the cross products of the scores w e z.
"""

import decimal
import functools
from decimal import Decimal
from typing import NamedTuple

import numpy as np

DIGITS = 150
ZERO = Decimal("1e-80")  # Far above the rounding of these decimals, and far below that of floats.
GREY = 4  # The factor on each side of a documented threshold within which either verdict will do.


def precisely(function):
    @functools.wraps(function)
    def with_digits(*args, **options):
        with decimal.localcontext(prec=DIGITS):
            return function(*args, **options)

    return with_digits


def decimals(a):
    return np.frompyfunc(Decimal, 1, 1)(np.asarray(a, float))


def floats(a):
    return np.asarray(a).astype(float)


def integers(a):
    """Python integers, and for each column the power of two that turns them back into `a`."""
    mantissa, exponent = np.frexp(np.asarray(a, float))
    least = exponent.min(axis=0)
    whole = np.ldexp(mantissa, 53).astype(np.int64).astype(object)
    units = np.array([Decimal(2) ** int(power - 53) for power in least])
    return whole << (exponent - least).astype(object), units


def cross_products(columns, w):
    (columns, units), (w, w_unit) = integers(columns), integers(w[:, None])
    return (columns * w).T @ columns * np.outer(units, units) * w_unit


def gram_schmidt(gram, is_dependent=None):
    """Orthonormal combinations of the columns in their order, and a null vector for each other one.

    `is_dependent(j, relation, pivot)` judges a column by what the earlier ones leave of it.
    """
    identity = decimals(np.eye(len(gram)))
    factor, nulls = identity[:, :0], {}
    for j in range(len(gram)):
        overlap = gram[j] @ factor
        relation, pivot = identity[j] - factor @ overlap, gram[j, j] - overlap @ overlap
        pivot = pivot if pivot > ZERO * gram[j, j] else Decimal(0)
        if is_dependent(j, relation, pivot) if is_dependent else not pivot:
            nulls[j] = relation
        else:
            factor = np.column_stack([factor, relation / pivot.sqrt()])
    return factor, nulls


def without_effects(table, levels, w):
    """The residuals of each column on a dummy for each level, and the rank of those."""
    dummies = np.concatenate([codes[:, None] == np.unique(codes) for codes in levels], axis=1)
    factor, _ = gram_schmidt(cross_products(dummies * 1.0, floats(w)))
    totals = np.array([w[rows] @ table[rows] for rows in dummies.T])
    effects, within = factor @ (factor.T @ totals), table.copy()
    for rows, effect in zip(dummies.T, effects, strict=True):
        within[rows] -= effect
    return np.where(abs(within) > ZERO * abs(table).max(axis=0), within, Decimal(0)), factor.shape[
        1
    ]


def without_singletons(levels, is_present):
    while True:
        counts = [np.bincount(codes, is_present)[codes] for codes in levels]
        if not (is_alone := is_present & (np.min(counts, axis=0) == 1)).any():
            return is_present
        is_present = is_present & ~is_alone


class Combinations(NamedTuple):
    """Of the terms, one for each row of a matrix."""

    estimate: np.ndarray
    whitened: np.ndarray
    distance: np.ndarray  # The sum of |c - mean x| / sd(x), with the mean times c's first entry.
    is_estimable: np.ndarray  # Surely so...
    is_not_estimable: np.ndarray  # ...or surely not.


class ExactFit:
    """The fit of rows that are all present. Its public numbers are floats, rounded once.

    `column_eps` is that of the type that X was stored in. A column within the grey band of the rule
    for rank is aliased if `aliased` says so. With `levels`, there must be no intercept, and the
    terms are the slopes beside a dummy for each level. Three sets may be given a higher rank.
    """

    @precisely
    def __init__(
        self,
        X,
        y,
        w,
        *,
        fit_intercept=True,
        ridge=0.0,
        minimum_norm=False,
        rank_tol=0.0,
        column_eps=2.0**-52,
        aliased=None,
        levels=None,
        absorbed_rank=None,
    ):
        self.n, self.k = X.shape
        self.start = start = int(fit_intercept)
        self.w, self._w = np.asarray(w, float), decimals(w)
        table = np.column_stack([np.ones(self.n), X, y])
        sums = cross_products(table, w)
        table, self.levels, self.absorbed_rank, self._stored = decimals(table), levels, 0, None
        self._describe(sums, start or levels is not None)
        self.whole = self.y_mean, self.y_sd, self.x_sd  # Before any effects are taken out.
        if levels is not None:
            self._stored = np.sqrt(floats(sums.diagonal()[1:-1]))
            table[:, 1:], self.absorbed_rank = without_effects(table[:, 1:], levels, self._w)
            self.absorbed_rank = absorbed_rank if len(levels) > 2 else self.absorbed_rank
            sums = (table.T * self._w) @ table
            self._describe(sums, False)
        self.deviations = floats(table[:, 1:-1]) - self.x_mean

        gram, moment = sums[1 - start : -1, 1 - start : -1].copy(), sums[1 - start : -1, -1]
        slopes = np.arange(start, start + self.k)
        gram[slopes, slopes] += Decimal(float(ridge))
        self._factorise(gram, ridge > 0, column_eps, rank_tol, aliased)
        self._beta = self._factor @ (moment @ self._factor)

        self._design, self._y = table[:, 1 - start : -1], table[:, -1]
        e = self._y - self._design @ self._beta
        self._e = np.where(abs(e) > ZERO * abs(self._y).max(), e, Decimal(0))
        self._rss = (self._w * self._e) @ self._e
        self.residuals, self.rss = floats(self._e), float(self._rss)
        self.rms, self.df_resid = (
            (self.rss / self.weight) ** 0.5,
            self.n - self.rank - self.absorbed_rank,
        )
        if minimum_norm and self._nulls:
            nulls = np.column_stack(list(self._nulls.values()))
            basis = nulls @ gram_schmidt(nulls[start:].T @ nulls[start:])[0]
            self._beta = self._beta - basis @ (self._beta[start:] @ basis[start:])
        self.beta = floats(self._beta)
        self.coef, self.intercept = self.beta[start:], self.beta[:start].sum()

    def _describe(self, sums, is_centred):
        """Without an intercept the mean is 0, and the sd is the root mean square."""
        weight, squares = sums[0, 0], sums.diagonal()[1:]
        means = sums[0, 1:] / weight * int(is_centred)
        centred = squares - weight * means**2
        centred = floats(np.where(centred > ZERO * squares, centred, 0))
        self.weight, self.tss, self._x_mean = float(weight), centred[-1], means[:-1]
        self.x_mean, self.y_mean = floats(means[:-1]), float(means[-1])
        self.x_sd, self.y_sd = np.sqrt(centred[:-1] / self.weight), (self.tss / self.weight) ** 0.5

    def _factorise(self, gram, is_penalised, eps, rank_tol, claimed):
        """Apply "Rank" in docs/accuracy.md, and find the standardised condition number."""
        start, norms = self.start, np.sqrt(floats(gram.diagonal()))
        norms = norms if self._stored is None else self._stored
        self._floors, self._eps = {}, eps
        self.rank_is_grey, self.dependencies_are_exact = False, True

        def is_aliased(j, relation, pivot):
            if j < start or is_penalised:
                return False
            rounding = 8 * eps * abs(floats(relation))[start:] @ norms[start:]
            left, floor = float(pivot.sqrt()), max(rounding, rank_tol * norms[j])
            verdict = left <= floor
            if floor / GREY < left < floor * GREY and claimed is not None:
                self.rank_is_grey, verdict = True, claimed[j - start]
            self.dependencies_are_exact &= not (verdict and left)
            self._floors[j] = floor
            return verdict

        self._factor, self._nulls = gram_schmidt(gram, is_aliased)
        self.rank = self._factor.shape[1]
        self.aliased = np.isin(np.arange(self.k) + start, list(self._nulls))
        kept = np.flatnonzero(~self.aliased) + start
        centred = gram[np.ix_(kept, kept)]
        if start:
            centred = centred - np.outer(gram[0, kept], gram[0, kept]) / gram[0, 0]
        norms = np.sqrt(floats(centred.diagonal()))
        inverse_root = floats(self._factor[kept, start:]) * norms[:, None]
        self.vif, self.condition = np.full(self.k, np.nan), 1.0
        self.vif[~self.aliased] = (inverse_root**2).sum(axis=1)
        if kept.size:
            largest = np.linalg.norm(floats(centred) / np.outer(norms, norms), 2) ** 0.5
            self.condition = largest * np.linalg.norm(inverse_root, 2)

    @precisely
    def combinations(self, contrasts):
        c, start = decimals(contrasts), self.start
        whitened = c @ self._factor
        centred = floats(c[:, start:] - np.outer(c[:, 0], self._x_mean))
        distance = abs(centred) @ (1 / np.where(self.x_sd > 0, self.x_sd, 1))
        is_estimable, is_not = np.ones(len(c), bool), np.zeros(len(c), bool)
        # A null vector is known only as well as the rule for rank resolves it. The wide band allows
        # for a rule that adds up the worst case of each term.
        norm = np.linalg.norm(floats(whitened), axis=1)
        for j, null in self._nulls.items():
            seen, resolved = abs(floats(c @ null)), self._floors[j] * norm
            rounding = 8 * self._eps * abs(np.asarray(contrasts, float)) @ abs(floats(null))
            is_estimable &= seen <= resolved + float(ZERO) * rounding
            own = self._floors[j] * (abs(floats(c[:, 0])) if start else 1)  # As a fitted row may.
            is_not |= seen > GREY * (8 * len(null) * (resolved + rounding) + own)
        return Combinations(floats(c @ self._beta), whitened, distance, is_estimable, is_not)

    @functools.cached_property
    @precisely
    def _whitened(self):
        return self._design @ self._factor

    @functools.cached_property
    @precisely
    def _hat(self):
        """The leverage of each row, and one less it."""
        h = self._w * (self._whitened**2).sum(axis=1)
        return h, np.where(1 - h > ZERO, 1 - h, Decimal(0))

    def leverage(self):
        """The diagonal of the hat matrix, and one less it."""
        return map(floats, self._hat)

    def loglik(self):
        return (np.log(self.w).sum() - self.n * (np.log(2 * np.pi * self.rss / self.n) + 1)) / 2


class ExactCovariance:
    """The covariance of an `ExactFit`. Where the rows cannot tell it, `df` is 0.

    `kind` is "classical", "HC0" to "HC3", "Cluster" or "NeweyWest", and `keys` are the rows'
    clusters or periods.
    """

    @precisely
    def __init__(self, fit, kind="classical", keys=None, lags=0):
        self.fit, self.df, self._slots, self._gross = fit, fit.df_resid, None, None
        if kind in ("HC2", "HC3") and not fit._hat[1].all():
            self.df = 0
        if keys is not None:
            self.df = self.df and min(len(np.unique(way)) for way in np.atleast_2d(keys)) - 1
            self.df = min(self.df, fit.df_resid) if kind == "NeweyWest" else self.df
        self.df = max(self.df, 0)
        if not self.df:
            return
        self._variance = fit._rss / fit.df_resid
        if kind == "classical":
            self._meat = decimals(np.eye(fit.rank)) * self._variance
            return
        weighted = fit._w * fit._e
        if kind in ("HC2", "HC3"):
            weighted = weighted / (fit._hat[1] if kind == "HC3" else np.sqrt(fit._hat[1]))
        self._scores = fit._whitened * weighted[:, None]
        if kind.startswith("HC"):
            self._meat = self._scores.T @ self._scores
        elif kind == "Cluster":
            self._meat = self._clustered_meat(np.atleast_2d(keys))
        else:
            self._meat = self._dependent_meat(np.arange(fit.n) if keys is None else keys, lags)
        if kind == "HC1":
            self._meat = self._meat * fit.n / fit.df_resid

    def _clustered_meat(self, ways):
        """Each term has its own factor, whose rank leaves out the effects that are nested."""
        fit, rank = self.fit, self.fit.rank + (self.fit.levels is not None)
        for codes in () if fit.levels is None else fit.levels:
            count = len(np.unique(codes))
            is_nested = any(np.unique([codes, way], axis=1).shape[1] == count for way in ways)
            rank += 0 if is_nested else count - 1
        pairs = [np.unique(ways, axis=1, return_inverse=True)[1]] * (len(ways) - 1)
        meats = [
            self._dependent_meat(way, 0) * len(set(way)) / (len(set(way)) - 1)
            for way in (*pairs, *ways)
        ]
        factor = Decimal(fit.n - 1) / max(fit.n - rank, 1)
        self._gross = sum(meats) * factor
        return self._gross - 2 * meats[0] * factor if pairs else self._gross

    @precisely
    def cancellation(self, whitened):
        """By how much the three terms of two-way clusters exceed the variance that they leave."""
        if self._gross is None:
            return np.ones(len(whitened))
        gross, net = (
            floats((whitened @ m * whitened).sum(axis=1)) for m in (self._gross, self._meat)
        )
        with np.errstate(all="ignore"):
            return np.where(gross > 0, gross / abs(net), 1)

    def _dependent_meat(self, keys, lags):
        periods, self._slots = np.unique(keys, return_inverse=True)
        totals = decimals(np.zeros((len(periods), self.fit.rank)))
        np.add.at(totals, self._slots, self._scores)
        smoothed = totals.copy()
        for lag in range(1, lags + 1):
            later = np.flatnonzero(np.isin(periods - lag, periods))
            earlier = np.searchsorted(periods, periods[later] - lag)
            smoothed[later] += totals[earlier] * (2 - Decimal(2 * lag) / (lags + 1))
        products = totals.T @ smoothed
        return (products + products.T) / 2

    @precisely
    def matrix(self, whitened):
        return floats(whitened @ self._meat @ whitened.T)

    @precisely
    def stderr(self, whitened):
        variance = (whitened @ self._meat * whitened).sum(axis=1)
        is_zero = variance <= ZERO * self._variance * (whitened**2).sum(axis=1)
        return np.sqrt(floats(np.where(is_zero, 0, variance)))

    @property
    def largest_sd(self):
        """Of any combination of the whitened terms that has norm 1."""
        meat = self._meat if self._gross is None else self._gross
        return np.linalg.norm(floats(meat), 2) ** 0.5 if self.fit.rank else 0.0

    def uncancelled_stderr(self, whitened):
        """The standard errors if the scores of a cluster or a period all had one sign."""
        if self._slots is None:
            return np.zeros(len(whitened))
        terms = abs(floats(self._scores) @ floats(whitened).T)
        return np.array([np.linalg.norm(np.bincount(self._slots, a)) for a in terms.T])

    @precisely
    def wald(self, contrasts, values):
        """F for independent contrasts, and the least sd of a whitened combination in their span.

        If that is 0, F is NaN.
        """
        c = decimals(contrasts)
        whitened = c @ self.fit._factor
        mixing = gram_schmidt(whitened @ whitened.T)[0].T
        basis = mixing @ whitened
        covariance = basis @ self._meat @ basis.T
        factor, nulls = gram_schmidt(covariance)
        if nulls or (covariance.diagonal() <= ZERO * self._variance).any():
            return np.nan, 0.0
        effects = mixing @ (c @ self.fit._beta - decimals(values)) @ factor
        return float(effects @ effects) / len(c), 1 / np.linalg.norm(floats(factor), 2)


@precisely
def exact_non_negative(X, y, w, guess, *, fit_intercept=True, ridge=0.0, levels=None):
    """The slopes from 0 up that fit best, by Murty's rule from a guess at which are positive.

    It ends only where the conditions for an optimum hold, so a wrong guess just takes longer.
    """
    k, is_free = X.shape[1], np.array(guess)
    sums = cross_products(np.column_stack([np.ones(len(y)), X, y]), w)
    sums = sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:]) / sums[0, 0] * int(fit_intercept)
    if levels is not None:
        table, _ = without_effects(decimals(np.column_stack([X, y])), levels, decimals(w))
        sums = (table.T * decimals(w)) @ table
    gram, moment = sums[:k, :k] + decimals(ridge * np.eye(k)), sums[:k, k]
    least = ZERO * np.array([abs(gram[j, j] * sums[k, k]).sqrt() for j in range(k)])
    for _ in range(2 ** min(k + 1, 12)):
        factor = gram_schmidt(np.where(np.outer(is_free, is_free), gram, Decimal(0)))[0]
        coef = factor @ (moment @ factor) if factor.size else decimals(np.zeros(k))
        is_wrong = np.where(is_free, coef < 0, moment - gram @ coef > least)
        if not is_wrong.any():
            return floats(coef)
        is_free[np.argmax(is_wrong)] ^= True
    raise AssertionError("The exact search did not end.")
