"""One fit of a `Case`: what it should come to, and how far off the documents let it be."""

import dataclasses
import functools

import numpy as np

from normeq import Status

from .oracle import GREY, ExactCovariance, ExactFit, without_singletons

# From docs/accuracy.md, by the bits of the float type.
COEF = {64: 1e-11, 32: 1e-4}
STDERR = {64: 1e-9, 32: 1e-3}
CONDITION_LIMIT = {64: 1e10, 32: 1e5}
# Of a robust standard error in the classical one, and of 1 - h, at a condition number of 1.
LEAST_SHARE = {64: 1e-20, 32: 1e-9}
LIGHTEST_LINK = 1e-14  # Of the weight of a row that joins two sets of effects, in the largest.
NEAR = 10  # The limits above are "about" their values, which is taken to mean within this factor.
ROUNDINGS = 16  # The constant of an error that "grows as eps times" something.
LOST = 0.1  # A result whose relative error may exceed this has no digits, so is not checked.


class Expected:
    """`found` has the results of this fit, and `at_rows` reads those of its rows."""

    def __init__(self, case, place, results):
        self.case, self.plan, self.place, self.results = case, case.plan, place, results
        self.info, self.y_eps = np.finfo(self.plan.dtype), float(np.finfo(case.y.dtype).eps)
        self.eps, bits = float(self.info.eps), self.info.bits
        self.coef_tol, self.stderr_tol = COEF[bits], STDERR[bits]
        self.ridge = float(case.ridge[place.penalty])
        if self.plan.solver == "per fit":
            self.ridge = float(np.broadcast_to(case.ridge_per_fit, case.shape[1:])[place[1:]])
        if self.plan.solver == "leave-one-out":  # `check_choice` holds it to be the best.
            self.ridge = float(case.ridge[np.argmax(case.ridge == self.found("ridge"))])

        self.all_rows = rows = case.rows_of(place)
        X, y = case.X[place.table, rows], case.y[place.table, rows, place.target]
        w = case.w[place.table, rows, min(place.target, case.w.shape[-1] - 1)]
        is_present = w != 0
        if self.plan.missing == "drop":
            is_present &= ~np.isnan(X).any(axis=1) & ~np.isnan(y)
        self.present = np.count_nonzero(is_present)
        if self.plan.levels:
            is_present = without_singletons(case.levels, is_present)
        if self.plan.halflife:
            time = np.arange(self.plan.n) if case.time is None else case.time
            w = w * 0.5 ** ((time[place.part] - time[rows]) / self.plan.halflife)
        self.rows, self.X, self.y, self.w = (a[is_present] for a in (rows, X, y, w))
        self.keys = None if case.keys is None else case.keys[..., self.rows]
        self.levels = None if case.levels is None else case.levels[:, self.rows]

    def narrowed(self, is_on, *, keeps_gaps=False):
        """The same fit as if the design had only these columns, and the results for the others."""
        plan, case = self.plan, self.case
        is_term = np.r_[[True] * plan.fit_intercept, is_on].astype(bool)
        own = dict.fromkeys(("coef", "aliased", "vif"), is_on)
        own |= {name: is_term for name in self.results if name.startswith("infer.")}
        results = {
            name: a[..., own[name]] if name in own else a for name, a in self.results.items()
        }
        if "cov" in results:
            results["cov"] = results["cov"][..., is_term, :][..., is_term]
        X = np.where(np.isnan(case.X).any(axis=-1, keepdims=True) & keeps_gaps, np.nan, case.X)
        case = dataclasses.replace(
            case,
            plan=dataclasses.replace(plan, k=int(is_on.sum()), min_obs=plan.least_rows),
            X=X[..., is_on],
            new_X=case.new_X[..., is_on],
            contrasts=case.contrasts[:, is_term],
            columns=None,
        )
        others = {name: self.found(name)[~own[name]] for name in own if name in self.results}
        return Expected(case, self.place, results), others

    def found(self, name):
        """The rank is that of the terms, without any effects."""
        values = self.results[name][self.place].astype(float)
        return values - self.absorbed_rank if name == "rank" else values

    @functools.cached_property
    def absorbed_rank(self):
        """As docs/panels.md counts it, which for three sets may be too high."""
        if self.levels is None or self.failure:
            return 0
        sets = self.levels[np.argsort(np.negative(self.plan.levels), kind="stable")]
        dummies = [codes[:, None] == np.unique(codes) for codes in sets]
        return dummies[0].shape[1] + sum(
            min(np.linalg.matrix_rank(np.c_[other, own]) - other.shape[1] for other in dummies[:j])
            for j, own in enumerate(dummies[1:], 1)
        )

    def at_rows(self, name, rows):
        penalty, table, _, target = self.place
        return self.results[name][penalty, table, rows, target].astype(float)

    @property
    def failure(self):
        """The status of a fit that has no answer, or None."""
        if len(self.rows) < self.plan.least_rows:
            return Status.TOO_FEW_ROWS
        is_finite = np.isfinite(self.X).all() and np.isfinite(self.y).all()
        return None if is_finite else Status.NONFINITE

    @functools.cached_property
    def exact(self):
        def solved(aliased):
            return ExactFit(
                self.X,
                self.y,
                self.w,
                fit_intercept=self.plan.fit_intercept,
                ridge=self.ridge,
                minimum_norm=self.plan.solver == "minimum_norm",
                rank_tol=self.plan.rank_tol or 0.0,
                column_eps=float(np.finfo(self.X.dtype).eps),
                aliased=aliased,
                levels=self.levels,
                absorbed_rank=self.absorbed_rank,
            )

        # A scan and `lstsq` do not say which of the other columns are aliased.
        claimed = np.zeros(self.plan.k, bool)
        if "aliased" in self.results:
            claimed[-len(self.found("aliased")) :] = self.found("aliased") > 0
        exact = solved(claimed)
        if self.plan.entry == "scan" and exact.rank > self.found("rank"):
            return solved(np.r_[~claimed[:-1], claimed[-1]])
        # Minimum norm does not say which columns were aliased, only how many.
        if self.plan.solver == "minimum_norm" and exact.rank > self.found("rank"):
            return solved(np.ones(self.plan.k, bool))
        return exact

    def leave_one_out(self, ridge):
        """The mean squared error with this ridge, and the error that docs/accuracy.md allows it."""
        exact = ExactFit(self.X, self.y, self.w, fit_intercept=self.plan.fit_intercept, ridge=ridge)
        (_, room), share = exact.leverage(), exact.w / exact.weight
        errors = abs(exact.residuals) / room
        squares = exact.weight * (exact.x_sd**2).sum() + self.case.ridge.max()
        relative = (
            self.stderr_tol + ROUNDINGS * np.finfo(float).eps * squares / self.case.ridge.min()
        )
        off = (relative * errors + self.residual_errors) / room
        return share @ errors**2, share @ (off * (2 * errors + off))

    @functools.cached_property
    def covariance(self):
        return ExactCovariance(self.exact, self.plan.cov, self.keys, self.plan.lags)

    @functools.cached_property
    def terms(self):
        return self.exact.combinations(np.eye(self.plan.k + self.plan.fit_intercept))

    @property
    def is_term(self):
        return np.r_[[True] * self.plan.fit_intercept, ~self.exact.aliased].astype(bool)

    @property
    def may_be_inaccurate(self):
        """Whether the fit is near one of the limits in docs/accuracy.md."""
        exact, bits = self.exact, self.info.bits
        if self.plan.precision == "fast":
            return True
        if self.plan.solver == "leave-one-out":
            mse, error = self.leave_one_out(self.case.ridge.min())
            if not error <= mse * LOST / NEAR**3:
                return True
        if self.plan.levels[1:] and exact.w.min() < exact.w.max() * LIGHTEST_LINK * NEAR:
            return True
        if exact.rank_is_grey or exact.condition > CONDITION_LIMIT[bits] / NEAR:
            return True
        return self.is_beyond_robust_limit

    @functools.cached_property
    def is_beyond_robust_limit(self):
        """Whether a standard error, or one less a leverage, is too small for double-double."""
        exact, bits = self.exact, self.info.bits
        if self.plan.cov == "classical" or not exact.df_resid:
            return False
        closeness = max(exact.y_sd, *abs(exact.coef) * exact.x_sd) / exact.rms if exact.rms else 0
        least = LEAST_SHARE[bits] * max(exact.condition, closeness) * NEAR
        if self.plan.cov in ("HC2", "HC3"):
            _, room = exact.leverage()
            least /= room[room > 0].min(initial=1)
            if least > 1:
                return True
        if not self.covariance.df:
            return False
        whitened = self.terms.whitened[self.is_term]
        classical = ExactCovariance(exact).stderr(whitened)
        robust = self.covariance.stderr(whitened)
        if (self.covariance.cancellation(whitened) * self.eps * NEAR**3 > self.stderr_tol).any():
            return True
        return bool(((robust > 0) & (robust < least * classical)).any())

    @property
    def size(self):
        """Of the numbers whose difference is a residual."""
        y_mean, y_sd, x_sd = self.exact.whole
        return abs(y_mean) + y_sd + abs(self.exact.coef) @ x_sd

    def perfection(self, eps):
        """Whether the residuals are only rounding: True, False, or None near the threshold."""
        rms, threshold = self.exact.rms, 4 * eps * self.size
        return True if rms <= threshold / GREY else False if rms > threshold * GREY else None

    @property
    def slope_error(self):
        """The promise for each `coef * sd(x)`."""
        exact = self.exact
        standardised = abs(exact.coef) * np.where(exact.x_sd > 0, exact.x_sd, 1)
        return self.coef_tol * max(standardised.max(), exact.y_sd or 1)

    @property
    def term_errors(self):
        """The promise for the intercept and the slopes."""
        exact = self.exact
        size = abs(exact.y_mean) + (exact.y_sd or 1) + abs(exact.coef) @ abs(exact.x_mean)
        slopes = self.slope_error / np.where(exact.x_sd > 0, exact.x_sd, 1)
        return np.r_[[self.coef_tol * size] * self.plan.fit_intercept, slopes]

    def line_error(self, distance):
        """The line is held at the means, and each slope's error acts over the distance to them."""
        return self.slope_error * (1 + distance)

    def estimate_error(self, combinations):
        """An estimate also has the mean of y added, and is rounded."""
        rounding = 4 * self.eps * (abs(combinations.estimate) + abs(self.exact.y_mean))
        return self.line_error(combinations.distance) + rounding

    @functools.cached_property
    def residual_errors(self):
        exact = self.exact
        distance = abs(exact.deviations) @ (1 / np.where(exact.x_sd > 0, exact.x_sd, np.inf))
        _, y_sd, x_sd = exact.whole  # The effects have their digits beside these.
        of_effects = self.coef_tol * (y_sd + abs(exact.coef) @ x_sd) * bool(self.plan.levels)
        of_effects = of_effects * np.sqrt(np.maximum(exact.w.mean() / exact.w, 1))
        return self.line_error(distance) + 4 * self.eps * abs(exact.residuals) + of_effects

    @property
    def rms_error(self):
        """Sigma keeps its digits until the residuals come near the rounding of y.

        The mean square may be off by a few squares of that rounding, which fades as they grow.
        """
        rms, rounding = self.exact.rms, 8 * self.eps * self.size
        fading = min(1, 8 * rounding / rms) if rms else 1
        return self.stderr_tol * rms + rounding * fading

    @property
    def sigma_tol(self):
        """The relative error of sigma, and so of every standard error."""
        return self.rms_error / self.exact.rms if self.exact.rms else np.inf

    @property
    def rss_error(self):
        """With a ridge, rss is not at its minimum, so the slopes' errors show in first order."""
        exact = self.exact
        error = self.rms_error * (2 * exact.rms + self.rms_error)
        if self.ridge:
            error += 2 * self.line_error(self.plan.k) * exact.y_sd
        return error * exact.weight

    @property
    def growth(self):
        """For contrasts, intervals and influence, the error grows as eps times the condition."""
        return ROUNDINGS * self.eps * self.exact.condition
