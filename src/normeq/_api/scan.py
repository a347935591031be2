"""`fit_scan`: each column of a large matrix, beside shared controls."""

from typing import Unpack

from .._backend import not_for_torch_compile
from .._core.models.scans import scan
from .._input.limits import check_result, result_bytes
from .._input.options import Keywords, read_options, refuse_effects
from .._input.scans import read_scan
from .._result.fit import Fit
from .._result.layout import Layout, with_target_axes
from .._result.outcome import warn_of
from .types import Input, Library


@not_for_torch_compile
def fit_scan(
    G: Input[Library],
    y: Input[Library],
    controls: Input[Library] | None = None,
    **options: Unpack[Keywords],
) -> Fit[Library]:
    """Fit one regression for each column of `G`, on that column, the controls and an intercept.

    The result has one term, the column's slope. Its inference, `rss`, `r2`, `rank` and status are
    those of the full model. It has no `intercept`, and its methods that take rows raise.

    Args:
        G: `(n, columns)`. It is read in blocks, so it may be int8 or a memory map of any size.
        y: `(n, *targets)`.
        controls: `(n, c)`, or `(n,)` for one.
        **options: Those of `fit`, but for `ridge`, `singular`, `columns` and `positive`.

    Returns:
        The fits, of shape `(columns, *targets)`.

    Examples:
        >>> import normeq
        >>> G, age = [[0, 1], [1, 0], [1, 2], [2, 2], [0, 0]], [3, 1, 4, 1, 5]
        >>> print(normeq.fit_scan(G, [3, 3, 6, 5, 5], age).coef[0].round(9))
        [2.]
    """
    checked = read_options(**options)
    refuse_effects(checked, "a scan")
    if not checked.model.has_inference or checked.columns is not None:
        raise ValueError(
            "A scan tests one slope at a time by plain least squares, so it takes no ridge, "
            'singular="minimum_norm", columns or positive. Use normeq.fit on a batch of designs.'
        )
    data, source = read_scan(G, y, controls, checked)
    xp, is_robust = data.xp, checked.model.cov != "classical"
    shapes = source.shape, source.design_shape
    check_result(result_bytes(xp, source.dtype, 1, *shapes, is_robust=is_robust))
    fitted = scan(xp, source, data.model_for(checked.model), data.cast)
    layout = Layout(len(data.targets), "plain", checked.missing, None)
    fit: Fit[Library] = Fit(with_target_axes(xp, fitted, 1, data.targets), layout)
    warn_of(fit.status)
    return fit
