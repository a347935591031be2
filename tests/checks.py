"""A check for each result of one fit. Each takes an `Expected`, and raises `AssertionError`."""

import numpy as np
from scipy import stats

from normeq import Status

from .combinations import RIDGES, edge_rows
from .entry_points import LEVEL
from .oracle import GREY, exact_non_negative, floats
from .tolerances import LOST, ROUNDINGS


def close(e, name, want, error=0.0, *, rows=None, unless=False):
    """The result is within `error`, and NaN just where it should be. `unless` lets entries off."""
    got = e.found(name) if rows is None else e.at_rows(name, rows)
    got, want, error, unless = np.broadcast_arrays(got, want, error, unless)
    # What the float type cannot hold may overflow, or be flushed to 0.
    is_near = abs(got - want) <= error + float(e.info.smallest_normal) / e.eps
    overflows = np.isinf(got) & (abs(want) + error > float(e.info.max) * e.eps)
    is_right = is_near | overflows | (got == want) | (np.isnan(got) & np.isnan(want)) | unless
    if not is_right.all():
        i = tuple(np.argwhere(~is_right)[0].tolist())
        where = f" at row {rows[i]}" if rows is not None else list(i) or ""
        raise AssertionError(f"{name}{where} is {got[i]:.12g}, not {want[i]:.12g} ± {error[i]:.2g}")


def own_rows(e, rows):
    """Which of these rows have results that come from this fit. A window has only its last."""
    return rows == e.place.part if e.plan.is_windowed else np.ones(len(rows), bool)


def new_rows(e):
    """A few of the new rows that this fit predicts, and the combinations of the terms they are."""
    rows = e.all_rows[own_rows(e, e.all_rows)]
    rows = np.unique([*rows[:6], *rows[-6:], *np.intersect1d(rows, edge_rows(e.plan))])
    return rows, combinations_at(e, rows)


def combinations_at(e, rows):
    X = e.case.new_X[e.place.table, rows]
    return e.exact.combinations(np.column_stack([np.ones(len(rows))] * e.plan.fit_intercept + [X]))


def is_grey(combinations):
    return ~combinations.is_estimable & ~combinations.is_not_estimable


def has_unique_slopes(e):
    """Minimum norm has no exact answer if the dependencies hold only up to rounding.

    So they may if there are no more rows than terms, and one weighs less than the others' rounding.
    """
    has_void_row = not e.exact.df_resid and e.w.min() < e.eps**2 * e.w.max()
    return e.plan.solver != "minimum_norm" or (e.exact.dependencies_are_exact and not has_void_row)


def check_counts(e):
    if "n_obs" not in e.results:
        return
    close(e, "n_obs", len(e.rows))
    close(e, "n_absent", len(e.all_rows) - len(e.rows))


def check_failure(e):
    close(e, "status", e.failure)
    close(e, "rank", 0)
    for name in ("coef", "intercept", "rss", "sigma", "r2", "infer.stderr", "infer.pvalue", "cov"):
        if name in e.results:
            close(e, name, np.nan)
    if "predict" in e.results:
        close(e, "predict", np.nan, rows=e.all_rows[own_rows(e, e.all_rows)])


def check_rank(e):
    exact = e.exact
    if e.plan.solver == "minimum_norm" and exact.rank_is_grey:
        return
    # The dual counts a row in the rank however light it is.
    is_wide = e.plan.solver == "minimum_norm" and e.plan.k >= e.plan.n
    if is_wide and e.plan.weights and e.found("rank") > exact.rank and not has_unique_slopes(e):
        return
    aliased = exact.aliased & (e.plan.solver != "minimum_norm")
    close(e, "aliased", aliased)
    close(e, "rank", exact.rank)
    close(e, "df_resid", max(exact.df_resid, 0))
    close(e, "status", Status.RANK_DEFICIENT if aliased.any() else Status.OK)


