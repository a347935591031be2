"""From a formula, or from plain names, to X and y."""

import dataclasses
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval
from formulaic.utils.variables import get_required_variables

from .._backend import Array
from ._columns import Columns


class Variable(NamedTuple):
    """A column that a formula reads."""

    column: Hashable
    is_factor: bool  # Whether it occurs only as `C(column)`.


@dataclasses.dataclass
class Side:
    """One side of a formula. The first rows that it encodes fix its levels and its transforms."""

    spec: Any
    variables: dict[str, Variable]  # By their names in the formula.
    levels: dict[str, Any] | None = None

    @property
    def columns(self) -> list[Hashable]:
        return [variable.column for variable in self.variables.values()]

    @property
    def names(self) -> list[str]:
        """Of the encoded columns."""
        renamed = {n: str(v.column) for n, v in self.variables.items() if n != v.column}
        names = self.spec.column_names[self.has_intercept :]
        return [re.sub(r"^\w+", lambda name: renamed.get(name[0], name[0]), name) for name in names]

    @property
    def has_intercept(self) -> bool:
        return any(term == "1" for term in self.spec.formula)

    def encode(self, data: Columns, rows: Array) -> Array:
        """A matrix with NaN outside these rows, and with no column for the intercept."""
        values = {name: self._read(data, name, rows) for name in self.variables}
        if self.levels is None:
            self.levels = {n: getattr(v, "categories", None) for n, v in values.items()}
        table = pd.DataFrame(values, index=pd.RangeIndex(np.count_nonzero(rows)), copy=False)
        self._check_levels_made_by_formula(table)
        with np.errstate(all="ignore"):  # A transform's NaN is a missing value like any other.
            found = self.spec.get_model_matrix(
                table, context={}, output="numpy", na_action="ignore"
            )
        self.spec, found = found.model_spec, np.asarray(found, float)
        found = found[:, int(self.has_intercept) :]
        if rows.all():
            return found
        matrix = np.full((len(rows), found.shape[1]), np.nan)
        matrix[rows] = found
        return matrix

    def _check_levels_made_by_formula(self, table: pd.DataFrame) -> None:
        """Formulaic would only warn of a new one, and treat it as the first."""
        for factor, (kind, state) in getattr(self.spec, "encoder_state", {}).items():
            if kind.value == "categorical" and factor not in self.variables:
                scope = TRANSFORMS | {name: table[name] for name in table}
                values = stateful_eval(
                    factor, scope, None, dict(self.spec.transform_state), self.spec
                )
                seen = pd.Series(np.asarray(values)).dropna().unique()
                if new := set(seen) - set(state["categories"]):
                    raise unseen_level(factor, new.pop(), state["categories"])

    def _read(self, data: Columns, name: str, rows: Array) -> Any:
        column, is_factor = self.variables[name]
        if self.levels is None:
            return data.variable(column, rows, is_factor=is_factor)
        if (levels := self.levels[name]) is None:
            values = data.variable(column, rows, is_factor=is_factor)
            return data.numbers(column, rows) if isinstance(values, pd.Categorical) else values
        values = data.values(column, rows)
        codes = levels.get_indexer(values)
        if (codes < 0).any():
            raise unseen_level(column, values[np.argmin(codes)], levels)
        return pd.Categorical.from_codes(codes, levels)


def unseen_level(column: Hashable, level: Any, known: Sequence[Any]) -> ValueError:
    """The error for a level that the fit has no term for."""
    shown = ", ".join(map(repr, list(known)[:8])) + (", ..." if len(known) > 8 else "")
    level = level.item() if isinstance(level, np.number | np.str_) else level
    return ValueError(
        f"Column {column!r} has the level {level!r}, which the fit did not see. It saw {shown}."
    )


def from_formula(
    text: str, data: Columns, others: Sequence[Hashable], has_intercept: bool
) -> tuple[Side, Side]:
    """The two sides. A dot stands for every column that has no other role."""
    available = [name for name in data.names if isinstance(name, str) and name not in others]
    context = {"__formulaic_variables_available__": available}
    formula: Any = formulaic.Formula(text + ("" if has_intercept else " - 1"), _context=context)
    sides = [getattr(formula, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides) or not sides[0]:
        raise ValueError(f'The formula must be like "y ~ a + b", and it is {text!r}.')
    return _side(sides[0], data), _side(sides[1], data)


def from_names(
    y: Sequence[Hashable], x: Sequence[Hashable], has_intercept: bool
) -> tuple[Side, Side]:
    """The two sides. The names never enter a formula, so they may be anything."""

    def side(names: Sequence[Hashable], start: str) -> Side:
        variables = {f"_{j}": Variable(name, False) for j, name in enumerate(names)}
        return Side(formulaic.Formula(" + ".join([start, *variables])), variables)

    names = [*y, *x]
    if repeated := [name for i, name in enumerate(names) if name in names[:i]]:
        raise ValueError(f"Column {repeated[0]!r} is named twice in y and x.")
    return side(y, "0"), side(x, "1" if has_intercept else "0")


def _side(formula: Any, data: Columns) -> Side:
    variables: dict[str, Variable] = {}
    for factor in (factor for term in formula for factor in term.factors):
        names = set(factor.required_variables)
        if factor.eval_method.value == "python":  # A column may have the name of a transform.
            found = get_required_variables(factor.expr)
            names |= {v for v in found if v in data.names and v.Role.CALLABLE not in v.roles}
        for name in map(str, sorted(names)):
            data.series(name)
            is_factor = factor.expr.startswith("C(") and variables.get(name, (0, True))[1]
            variables[name] = Variable(name, bool(is_factor))
    return Side(formula, variables)
