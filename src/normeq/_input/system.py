"""The arguments of `lstsq`, as the X and y of a real fit.

A complex system A x = b is a real one of twice the size, with the same norms:

    [Re A  -Im A] [Re x]   [Re b]
    [Im A   Re A] [Im x] = [Im b].

The two columns that come from each of A's lie side by side, so that they are aliased together.
"""

from typing import Any

import array_api_compat
import numpy as np

from .._backend import Array, Backend, Shape, backend_of, record, static, tree_map
from .arrays import NotRealError, Operand, operand_of, operands
from .labels import check_indexes
from .shapes import broadcasts


@record
class Form:
    """How the results of the real fit are those of the system."""

    targets: int = static()  # The columns of b.
    is_vector: bool = static()  # Whether b came without an axis for them.
    is_complex: bool = static()  # Whether A is.
    has_complex_targets: bool = static()  # With a real A, b's imaginary parts are more targets.


def read_system(A: Any, b: Any) -> tuple[Operand, Operand, Form]:
    """X as `(*batch, n, k)`, y as `(*batch, n, targets)`, and their form."""
    xp, given = operands(**_parts("A", A), **_parts("b", b))
    x, x_imag, y, y_imag = map(given.get, ("A", "A.imag", "b", "b.imag"))
    assert x is not None
    assert y is not None
    check_indexes({"A": A, "b": b}, x.values.ndim, ())
    shape = _shape_of_targets(tuple(x.values.shape), tuple(y.values.shape))
    form = Form(shape[-1], y.values.ndim < x.values.ndim, x_imag is not None, y_imag is not None)

    y = _each(lambda a: xp.reshape(a, shape), y)
    if form.is_complex or form.has_complex_targets:
        imaginary = xp.zeros_like(y.values) if y_imag is None else xp.reshape(y_imag.values, shape)
        y = _beside(xp, y, imaginary, -2 if form.is_complex else -1)
    if x_imag is not None:
        turned = xp.concat([-x_imag.values, x.values], axis=-2)
        x = _beside(xp, x, x_imag.values, -2)
        pairs = xp.stack([x.values, turned], axis=-1)
        x = x._replace(values=xp.reshape(pairs, (*pairs.shape[:-2], 2 * pairs.shape[-2])))
    if 0 in shape[-2:]:  # A row or a target of zeros changes no result, and makes sure of a rank.
        x, y = _each(lambda a: _nonempty(xp, a, -2), x), _each(lambda a: _nonempty(xp, a, -2), y)
        y = _each(lambda a: _nonempty(xp, a, -1), y)
    return x, y, form


def _parts(name: str, value: Any) -> dict[str, Any]:
    """A real argument under its name, or the two parts of a complex one."""
    try:
        return {name: operand_of(name, value)}
    except NotRealError:
        array = value if array_api_compat.is_array_api_obj(value) else np.asarray(value)
        xp = backend_of(array)
        if not xp.isdtype(array.dtype, "complex floating"):
            raise
    return {name: xp.real(array), f"{name}.imag": xp.imag(array)}


def _shape_of_targets(a: Shape, b: Shape) -> Shape:
    """The shape of b with as many axes as A has."""
    if len(a) < 2:
        raise ValueError(
            f"A has shape {a}, but must be (rows, columns). For one column, pass A[:, None]."
        )
    full = b if len(b) == len(a) else (*[1] * (len(a) - 2) * (len(b) == 1), *b, 1)
    if not (broadcasts(full[:-1], a[:-1]) and full[-2] == a[-2]):
        raise ValueError(
            f"A has shape {a} and b has shape {b}. b must have shape {a[:-1]}, or that and one "
            "more axis. To share either among a batch, give it a leading axis of size 1."
        )
    return full


def _each(function: Any, operand: Operand) -> Operand:
    """The function of the values, and of their mask."""
    return Operand(*tree_map(function, operand[:2]), operand.storage)


def _beside(xp: Backend, real: Operand, imaginary: Array, axis: int) -> Operand:
    """The two parts along an axis. They have one mask."""
    mask = tree_map(lambda a: xp.concat([a, a], axis=axis), real.mask)
    return Operand(xp.concat([real.values, imaginary], axis=axis), mask, real.storage)


def _nonempty(xp: Backend, a: Array, axis: int) -> Array:
    """Zeros of extent 1 along the axis, if the array has none."""
    if a.shape[axis] != 0:
        return a
    shape = [1 if i == axis % a.ndim else extent for i, extent in enumerate(a.shape)]
    return xp.zeros(tuple(shape), dtype=a.dtype, device=xp.device(a))
