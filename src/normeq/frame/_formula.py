"""From a formula, or from plain names, to the two sides of a model."""

import keyword
import re
from collections.abc import Hashable, Sequence
from typing import Any

import formulaic
from formulaic.errors import FormulaicError

from ._columns import Columns
from ._encoding import Side
from ._expression import Expression

_STRING_OR_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_INNERMOST = re.compile(r"\([^][(){}]*\)|\[[^][(){}]*\]|\{[^][(){}]*\}")
_PLACEHOLDER = re.compile(r"__quoted\d+__")


def from_formula(
    text: str, data: Columns, others: Sequence[Hashable], has_intercept: bool
) -> tuple[Side, Side]:
    """The response and the predictors. A dot stands for every column that has no other role."""
    # Formulaic garbles some quoted names inside functions, so it is given plain ones.
    placeholders: dict[str, str] = {}

    def unquoted(match: re.Match[str]) -> str:
        if (name := match[2]) is None:
            return match[0]
        if name.isidentifier() and not keyword.iskeyword(name):
            return name
        return placeholders.setdefault(name, f"__quoted{len(placeholders)}__")

    code = _with_chains_braced(_STRING_OR_QUOTED.sub(unquoted, text)) + (
        "" if has_intercept else " - 1"
    )
    quoted = {placeholder: name for name, placeholder in placeholders.items()}
    available = [n for n in data.own_names if isinstance(n, str) and n not in others]
    context = {"__formulaic_variables_available__": [placeholders.get(n, n) for n in available]}

    def requoted(code: str) -> str:
        return _PLACEHOLDER.sub(lambda match: f"`{quoted.get(match[0], match[0])}`", code)

    try:
        formula: Any = formulaic.Formula(code, _context=context)
    except (FormulaicError, SyntaxError) as error:
        cause = requoted(str(error).partition("\n")[0])
        raise ValueError(f"The formula {text!r} cannot be read: {cause}") from error
    sides: Any = [getattr(formula, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides) or not sides[0]:
        raise ValueError(f'The formula must be like "y ~ a + b", and it is {text!r}.')

    def side(terms: Any, is_response: bool) -> Side:
        factors: dict[str, Expression | str] = {}
        for factor in (factor for term in terms for factor in term.factors):
            if factor.eval_method.value == "python":
                label = requoted(factor.expr)
                factors[factor.expr] = Expression.of_code(label, factor.expr, data, quoted)
            elif factor.eval_method.value == "lookup":
                factors[factor.expr] = _column(data, quoted.get(factor.expr, factor.expr))
            else:
                factors[factor.expr] = factor.expr
        products = [[factors[factor.expr] for factor in term.factors] for term in terms]
        return Side(products, is_response=is_response)

    return side(sides[0], True), side(sides[1], False)


def from_names(
    y: Sequence[Hashable], x: Sequence[Hashable], data: Columns, has_intercept: bool
) -> tuple[Side, Side]:
    """The response and the predictors. The names are never parsed, so they may be anything."""
    response, predictors = ([[_column(data, name)] for name in names] for names in (y, x))
    names = [*y, *x]
    if repeated := [name for i, name in enumerate(names) if name in names[:i]]:
        raise ValueError(f"Column {repeated[0]!r} is named twice in y and x.")
    if has_intercept:
        predictors.insert(0, ["1"])
    return Side(response, is_response=True), Side(predictors, is_response=False)


def _with_chains_braced(code: str) -> str:
    """Formulaic ends a call at its closing bracket, so `f(x).g()` must be marked as one piece."""
    # Strings, then brackets from the inside out, are blanked until only a term's outline is left.
    outline = _STRING_OR_QUOTED.sub(lambda match: "_" * len(match[0]), code)
    while bracket := _INNERMOST.search(outline):
        start, end = bracket.span()
        is_attached = re.fullmatch(r"[\w@]", outline[start - 1 : start]) or outline[end:][:1] == "."
        groups_terms = bracket[0][0] == "(" and not is_attached
        blank = f" {bracket[0][1:-1]} " if groups_terms else "@" * (end - start)
        outline = outline[:start] + blank + outline[end:]
    chains = [match.span() for match in re.finditer(r"[\w.@]*@\.[A-Za-z_][\w.@]*", outline)]
    for start, end in reversed(chains):
        code = f"{code[:start]}{{{code[start:end]}}}{code[end:]}"
    return code


def _column(data: Columns, name: Hashable) -> Expression | str:
    data.series(name)
    return Expression.of_column(name)