def check_choice(e):
    """The ridge is the one given, or else a candidate that no other beats."""
    close(e, "ridge", e.ridge)
    if e.plan.solver != "leave-one-out":
        return
    if len(e.rows) <= e.plan.fit_intercept:
        return close(e, "loo_mse", np.nan)
    found = {ridge: e.leave_one_out(ridge) for ridge in e.case.ridge.tolist()}
    mse, error = found[e.ridge]
    close(e, "loo_mse", mse, error, unless=not error <= LOST * mse)
    assert not any(mse - error > other + off for other, off in found.values()), "another ridge wins"


def check_coefficients(e):
    if has_unique_slopes(e):
        exact, start = e.exact, int(e.plan.fit_intercept)
        is_left_out = exact.aliased & (e.plan.solver != "minimum_norm")
        close(e, "coef", np.where(is_left_out, np.nan, exact.coef), e.term_errors[start:])
        close(
            e,
            "intercept",
            np.nan if e.plan.levels else exact.intercept,
            e.term_errors[:start].sum(),
        )


def check_sums_of_squares(e):
    exact = e.exact
    if exact.rank != e.found("rank") or not has_unique_slopes(e):
        return
    df = exact.df_resid if exact.df_resid > 0 and e.plan.solver not in RIDGES else np.nan
    close(e, "rss", exact.rss, e.rss_error)
    assert e.found("rss") >= 0, "rss is negative"
    if e.plan.halflife:
        df = np.nan
        close(e, "sigma", exact.rms, e.rms_error)
    else:
        close(e, "sigma", (exact.rss / df) ** 0.5, e.rms_error * (exact.weight / df) ** 0.5)
    # The explained sum of squares is taken to be as accurate as a variance.
    tss = exact.tss or np.nan
    unexplained = exact.rss / tss
    error = e.rss_error / tss + 2 * e.stderr_tol * abs(1 - unexplained) + ROUNDINGS * e.eps
    if e.plan.levels:
        is_rounding = exact.y_sd <= 4 * e.y_eps * e.size * GREY
        close(e, "r2_within", 1 - unexplained, error, unless=error > LOST or is_rounding)
        unexplained = exact.rms**2 / (exact.whole[1] ** 2 or np.nan)
        error = e.rss_error / exact.weight / exact.whole[1] ** 2 + 2 * e.stderr_tol
    close(e, "r2", 1 - unexplained, error, unless=error > LOST)
    ratio = (exact.n - (e.plan.fit_intercept or bool(e.plan.levels))) / df
    close(e, "r2_adj", 1 - unexplained * ratio, error * ratio, unless=error > LOST)


def check_predictions(e):
    if not has_unique_slopes(e):
        return
    if e.plan.levels:
        error = e.residual_errors + 4 * e.eps * (abs(e.y) + e.size)
        want, unless = e.y - e.exact.residuals, may_lack_residuals(e)
        return close(e, "fitted", want, error, rows=e.rows, unless=unless)
    check_predicted(e, "predict", *new_rows(e))
    if e.plan.is_windowed:
        time = np.arange(e.plan.n) if e.case.time is None else e.case.time
        period = np.unique(time, return_inverse=True)[1]
        close(e, "forecast", np.nan, rows=np.flatnonzero(period < e.plan.lag))
        if e.all_rows[-1] == e.place.part:
            rows = np.flatnonzero(period == period[e.place.part] + e.plan.lag)
            check_predicted(e, "forecast", rows, combinations_at(e, rows))


def check_predicted(e, name, rows, at):
    may_be_nan = e.plan.solver != "minimum_norm" and not e.ridge
    want = np.where(at.is_not_estimable & may_be_nan, np.nan, at.estimate)
    # A path's fit at 0 is a ridge, which predicts every row, and is also a plain fit.
    unknown = ~at.is_estimable if e.plan.solver == "path" else is_grey(at)
    is_nan = np.isnan(e.at_rows(name, rows))
    want = np.where(unknown & may_be_nan, np.where(is_nan, np.nan, at.estimate), want)
    close(e, name, want, e.estimate_error(at), rows=rows)


