"""From a formula, or from plain names, to the two sides of a model."""

import ast
import keyword
import re
from collections.abc import Hashable, Sequence
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS

from ._columns import Columns, nearest
from ._encoding import Side
from ._expression import LOCAL_SCOPES, Expression
from ._transforms import SCOPE

_STRING_OR_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_INNERMOST = re.compile(r"\([^][(){}]*\)|\[[^][(){}]*\]|\{[^][(){}]*\}")
_OTHER_MODULES = ("pd", "pl", "math", "numpy", "scipy")
_NAME = r"`[^`]*`|[^\W\d][\w.]*"
_LEVELS = rf"(?:C\(\s*(?:{_NAME})\s*\)|{_NAME})"
_COMBINATION = rf"{_LEVELS}(?:\s*[:^]\s*{_LEVELS})*"
_EFFECTS = re.compile(rf"\s*{_COMBINATION}(?:\s*\+\s*{_COMBINATION})*\s*")
_PLACEHOLDER = re.compile(r"__quoted\d+__")


def split_effects(formula: Any, absorb: list[Hashable]) -> tuple[Any, list[list[Hashable]]]:
    """The formula up to its bar, and the columns whose combinations make each set of effects."""
    sets = [[name] for name in absorb]
    if not isinstance(formula, str) or (bar := _outline(formula).find("|")) < 0:
        return formula, sets
    effects = formula[bar + 1 :]
    if not _EFFECTS.fullmatch(effects) or "~" not in formula[:bar]:
        raise ValueError(
            f'The formula must be like "y ~ a + b | firm + region:year", with only the names of '
            f"columns after one bar, and it is {formula!r}."
        )
    for term in re.finditer(_COMBINATION, effects):
        sets.append([name.strip("`") for name in re.findall(rf"(?:C\(\s*)?({_NAME})", term[0])])
    return formula[:bar], sets


def _outline(text: str) -> str:
    """The text with its strings, quoted names and brackets blanked."""
    outline = _STRING_OR_QUOTED.sub(lambda match: "_" * len(match[0]), text)
    while bracket := _INNERMOST.search(outline):
        outline = outline.replace(bracket[0], "_" * len(bracket[0]))
    return outline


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

    code = _with_chains_braced(_STRING_OR_QUOTED.sub(unquoted, text))
    quoted = {placeholder: name for name, placeholder in placeholders.items()}
    available = [n for n in data.own_names if isinstance(n, str) and n not in others]
    context = {"__formulaic_variables_available__": [placeholders.get(n, n) for n in available]}

    def requoted(code: str) -> str:
        return _PLACEHOLDER.sub(lambda match: f"`{quoted.get(match[0], match[0])}`", code)

    try:
        formula: Any = formulaic.Formula(code if has_intercept else f"{code} - 1", _context=context)
    except (FormulaicError, SyntaxError) as error:
        cause = requoted(str(error).partition("\n")[0])
        raise ValueError(f"The formula {text!r} cannot be read: {cause}") from error
    sides: Any = [getattr(formula, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides) or not sides[0]:
        raise ValueError(f'The formula must be like "y ~ a + b", and it is {text!r}.')

    def read(factor: Any) -> Expression | str:
        if factor.eval_method.value == "python":
            resolver = _Resolver(data, quoted)
            tree = resolver.visit(ast.parse(factor.expr, mode="eval").body)
            return Expression(requoted(factor.expr), tree, resolver.columns)
        is_column = factor.eval_method.value == "lookup"
        return _column(data, quoted.get(factor.expr, factor.expr)) if is_column else factor.expr

    def side(terms: Any, is_response: bool) -> Side:
        factors = {factor.expr: read(factor) for term in terms for factor in term.factors}
        return Side([[factors[f.expr] for f in t.factors] for t in terms], is_response=is_response)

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
    """The factor that is just this column, which the frame must have."""
    data.series(name)
    return Expression(str(name), ast.Name("column", ast.Load()), {"column": name})


class _Resolver(ast.NodeTransformer):
    """Gives each column of an expression a name of its own, and refuses what is unknown."""

    def __init__(self, data: Columns, quoted: dict[str, str]) -> None:
        self.data, self.quoted = data, quoted
        self.columns: dict[str, Hashable] = {}
        self.local: set[str] = set()

    def column(self, name: Hashable) -> ast.Name:
        self.data.series(name)
        placeholder = f"__column{self.data.names.index(name)}"
        self.columns[placeholder] = name
        return ast.Name(placeholder, ast.Load())

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, LOCAL_SCOPES):
            for part in ast.walk(node):
                if isinstance(part, ast.arg):
                    self.local.add(part.arg)
                elif isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    self.local.add(part.id)
        return super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.Name:
        if node.id in self.local:
            return node
        is_column = node.id in self.quoted or node.id in self.data.names or node.id not in SCOPE
        return self.column(self.quoted.get(node.id, node.id)) if is_column else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if (dotted := ast.unparse(node)) in self.data.names:  # As R writes leaf.width.
            return self.column(dotted)
        is_module = isinstance(node.value, ast.Name) and node.value.id in ("np", "contr")
        return node if is_module else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function, name = node.func, ast.unparse(node.func)
        if name == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self.column(node.args[0].value)
        module, _, member = name.rpartition(".")
        known = dir(SCOPE[module]) if module in ("np", "contr") else [*SCOPE, *self.local]
        if module in ("", "np", "contr") and member.isidentifier() and member not in known:
            advice = nearest(member, known if module else TRANSFORMS)
            raise ValueError(f"The formula calls {name}, which is not a known function.{advice}")
        if module in _OTHER_MODULES and module not in self.data.names:
            raise ValueError(
                f"The formula calls {name}, which is not a known function. Of the modules, only np "
                "is in scope."
            )
        if isinstance(function, ast.Attribute) and module not in ("np", "contr"):
            self.generic_visit(function)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node
