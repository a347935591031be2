"""One factor of a formula, evaluated on the whole frame.

Python's comparisons turn NaN into False, so a missing value cannot be read off the result. The
expression is therefore evaluated node by node, and each value carries the rows that it lacks.

Columns keep their own types, so that text, bits and comparisons come out as in pandas. Only the
arithmetic that leads to a term's numbers is done in float64, where it cannot overflow.
"""

import ast
import copy
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._backend import Array
from ._columns import is_temporal
from ._transforms import SCOPE, Timeline, factor, is_stateful, lag, learns, with_state
from ._values import (
    Categories,
    as_float64,
    at_rows,
    has_rows,
    in_numpy_types,
    is_null,
    with_nans,
    with_nulls,
    without_nulls,
)

# Other methods of a series may read other rows or fill gaps, so their own nulls are what counts.
_ROWWISE_METHODS = {"astype", "between", "isin", "map", "apply", "eq", "ne", "lt", "le", "gt", "ge"}
_KEEP_TYPES = {"C", "hashed", *_ROWWISE_METHODS}  # These see their arguments in their own types.
_TAKE_NAN = ("isnan", "isfinite", "nan", "fmax", "fmin")  # How such NumPy functions' names start.
# With NumPy's ufuncs for floats, these functions and methods are arithmetic.
_ARITHMETIC = {"sub", "mul", "div", "truediv", "diff", "pct_change", "exp10", "dot"}
_ARITHMETIC |= {"sum", "cumsum", "prod", "cumprod", "mean", "var", "std"}
_BITWISE = ast.BitAnd | ast.BitOr | ast.BitXor | ast.LShift | ast.RShift | ast.Invert
_SHIFTS = ("shift", "diff", "pct_change")
LOCAL_SCOPES = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Value(NamedTuple):
    """The value of a part of an expression, and the rows in which it is missing."""

    data: Any
    is_missing: Array


class _Callee(NamedTuple):
    """The function or method that a call names, and how it treats missing rows."""

    function: Any
    receiver: Value  # What stands before the dot, or else the function.
    owner: Any  # The receiver's data, with its gaps shown or filled.
    method: str  # Empty unless it is a method of data, as `x.abs` is and `np.abs` is not.
    crosses_rows: bool
    takes_nan: bool


class Expression:
    """A column, or Python that reads columns. Its transforms learn from the first frame it sees."""

    def __init__(self, label: str, tree: ast.expr, columns: dict[str, Hashable]) -> None:
        self.label, self.tree = label, tree
        self.columns = columns  # By their names in the tree.
        self.is_column = isinstance(tree, ast.Name)
        self.states: dict[str, dict[str, Any]] = {}

    def evaluate(self, timeline: Timeline, *, is_factor: bool = False) -> Value:
        """The factor as floats or `Categories`, with nulls in the rows that are missing.

        `is_factor` says that the fit found categories here, so any column is read as such.
        """
        data = timeline.data
        if self.is_column and is_factor:
            labels = data.labels(self.columns[self.tree.id])  # type: ignore[attr-defined]
            return Value(Categories(labels), labels.isna())
        if self.is_column and (floats := data.floats(*self.columns.values())) is not None:
            return Value(floats, np.isnan(floats))
        order = None if self.is_column else timeline.order
        with np.errstate(all="ignore"):  # A transform's NaN is a missing value like any other.
            found, is_missing = _Evaluation(self, timeline, order).of(self.tree, is_checked=True)
        found = self._as_term(with_nulls(found, is_missing), data.length)
        found = found if order is None else at_rows(found, np.argsort(order))
        return Value(found, is_null(found, data.length))

    def _as_term(self, value: Any, count: int) -> Any:
        """A result as floats, as `Categories`, or in formulaic's own form of several columns."""
        if isinstance(value, bool | int | float | np.number):
            return np.full(count, float(value))
        if not has_rows(value, count):
            raise ValueError(f"{self.label} does not give one value for each of the frame's rows.")
        if type(value) not in (pd.Series, pd.Categorical, np.ndarray) or value.ndim > 1:
            return value
        values = pd.Series(value, copy=False)
        if is_temporal(values):
            raise TypeError(
                f"{'Column ' * self.is_column}{self.label!r} holds dates, times or durations. "
                "Convert it to numbers, such as days since the first date. To make each date a "
                "level of a predictor, put it in C()."
            )
        if values.dtype.kind == "c":
            raise TypeError(f"{self.label} is complex, where real numbers are needed.")
        numeric = ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty")
        if pd.api.types.infer_dtype(values) in numeric:
            return values.to_numpy(float, na_value=np.nan)
        return factor(values)