def may_lack_residuals(e):
    """Rows of little weight may break a dependency that the others keep, and not be estimable."""
    lacks = np.zeros(len(e.rows), bool)
    suspects = np.flatnonzero(np.isnan(e.at_rows("residuals", e.rows)) & own_rows(e, e.rows))
    if suspects.size and not e.exact.dependencies_are_exact:
        X = (e.exact.deviations if e.plan.levels else e.X)[suspects]
        design = np.column_stack([np.ones(len(suspects))] * e.plan.fit_intercept + [X])
        lacks[suspects] = ~e.exact.combinations(design).is_estimable
    return lacks


def check_residuals(e):
    if has_unique_slopes(e):
        unless = may_lack_residuals(e) | ~own_rows(e, e.rows)
        close(e, "residuals", e.exact.residuals, e.residual_errors, rows=e.rows, unless=unless)


def check_score(e):
    """Each residual has its error, and the sums over the rows keep the digits of sigma."""
    if "score.mse" not in e.results or not has_unique_slopes(e):
        return
    was_alone = e.plan.levels and len(e.rows) < e.present
    if was_alone:  # Those rows are scored too, and may have no effects.
        return None
    if may_lack_residuals(e).any():
        return close(e, "score.mse", np.nan)
    exact, errors = e.exact, e.residual_errors
    share, sizes = exact.w / exact.weight, abs(exact.residuals)
    mae, mse = share @ sizes, share @ sizes**2
    mse_error = share @ (errors * (2 * sizes + errors)) + e.stderr_tol * mse
    close(e, "score.mae", mae, share @ errors + e.stderr_tol * mae)
    close(e, "score.mse", mse, mse_error)
    y = e.y.astype(float) - float(e.y[share.argmax()])
    if variance := share @ (y - share @ y) ** 2:
        error = (mse_error + e.stderr_tol * mse) / variance + ROUNDINGS * e.eps
        close(e, "score.r2", 1 - mse / variance, error, unless=error > LOST)


def expected_stderr(e, whitened, *, is_promised):
    """Standard errors, their allowed errors, and which of them may be anything."""
    exact, covariance, nothing = e.exact, e.covariance, np.zeros(len(whitened))
    is_robust, is_perfect = e.plan.cov != "classical", e.perfection(e.eps)
    if not covariance.df:
        return nothing + np.nan, nothing, nothing + (is_robust and is_perfect is not False) > 0
    norm = np.linalg.norm(floats(whitened), axis=1)
    want = covariance.stderr(whitened)
    of_sigma = norm * e.rms_error * (exact.weight / exact.df_resid) ** 0.5
    if not is_robust:
        return want, of_sigma + want * e.growth * (not is_promised), nothing > 0
    if not exact.rss:
        return nothing, of_sigma, norm == 0
    cancels = (want > 0) & (want < ROUNDINGS * e.eps * covariance.uncancelled_stderr(whitened))
    unless = cancels | (norm == 0) | e.is_beyond_robust_limit
    error = e.stderr_tol * want
    if is_perfect is not False:  # As for sigma, the error need only be below the rounding of y.
        error, unless = error + of_sigma, unless | (want == 0)
    if not is_promised:
        # Rounding turns a contrast a little, towards the combination that varies most.
        largest = covariance.largest_sd * norm
        error = error + e.growth * largest * (largest / want if e.plan.is_two_way else 1)
        unless |= error > LOST * want
    return np.where(want > 0, want, np.nan), error, unless


