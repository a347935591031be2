"""The arguments of `fit_scan`. The matrix to be scanned is neither cast nor copied."""

import math
from typing import Any

from .._backend import replace, tree_map
from .._core.arithmetic.rounding import PerColumn, per_column
from .._core.data.scans import Scan
from .._core.solve.casting import Cast
from .arrays import Operand, exact_below, float_type, operands, rounding
from .codes import check_time, with_key
from .options import Options
from .shapes import Data, has_gaps, read_data


def read_scan(G: Any, y: Any, controls: Any, options: Options) -> tuple[Data, Scan]:
    """The data of a model with the controls and then one column of G; and the scan of them all."""
    optional = {"controls": controls, "weights": options.weights}
    xp, given = operands(G=G, y=y, **{name: a for name, a in optional.items() if a is not None})
    matrix = given["G"]
    shape = tuple(matrix.values.shape)
    if len(shape) != 2 or not shape[0]:
        raise ValueError(f"G has shape {shape}, but must be (rows, columns), with a row at least.")
    x = given.get("controls", Operand(matrix.values[:, :0]))
    for name, operand in given.items():
        if tuple(operand.values.shape[:1]) != shape[:1] or x.values.ndim > 2:
            raise ValueError(
                f"G has shape {shape} and {name} has shape {tuple(operand.values.shape)}. Each "
                f"needs the {shape[0]} rows along its first axis, and controls has one or two."
            )

    data = read_data(x, given["y"], given.get("weights"), options.missing)
    dtype = float_type(xp, matrix.values, x.values, given["y"].values)
    rows = with_key(xp, replace(data.rows, dtype=dtype, shares_x=False), options.cov, G)
    check_time(xp, rows, options.cov)
    if options.missing == "drop" and not rows.drop_x and math.prod(shape):
        rows = replace(rows, drop_x=has_gaps(xp, matrix.values))
    if matrix.mask is not None and rows.w is None:
        rows = replace(rows, w=xp.ones_like(matrix.mask[:, :1]))

    def with_column(of_controls: PerColumn, own: PerColumn, worst: Any) -> PerColumn:
        of_controls = of_controls if isinstance(of_controls, tuple) else (of_controls,) * rows.k
        return per_column((*of_controls, worst(own) if isinstance(own, tuple) else own))

    limits = with_column(exact_below(xp, x, dtype), exact_below(xp, matrix, dtype), min)
    cast = data.cast or (None if limits == math.inf else Cast(math.inf, math.inf))
    data = data._replace(
        cast=cast and replace(cast, x_limit=limits),
        x_rounding=with_column(rounding(xp, x, dtype), rounding(xp, matrix, dtype), max),
    )
    columns, mask = tree_map(lambda a: a.mT[:, None, :], matrix[:2])
    return data, Scan(tree_map(lambda a: a[None, ...], rows), columns, mask)
