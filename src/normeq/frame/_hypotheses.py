"""Hypotheses that name terms, as contrasts and their values."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from .._backend import Array
from ._columns import nearest

_MARK = re.compile(r"__name(\d+)__")
_INTERACTION = re.compile(r"__name\d+__(\s*:\s*__name\d+__)+")
_EXPONENT = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)[eE][-+]?\d+")  # Formulaic cannot read these.
_SIGNED = re.compile(r"([-+*/=])((?:\s*[-+])+)")  # Nor a sign that follows an operator.
_UNREADABLE = FormulaicError, ArithmeticError, LookupError, RuntimeError, SyntaxError, ValueError
_TOKEN = re.compile(r"\[.*\]|`.*`|'.*'|\w+|\S")  # Within a level or a string, spaces count.
_WORD = re.compile(r"(?<![\w.])[^\W\d][\w.]*")


def read_hypothesis(
    hypothesis: str | Sequence[str], terms: list[str], wholes: dict[str, list[int]]
) -> tuple[Array, Array]:
    """The contrasts `(r, p)` and their values. `wholes` has the columns of each factor or term."""
    parts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not isinstance(parts, Sequence) or not all(isinstance(part, str) for part in parts):
        raise TypeError('Give the hypothesis as text, such as "a = 0, b = c".')
    columns = wholes | {name: [j] for j, name in enumerate(terms)}
    names = list(columns)

    contrasts, values = [], []
    for equation in _equations(_marked(",".join(parts), names)):
        used = list(dict.fromkeys(match[0] for match in _MARK.finditer(equation)))
        own = [columns[names[int(mark[6:-2])]] for mark in used]
        text = _unmarked(equation, names).strip()
        if not used:
            raise ValueError(f'{text!r} must name some terms, as "a = 2 * b" does.')
        if interaction := _INTERACTION.search(equation):
            raise _no_such_term(_unmarked(interaction[0], names), names)
        if not all(own):
            raise ValueError(f"{text!r} names a factor that has one level, and so no columns.")
        if len(used) > 1 and any(len(each) != 1 for each in own):
            raise ValueError(
                f"{text!r} has a factor or another term of several columns, which must stand "
                "alone. Name its columns instead."
            )
        try:
            with np.errstate(all="raise"):
                found = LinearConstraints.from_spec(_SIGNED.sub(_sign_as_factor, equation), used)
        except _UNREADABLE as error:
            raise ValueError(f'{text!r} is not a linear equation, as "a = 2 * b" is.') from error
        for chosen in zip(*own, strict=True):
            contrasts.append(np.bincount(chosen, found.constraint_matrix[0], len(terms)))
            values.append(found.constraint_values[0])
    return np.array(contrasts), np.array(values, float)


def _marked(text: str, names: list[str]) -> str:
    """The text with a plain mark for each name, which formulaic would take apart."""
    spellings = [(re.escape(f"`{name}`"), i) for i, name in enumerate(names)]
    for i, name in sorted(enumerate(names), key=lambda pair: -len(pair[1])):
        if not re.fullmatch(r"[\d.]*", name):
            spellings.append((re.escape(name), i))
        if "(" in name:  # Formulaic has respaced this Python code.
            spellings.append((r"\s*".join(map(re.escape, _TOKEN.findall(name))), i))
    choices = "|".join(f"({pattern})" for pattern, _ in spellings) or "(?!)"
    marked = re.sub(
        rf"(?<![\w.])(?:{choices})(?![\w.])",
        lambda match: f"__name{spellings[(match.lastindex or 0) - 1][1]}__",
        text,
    )
    marked = _EXPONENT.sub(lambda match: np.format_float_positional(float(match[0])), marked)
    for word in _WORD.findall(marked):
        if not _MARK.fullmatch(word):
            raise _no_such_term(word, names)
    return marked


def _unmarked(text: str, names: list[str]) -> str:
    return _MARK.sub(lambda match: names[int(match[1])], text)


def _no_such_term(name: str, names: list[str]) -> ValueError:
    return ValueError(f"The model has no term {name!r}.{nearest(name, names)}")


def _equations(text: str) -> Iterator[str]:
    """Each equation by itself. `a = b = 0` is two, which formulaic would add up to one."""
    for part in text.split(","):
        *sides, last = re.split("==?", part)
        yield from (f"{side}={last}" for side in sides) if sides else [last]


def _sign_as_factor(match: re.Match[str]) -> str:
    """`a = -b` becomes `a = (-1) * b`, and `a / -2` becomes `a / (-1) / 2`."""
    operator, signs = match.groups()
    return f"{operator} ({(-1) ** signs.count('-')}) {'/' if operator == '/' else '*'}"