def check_tests(e, name, combinations, values, rounding_error):
    """t, p and the ends follow from the estimate and the standard error that were reported."""
    estimate, stderr, t = (e.found(f"{name}.{a}") for a in ("estimate", "stderr", "tvalue"))
    exact, df, is_perfect = e.exact, e.covariance.df, e.perfection(e.y_eps)
    # By Cauchy-Schwarz, the most that the rounding of y could move each estimate.
    norm = np.linalg.norm(floats(combinations.whitened), axis=1)
    rounding = 4 * e.y_eps * e.size * exact.weight**0.5 * norm
    effect = abs(combinations.estimate - values)
    is_noise = (is_perfect is True) & (effect + rounding_error <= rounding / GREY)
    may_be_noise = (is_perfect is not False) & (effect - rounding_error <= rounding * GREY)
    want = np.where(is_noise | (may_be_noise & np.isnan(t)), np.nan, (estimate - values) / stderr)
    error = ROUNDINGS * e.eps * (abs(estimate) + abs(values)) / stderr
    close(e, f"{name}.tvalue", want, error, unless=norm == 0)
    if not df or (e.plan.cov != "classical" and e.perfection(e.eps) is not False):
        assert np.isnan(e.found(f"{name}.pvalue")[np.isnan(t)]).all(), f"{name} has p without t"
        return
    check_tail(e, f"{name}.pvalue", 2 * stats.t.sf(abs(t), df))
    margin = stderr * stats.t.isf((1 - LEVEL) / 2, df)
    error = e.stderr_tol * margin + 4 * e.eps * abs(estimate)
    close(e, f"{name}.lower", estimate - margin, error)
    close(e, f"{name}.upper", estimate + margin, error)


def check_tail(e, name, want):
    """As docs/inference.md promises for tails, as far down as SciPy is to be trusted."""
    close(e, name, want, e.stderr_tol * want + (1e-150 if e.info.bits == 64 else 1e-30))


def check_infer(e):
    want, error, unless = expected_stderr(e, e.terms.whitened, is_promised=True)
    close(e, "infer.estimate", np.where(e.is_term, e.exact.beta, np.nan), e.term_errors)
    close(e, "infer.stderr", np.where(e.is_term, want, np.nan), error, unless=unless & e.is_term)
    check_tests(e, "infer", e.terms, 0.0, 0.0)


def check_cov(e):
    """The diagonal is promised. The rest tells the variances of sums, which are contrasts."""
    sd, promised, unless = expected_stderr(e, e.terms.whitened, is_promised=True)
    _, of_contrast, _ = expected_stderr(e, e.terms.whitened, is_promised=False)
    if not e.covariance.df:
        return close(e, "cov", np.nan, unless=unless)
    is_known, unless = np.outer(e.is_term, e.is_term), unless | np.isnan(sd)
    want = np.where(is_known, e.covariance.matrix(e.terms.whitened), np.nan)
    error = np.outer(sd + of_contrast, sd + of_contrast) - np.outer(sd, sd)
    np.fill_diagonal(error, promised * (2 * sd + promised))
    close(e, "cov", want, error, unless=is_known & (unless | unless[:, None]))


def check_t_test(e):
    at = e.exact.combinations(e.case.contrasts)
    estimate, estimate_error = (
        np.where(at.is_not_estimable, np.nan, at.estimate),
        e.estimate_error(at),
    )
    close(e, "t_test.estimate", estimate, estimate_error, unless=is_grey(at))
    want, error, unless = expected_stderr(e, at.whitened, is_promised=False)
    want, unless = np.where(at.is_not_estimable, np.nan, want), unless & at.is_estimable
    close(e, "t_test.stderr", want, error, unless=unless | is_grey(at))
    check_tests(e, "t_test", at, e.case.values.astype(float), 4 * e.eps * abs(at.estimate))


def check_intervals(e):
    rows, at = new_rows(e)
    exact, df = e.exact, e.covariance.df
    if e.plan.levels or (e.plan.cov != "classical" and e.perfection(e.eps) is not False):
        return
    stderr, error, unless = expected_stderr(e, at.whitened, is_promised=False)
    unless = (unless & at.is_estimable) | is_grey(at)
    centre = np.where(at.is_not_estimable, np.nan, at.estimate)
    critical = stats.t.isf((1 - LEVEL) / 2, df or np.nan)
    for kind in ("confidence", "prediction")[: 1 + (e.plan.cov == "classical")]:
        if kind == "prediction" and df:
            stderr = np.hypot(stderr, (exact.rss / df) ** 0.5)
            error = error + e.rms_error * (exact.weight / df) ** 0.5
        margin = critical * stderr
        allowed = e.estimate_error(at) + critical * error + e.stderr_tol * margin
        close(e, f"{kind}.lower", centre - margin, allowed, rows=rows, unless=unless)
        close(e, f"{kind}.upper", centre + margin, allowed, rows=rows, unless=unless)