class _Evaluation:
    """One expression on one frame, whose rows are taken in `order`."""

    def __init__(self, expression: Expression, timeline: Timeline, order: Array | None) -> None:
        self.expression, self.timeline, self.order = expression, timeline, order
        self.data, self.count = timeline.data, timeline.data.length
        self.operands = set(_operands(expression.tree))

    def of(self, node: ast.expr, *, is_checked: bool) -> Value:
        """The value of a node. If `is_checked`, columns that would mislead are refused."""
        columns = self.expression.columns
        if isinstance(node, ast.Name) and node.id in columns:
            found = self.column(columns[node.id], is_checked)
        elif isinstance(node, ast.Call):
            found = self.call(node, is_checked)
        elif isinstance(node, LOCAL_SCOPES):  # It is evaluated whole, with the columns it names.
            used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} & set(columns)
            found = self.computed(node, {name: self.column(columns[name], False) for name in used})
        else:
            found = self.operation(node, is_checked)
        return Value(as_float64(found.data), found.is_missing) if node in self.operands else found

    def operation(self, node: ast.expr, is_checked: bool) -> Value:
        """The value of any other node: its parts are evaluated first, and replaced by names."""
        node = copy.copy(node)
        parts: dict[str, Value] = {}

        def bound(part: Any) -> Any:
            if isinstance(part, ast.Starred):
                return ast.Starred(bound(part.value), ast.Load())
            if not isinstance(part, ast.expr) or isinstance(part, ast.Slice):
                return part
            is_receiver = isinstance(node, ast.Attribute)
            name = f"__part{len(parts)}"
            data, is_missing = self.of(part, is_checked=is_checked and not is_receiver)
            is_arithmetic = isinstance(node, ast.BinOp) and not isinstance(node.op, _BITWISE)
            if is_arithmetic and _called(part) in ("lag", "shift") and _is_boolean(data):
                data = data.astype(int)  # As in pandas, shifted truth values add up as numbers.
            parts[name] = Value(data, is_missing)
            return ast.Name(name, ast.Load())

        for field, part in ast.iter_fields(node):
            setattr(node, field, list(map(bound, part)) if isinstance(part, list) else bound(part))
        found = self.computed(node, parts)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
            return _three_valued(found, isinstance(node.op, ast.BitOr), *parts.values())
        return found

    def column(self, name: Hashable, is_checked: bool) -> Value:
        """A column of the frame, with its rows in `order`."""
        values, is_missing = self.data.variable(name, is_checked=is_checked)
        is_coded = isinstance(values.dtype, pd.CategoricalDtype)
        if is_coded and not (self.data.is_categorical(name) or self.expression.is_column):
            values = values.astype(object)  # An expression sees text as text.
        if self.order is not None:
            values, is_missing = values.take(self.order), is_missing[self.order]
        return Value(values.reset_index(drop=True), is_missing)

    def computed(self, node: ast.expr, parts: dict[str, Value]) -> Value:
        """A node whose parts are known. It lacks every row that one of them lacks."""
        code = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
        scope = SCOPE | {name: part.data for name, part in parts.items()}
        return self.result(self.guarded(eval, code, scope), *parts.values())

    def call(self, node: ast.Call, is_checked: bool) -> Value:
        """The value of a call: find the callee, evaluate the arguments, apply it, mark the gaps."""
        callee = self.callee(node.func)
        makes_levels = callee.function is SCOPE["C"] or callee.function is SCOPE["hashed"]
        is_checked = is_checked and not (makes_levels or callee.method)
        given = [
            self.levels(a) if makes_levels and not i else self.of(a, is_checked=is_checked)
            for i, a in enumerate(node.args)
        ]
        named = {str(k.arg): self.of(k.value, is_checked=is_checked) for k in node.keywords}
        found = self.applied(node, callee, given, named)
        return self.result_of_call(found, callee, given, named)

    def callee(self, node: ast.expr) -> _Callee:
        """What a call calls. A shift that would ignore the groups or their order is refused."""
        before, name = (node.value, node.attr) if isinstance(node, ast.Attribute) else (node, "")
        receiver = self.of(before, is_checked=False)
        method = "" if receiver.data is np or receiver.data is SCOPE["contr"] else name
        is_shift = method in _SHIFTS and isinstance(receiver.data, pd.Series)
        if is_shift and (self.timeline.by or self.timeline.order_by is not None):
            raise ValueError(
                f"In {self.expression.label}, .{method} knows nothing of by or order_by. Use lag, "
                "which does, as in lag(x) or I(x - lag(x))."
            )
        is_accessor = isinstance(before, ast.Attribute) and before.attr in ("str", "dt")
        is_rowwise = not method or method in _ROWWISE_METHODS or is_accessor
        takes_nan = receiver.data is np and name.startswith(_TAKE_NAN)
        crosses_rows = not is_rowwise or receiver.data is lag or takes_nan
        owner = with_nulls(*receiver) if crosses_rows else without_nulls(receiver.data)
        function = self.guarded(getattr, owner, name) if name else owner
        return _Callee(function, receiver, owner, method, crosses_rows, takes_nan)

    def levels(self, node: ast.expr) -> Value:
        """The argument that gives a factor's levels. It keeps the type of its columns."""
        columns = self.expression.columns
        if isinstance(node, ast.Name) and node.id in columns:
            labels = self.data.labels(columns[node.id])
            return self.result(labels if self.order is None else labels[self.order])
        found = self.of(node, is_checked=False)
        return Value(with_nulls(*found), found.is_missing)

    def applied(
        self, node: ast.Call, callee: _Callee, given: list[Value], named: dict[str, Value]
    ) -> Any:
        """What the callee returns. One that reads other rows, or takes NaN, is shown the nulls."""
        function = callee.function
        shows_nulls = callee.crosses_rows or is_stateful(function)
        args = [with_nulls(*a) if shows_nulls else a.data for a in given]
        args = list(map(with_nans, args)) if callee.takes_nan else args
        options = {name: with_nulls(*a) if shows_nulls else a.data for name, a in named.items()}
        if function is lag:
            args = [self.timeline, *args]
        elif is_stateful(function):
            if self.timeline.is_rolling and self.guarded(learns, function, *args, **options):
                raise ValueError(
                    f"{ast.unparse(node.func)} learns from the whole frame, so in "
                    f"{self.expression.label} it would let a window see later rows. Use one "
                    "with fixed numbers, such as I((x - 10) / 2) or poly(x, 2, raw=True)."
                )
            state = self.expression.states.setdefault(ast.unparse(node), {})
            function, args = with_state, [function, state, *args]
        try:
            return self.guarded(function, *args, **options)
        except TypeError:  # Pandas' nullable types refuse much that floats take, as .fillna(0.5).
            if callee.method:
                function = getattr(with_nans(callee.owner), callee.method)
            return self.guarded(function, *map(with_nans, args), **options)

    def result_of_call(
        self, found: Any, callee: _Callee, given: list[Value], named: dict[str, Value]
    ) -> Value:
        """What a call returned, which lacks the rows that it needed and were missing."""
        function, receiver = callee.function, callee.receiver
        if callee.method in ("where", "mask"):
            return self.result(found, given[0] if given else named["cond"])
        if callee.crosses_rows:
            return self.result(found)
        if function is np.logical_and or function is np.logical_or:
            return _three_valued(self.result(found, *given), function is np.logical_or, *given)
        if function is np.where and len(given) == 3:  # Only the side that is chosen counts.
            chosen = np.where(given[0].data, given[1].is_missing, given[2].is_missing)
            return self.result(found, given[0], Value(None, chosen))
        if callee.method and callee.owner is not receiver.data:
            found = with_nulls(found, receiver.is_missing)  # Its gaps were filled for the call.
        return self.result(found, receiver, *given, *named.values())

    def result(self, data: Any, *parts: Value) -> Value:
        """A value that lacks its own null rows, and those of its parts."""
        is_missing = is_null(data, self.count)
        for part in parts:
            is_missing |= part.is_missing
        return Value(in_numpy_types(data), is_missing)

    def guarded(self, function: Any, /, *args: Any, **options: Any) -> Any:
        """Call a function, and say in any error which factor it was for."""
        try:
            return function(*args, **options)
        except Exception as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            # A missing column whose name is also that of a function shows only here.
            names = [n for n in _names_of_data(self.expression.tree) if callable(SCOPE.get(n))]
            hint = f" The frame has no column {names[0]!r}." if names else ""
            cause = str(error).rstrip(".")
            raise kind(f"{self.expression.label} cannot be evaluated: {cause}.{hint}") from error


