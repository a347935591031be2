"""`Backend`: all that the core may ask of an array library."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from . import distributions
from .execution import Execution
from .kernels import Kernels
from .operations import Operations
from .records import Array, T
from .tuning import Tuning

P = ParamSpec("P")


class Backend(Operations):
    """The `xp` of the core: a namespace with its operations, kernels, execution and tuning."""

    def __init__(
        self,
        namespace: Any,
        kernels: type[Kernels] = Kernels,
        execution: type[Execution] = Execution,
        tuning: Tuning | None = None,
    ) -> None:
        super().__init__(namespace)
        self.kernels, self.execution = kernels(self), execution(self)
        self.tuning = tuning or Tuning()

    def t_tail(self, t: Array, df: Array) -> Array:
        """The chance that Student's |t| exceeds a value from 0 up."""
        return self.f_tail(t, self.ones_like(df), df, 1)

    def f_tail(self, root_f: Array, df_num: Array, df_den: Array, most: int) -> Array:
        """The chance that F exceeds `root_f**2`. No `df_num` is above `most`."""
        return distributions.f_tail(self, root_f, df_num, df_den, most)

    def t_quantile(self, tail: float, df: Array) -> Array:
        """The value that Student's |t| exceeds with this chance."""
        return distributions.t_quantile(self, tail, df)


def compiled(
    function: Callable[Concatenate[Backend, P], T],
) -> Callable[Concatenate[Backend, P], T]:
    """Make a function of `(xp, *records)` one step of `Execution.run`, which JAX compiles whole."""

    def step(xp: Backend, /, *args: P.args, **_: P.kwargs) -> T:
        return xp.execution.run(function, *args)

    return step