def check_wald(e, name, p_name, contrasts, values, effect_error, overlap=1.0):
    """The root of F is a norm of whitened effects, each over its standard error.

    `overlap` is the condition number of the whitened contrasts. A robust covariance is inverted, so
    its own condition number, the square of the ratio of its sds, multiplies the error too.
    """
    count, df = len(contrasts), e.covariance.df
    if e.perfection(e.y_eps) is not False or e.is_beyond_robust_limit:
        return
    if not count or not df:
        return close(e, name, np.nan)
    want, least_sd = e.covariance.wald(contrasts, values)
    if not least_sd:
        return close(e, name, np.nan)
    tol = e.sigma_tol + e.growth * overlap * (e.covariance.largest_sd / least_sd) ** 2
    if tol < LOST:
        error = tol * want**0.5 + overlap * effect_error / least_sd / count**0.5
        close(e, name, want, error * (2 * want**0.5 + error))
        check_tail(e, p_name, stats.f.sf(e.found(name), count, df))


def check_fvalue(e):
    slopes = np.eye(len(e.is_term))[e.is_term][e.plan.fit_intercept :]
    effect_error = e.line_error(e.plan.k) * e.exact.weight**0.5
    check_wald(e, "fvalue", "f_pvalue", slopes, np.zeros(len(slopes)), effect_error)


def check_f_test(e):
    contrasts, values = e.case.contrasts[:2], e.case.values[:2]
    at = e.exact.combinations(contrasts)
    if not e.is_beyond_robust_limit:
        close(e, "f_test.df_den", e.covariance.df)
    if at.is_not_estimable.any():
        return close(e, "f_test.statistic", np.nan)
    norms = np.linalg.norm(floats(at.whitened), axis=1)
    if not at.is_estimable.all() or e.exact.rank < 2 or not norms.all():
        return
    overlap = np.linalg.cond(floats(at.whitened) / norms[:, None])
    if e.growth * overlap < LOST:
        close(e, "f_test.df_num", 2)
        effect_error = np.linalg.norm(e.estimate_error(at) / norms)
        check_wald(e, "f_test.statistic", "f_test.pvalue", contrasts, values, effect_error, overlap)


def check_vif(e):
    """A variance, so it has twice the error of a standard error."""
    vif = e.exact.vif * (e.exact.whole[2] / e.exact.x_sd) ** 2
    close(e, "vif", vif, 2 * e.stderr_tol * vif)


def check_likelihood(e):
    """The error of n log sigma, and that of summing the logarithms."""
    exact = e.exact
    if e.plan.halflife or (exact.df_resid and e.sigma_tol > LOST):
        return
    want = exact.loglik() if exact.df_resid > 0 else np.nan
    logarithms = abs(np.log(exact.w)).sum() + exact.n * (1 + abs(np.log(exact.rss / exact.n)))
    error = 2 * exact.n * e.sigma_tol + ROUNDINGS * e.eps * logarithms
    close(e, "loglik", want, error)
    parameters = exact.rank + exact.absorbed_rank + 1
    close(e, "aic", 2 * parameters - 2 * want, 2 * error)
    close(e, "bic", np.log(exact.n) * parameters - 2 * want, 2 * error)


