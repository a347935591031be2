"""`Effects`, the argument of `absorb`. Its codes are read in `codes.py`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from .._backend import public_record, static
from .covariance import whole_number


@public_record
class Effects:
    """A set of fixed effects: each of its levels has an intercept of its own.

    Attributes:
        codes: Each row's level, as integers from 0: `(n,)` or `(*batch, n)`.
        n_levels: One more than the largest code by default. Traced codes need it.

    Examples:
        >>> import normeq
        >>> firms = normeq.Effects([0, 0, 1, 1])
        >>> print(normeq.fit([0, 1, 4, 6], [5, 7, 0, 4], absorb=firms).coef.round(9))
        [2.]
    """

    codes: Any
    n_levels: int | None = static(default=None)

    def __post_init__(self) -> None:
        if self.n_levels is not None:
            whole_number("n_levels", self.n_levels, 1)


Absorb: TypeAlias = Effects | Sequence[Effects] | None


def sets_of(absorb: Any) -> tuple[Effects, ...]:
    """The sets of effects, however many were given."""
    if absorb is None:
        return ()
    sets = tuple(absorb) if isinstance(absorb, list | tuple) else (absorb,)
    if not all(isinstance(one, Effects) for one in sets):
        raise TypeError("absorb must be normeq.Effects(codes), or a list of those.")
    return sets
