"""`Backend`: all that the core may ask of an array library."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from . import distributions
from .execution import Execution
from .kernels import Kernels
from .operations import Operations
from .records import Array, T, size_of
from .tuning import Tuning

P = ParamSpec("P")
_FAR_TAIL = 1e-100  # Beyond this, SciPy's quantile of t overflows.


class Backend(Operations):
    """The `xp` of the core: a namespace with its operations, kernels, execution and tuning."""

    for_one_design: "Backend | None" = None
    """A form of it for small arrays that have no axis of fits, if calls on those cost less."""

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
        steps = self.tuning.working_elements // max(size_of(root_f.shape), 1)
        return distributions.f_tail(self, root_f, df_num, df_den, most, max(int(steps), 1))

    def t_quantile(self, tail: float, df: Array) -> Array:
        """The value that Student's |t| exceeds with this chance."""
        if tail < _FAR_TAIL or self.is_traced(df):
            return distributions.t_quantile(self, tail, df)
        from scipy.special import stdtrit

        distinct, where = self.unique_inverse(self.reshape(self.constant(df), (-1,)))
        values = -stdtrit(self.to_numpy(distinct).astype(float), tail / 2)
        values = self.asarray(values.tolist(), dtype=df.dtype, device=self.device(df))
        return self.reshape(self.take(values, where), df.shape)


@functools.lru_cache(maxsize=256)
def compiled(
    function: Callable[Concatenate[Backend, P], T],
) -> Callable[Concatenate[Backend, P], T]:
    """Make a function of `(xp, *records)` one step of `Execution.run`, which JAX compiles whole."""

    @functools.wraps(function)
    def step(xp: Backend, /, *args: P.args, **_: P.kwargs) -> T:
        return xp.execution.run(function, *args)

    return step


def not_for_torch_compile(function: Callable[P, T]) -> Callable[P, T]:
    """Have `torch.compile` call a function as it is. It would be cut up at every branch."""
    disabled: list[Callable[P, T]] = []

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*args, **kwargs)

    return call