def check_influence(e):
    """Leverage is a variance, and the other measures divide by one less it."""
    if "influence.leverage" not in e.results:
        return
    exact, rows, df = e.exact, e.rows, e.exact.df_resid
    for name in ("leverage", "studentized", "cooks", "loo_residual"):
        close(e, f"influence.{name}", np.nan, rows=np.setdiff1d(e.all_rows, rows))
    h, room = exact.leverage()
    lacks, h_tol = may_lack_residuals(e), 2 * (e.stderr_tol + e.growth)
    # Without an intercept a leverage may be 0, and keeps its digits only beside the largest.
    close(e, "influence.leverage", h, h_tol * h + h_tol**2 * h.max(), rows=rows, unless=lacks)
    room = np.where(room > 0, room, np.nan)
    tol = h_tol / room
    unless, loo = lacks | (tol > LOST) | (h_tol > LOST), exact.residuals / room
    error = e.residual_errors / room + tol * abs(loo)
    close(e, "influence.loo_residual", loo, error, rows=rows, unless=unless)

    is_perfect = e.perfection(e.y_eps)
    if is_perfect:
        close(e, "influence.studentized", np.nan, rows=rows)
        close(e, "influence.cooks", np.nan, rows=rows)
    if is_perfect is not False:
        return
    # The root of the share of rss that goes with the row. Both measures rise with it.
    scale = np.sqrt(exact.w / room / exact.rss)
    least = abs(exact.residuals) * scale
    most = least * (1 + tol + e.sigma_tol) + e.residual_errors * scale
    want, bound = (r * np.sqrt((df - 1 or np.nan) / (1 - r**2)) for r in (least, most))
    want, error, is_lost = want * np.sign(loo), bound - want, (most >= 1) & (df > 1)
    close(e, "influence.studentized", want, error, rows=rows, unless=unless | is_lost)
    want, bound = (r**2 * df / max(exact.rank, 1) * h / room for r in (least, most))
    error = bound * (1 + 2 * tol) - want + h_tol**2
    close(e, "influence.cooks", want, error, rows=rows, unless=unless)


def check_scanned_term(e):
    """A scan has the last term of the full model, and its rank and status."""
    exact, is_aliased = e.exact, e.exact.aliased[-1]
    close(e, "aliased", is_aliased)
    close(e, "rank", exact.rank)
    close(e, "df_resid", exact.df_resid)
    close(e, "status", Status.RANK_DEFICIENT if exact.aliased.any() else Status.OK)
    for name in ("coef", "infer.estimate"):
        close(e, name, np.nan if is_aliased else exact.coef[-1], e.term_errors[-1])
    close(e, "vif", exact.vif[-1], 2 * e.stderr_tol * exact.vif[-1])
    want, error, unless = (a[-1] for a in expected_stderr(e, e.terms.whitened, is_promised=True))
    close(e, "infer.stderr", np.nan if is_aliased else want, error, unless=unless & ~is_aliased)
    if not is_aliased:
        check_tests(e, "infer", e.exact.combinations(np.eye(len(e.is_term))[-1:]), 0.0, 0.0)


def check_lstsq(e):
    close(e, "status", Status.OK)
    if not e.exact.rank_is_grey:
        close(e, "rank", e.exact.rank)
    if has_unique_slopes(e) and e.exact.rank == e.found("rank"):
        close(e, "coef", e.exact.coef, e.term_errors)
        close(e, "rss", e.exact.rss, e.rss_error)


def check_optimum(e):
    """The slopes are at least 0, and where the design determines them, they are the best such."""
    coef, exact = e.found("coef"), e.exact
    assert (coef >= 0).all(), f"a slope is negative: {coef}"
    if not exact.aliased.any() and not e.may_be_inaccurate:
        best = exact_non_negative(
            e.X, e.y, e.w, coef > 0, fit_intercept=e.plan.fit_intercept, levels=e.levels
        )
        sd = np.where(exact.x_sd > 0, exact.x_sd, 1)
        close(e, "coef", best, e.coef_tol * max(*best * sd, exact.y_sd) / sd)


OF_ENTRY = {
    "scan": (check_scanned_term, check_sums_of_squares, check_likelihood),
    "lstsq": (check_lstsq,),
}
OF_EVERY_FIT = (
    *(check_rank, check_choice, check_coefficients, check_sums_of_squares),
    *(check_predictions, check_residuals, check_score),
)
OF_INFERENCE = (
    *(check_infer, check_cov, check_t_test, check_intervals, check_fvalue, check_f_test),
    *(check_vif, check_likelihood, check_influence),
)