def _operands(node: ast.AST) -> Iterator[ast.AST]:
    """The operands of all arithmetic whose result is not compared, converted or made a level."""
    name = _called(node)
    is_bitwise = isinstance(getattr(node, "op", None), _BITWISE)
    if is_bitwise or isinstance(node, ast.Compare | ast.Subscript) or name in _KEEP_TYPES:
        return
    ufunc = vars(np).get(name)
    gives_floats = isinstance(ufunc, np.ufunc) and any("->d" in types for types in ufunc.types)
    if isinstance(node, ast.BinOp):
        yield from (node.left, node.right)
    elif isinstance(node, ast.Call) and (gives_floats or name in _ARITHMETIC):
        yield from (getattr(node.func, "value", node.func), *node.args)
    for part in ast.iter_child_nodes(node):
        yield from _operands(part)


def _three_valued(found: Value, decisive: bool, *parts: Value) -> Value:
    """True or anything is true, and false and anything is false, even if that is missing."""
    is_missing = found.is_missing
    for part in parts:
        if _is_boolean(found.data) and _is_boolean(part.data):
            is_missing = is_missing & (part.is_missing | np.asarray(part.data != decisive))
    return Value(found.data, is_missing)


def _names_of_data(node: ast.AST) -> Iterator[str]:
    """The names that stand for data, unlike `f` in `f(x)` and `int` in `x.astype(int)`."""
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        is_method = ast.unparse(node.func).rpartition(".")[0] not in ("", "np")
        data = [] if is_method else node.args[:1]
        parts = [part for part in parts if part in data or not isinstance(part, ast.Name)]
    if isinstance(node, ast.Name):
        yield node.id
    elif not isinstance(node, ast.keyword):
        for part in parts:
            yield from _names_of_data(part)


def _called(node: ast.AST) -> str:
    """The name of the function or method that a node calls, if it is a call."""
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def _is_boolean(data: Any) -> bool:
    return getattr(data, "dtype", None) == np.bool
