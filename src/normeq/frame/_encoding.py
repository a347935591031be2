"""From the values of a formula's factors to a matrix."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C
from formulaic.transforms.contrasts import TreatmentContrasts

from .._backend import Array
from .._core.arithmetic.rounding import per_column
from .._input.arrays import Storage
from .._input.limits import check_levels
from ._columns import Columns, check_labels, is_temporal
from ._expression import Expression, Value
from ._transforms import Timeline
from ._values import Categories

_MARK = re.compile("\ue000(\\d+)\ue001")  # Formulaic knows a factor by its number between these.


class Side:
    """One side of a formula: terms, each a product of expressions and of numbers given as text.

    `learn` fixes its levels and names from the rows that are fitted, and `encode` reuses them.
    """

    def __init__(self, terms: Sequence[Sequence[Expression | str]], *, is_response: bool) -> None:
        self.terms, self.is_response = terms, is_response
        self.factors = list(dict.fromkeys(f for t in terms for f in t if not isinstance(f, str)))
        self.has_intercept = any(list(term) == ["1"] for term in terms)
        self.levels: dict[Expression, pd.Index] = {}
        self.unfitted: dict[Expression, pd.Index] = {}  # Levels of rows that were all left out.
        self.codings: dict[Expression, Any] = {}  # Formulaic's contrasts.
        self.names: list[str] = []  # The name of each column of the matrix.
        self.factors_of: list[Sequence[Expression | str]] = []  # The term that each is from.

    def with_intercept(self) -> "Side":
        """The same terms, after an intercept."""
        return self if self.has_intercept else Side([["1"], *self.terms], is_response=False)

    def columns_of_terms(self) -> dict[str, list[int]]:
        """The columns of the matrix that each term has, by the term's name. Some may have none."""

        def name_of(term: Sequence[Expression | str]) -> str:
            return ":".join(f.label for f in term if not isinstance(f, str))

        found: dict[str, list[int]] = {name: [] for name in map(name_of, self.terms) if name}
        for j, term in enumerate(self.factors_of):
            found.setdefault(name_of(term), []).append(j)
        return found

    def evaluate(self, timeline: Timeline) -> dict[Expression, Value]:
        """The value of each factor on the whole frame."""
        return {f: f.evaluate(timeline, is_factor=f in self.levels) for f in self.factors}

    def learn(self, values: dict[Expression, Value], is_fitted: Array, data: Columns) -> None:
        """Take each factor's levels from the fitted rows, and refuse too many before encoding any.

        `is_fitted` has a row for each of the frame's, and a column for each response.
        """
        for factor, (value, _) in values.items():
            if isinstance(value, Categories):
                labels = value.values
                used = _used(labels, is_fitted.any(axis=1))
                levels = self.levels[factor] = labels.categories if value.has_fixed_levels else used
                present = _used(labels, slice(None))
                self.unfitted[factor] = present[~present.isin(levels)]
                self.codings[factor] = _coding(value, is_fitted)
        if self.levels:
            widths = {factor: max(len(levels) - 1, 1) for factor, levels in self.levels.items()}
            sizes = [math.prod(n for f, n in widths.items() if f in term) for term in self.terms]
            widest = self.terms[sizes.index(max(sizes))]
            counts = {f.label: len(self.levels[f]) for f in self.levels if f in widest}
            check_levels(counts, sum(sizes) - self.has_intercept, data.length)
        for factor, levels in self.levels.items():
            name = next(iter(factor.columns.values()), factor.label)
            is_plain_text = factor.is_column and not data.is_categorical(name)
            check_labels(name, levels, may_be_blank=not is_plain_text)

    def has_unfitted_level(self, values: dict[Expression, Value]) -> Array:
        """Which rows have a level that the fit met only in rows that it left out."""
        found = [
            pd.Categorical(getattr(value, "values", value)).isin(self.unfitted[factor])
            for factor, (value, _) in values.items()
            if len(self.unfitted.get(factor, ()))
        ]
        return np.any(found, axis=0)

    def encode(self, values: dict[Expression, Value], rows: Array) -> Array:
        """The matrix, with NaN outside these rows, and with no column for the intercept."""
        terms = [term for term in self.terms if list(term) != ["1"]]
        columns = [values[t[0]].data if len(t) == 1 and t[0] in values else None for t in terms]
        if (
            self.levels
            or not columns
            or any(type(a) is not np.ndarray or a.ndim != 1 for a in columns)
        ):
            return self._by_formulaic(values, rows)
        self.factors_of, self.names = terms, [term[0].label for term in terms]  # type: ignore[union-attr]
        if len(columns) == 1 and self.is_response and rows.all():
            return columns[0][:, None]  # type: ignore[index]
        matrix = np.empty((len(columns), len(rows)))
        np.stack(columns, out=matrix)  # type: ignore[arg-type]
        if not rows.all():
            matrix[:, np.flatnonzero(~rows)] = np.nan
        return matrix.T

    def _by_formulaic(self, values: dict[Expression, Value], rows: Array) -> Array:
        """`encode`, for terms that are not all single columns of numbers."""
        marks = {factor: f"\ue000{i}\ue001" for i, factor in enumerate(self.factors)}
        context = {marks[f]: self._coded(f, value.data, rows) for f, value in values.items()}
        terms = [
            Term(
                Factor(f, eval_method="literal")
                if isinstance(f, str)
                else Factor(marks[f], eval_method="lookup")
                for f in term
            )
            for term in self.terms
        ]
        with np.errstate(all="ignore"):
            found = formulaic.SimpleFormula(terms, _ordering="none").get_model_matrix(
                pd.DataFrame(index=pd.RangeIndex(len(rows))),
                context=context,
                output="numpy",
                na_action="ignore",
            )
        if not self.names:
            self._name_columns(found.model_spec)
        matrix = np.asarray(found, float)[:, int(self.has_intercept) :]
        if not self.is_response:  # Infinity times a dummy's 0 is NaN, but it is no gap.
            matrix[np.isnan(matrix)] = np.inf
        matrix[~rows] = np.nan
        return matrix

    def storage(self, data: Columns) -> Storage:
        """The rounding of the matrix's columns: for each, the coarsest of those it is made from."""
        of_factor: dict[Expression | str, float] = {
            factor: max(map(data.rounding, factor.columns.values()), default=0.0)
            for factor in self.factors
            if factor not in self.levels
        }
        stored = [max(of_factor.get(factor, 0.0) for factor in term) for term in self.factors_of]
        return Storage(rounding=per_column(stored) if stored else None)

    def base_levels(self, values: dict[Expression, Value]) -> dict[Expression, Array | None]:
        """For each factor, the rows that have its base level; None if its coding has no such."""
        found: dict[Expression, Array | None] = dict.fromkeys(self.levels)
        for factor, coding in self.codings.items():
            if coding is None or type(coding) is TreatmentContrasts:
                levels, base = self.levels[factor], getattr(coding, "base", None)
                found[factor] = values[factor].data.values.isin(
                    [base if base in levels else levels[0]]
                )
        return found

    def _coded(self, factor: Expression, value: Any, rows: Array) -> Any:
        """A value as formulaic takes it."""
        if factor not in self.levels:
            if isinstance(value, Categories):
                raise TypeError(
                    f"{_subject(factor)} holds text or categories, but it held numbers in the fit."
                )
            return value
        value = value if isinstance(value, Categories) else Categories(pd.Categorical(value))
        levels, labels = self.levels[factor], value.values
        if is_temporal(levels) and labels.categories.inferred_type == "string":
            # pandas would parse the text, and guess whether its days or its months come first.
            raise TypeError(f"{_subject(factor)} holds text, but it held times in the fit.")
        codes = np.append(levels.get_indexer(labels.categories), -1)[labels.codes]
        if (is_unseen := rows & (codes < 0)).any():
            raise _unseen_level(factor, labels[np.argmax(is_unseen)], levels)
        coded = pd.Series(pd.Categorical.from_codes(np.where(rows, codes, 0), levels))
        coding = self.codings[factor]
        return C(coded, coding, levels=list(levels), spans_intercept=value.spans_intercept)

    def _name_columns(self, spec: Any) -> None:
        for term, (_, _, columns) in zip(self.terms, spec.structure, strict=True):
            if list(term) != ["1"]:
                self.factors_of += [term] * len(columns)
                self.names += [
                    _MARK.sub(lambda mark: self.factors[int(mark[1])].label, str(name))
                    for name in columns
                ]


def _used(labels: pd.Categorical, rows: Array | slice) -> pd.Index:
    """The categories that these rows have."""
    counts = np.bincount(labels.codes[rows].astype(int) + 1, minlength=len(labels.categories) + 1)
    return labels.categories[counts[1:] > 0]


def _coding(value: Categories, is_fitted: Array) -> Any:
    """The contrasts asked for. By default the base is the first level that every response has."""
    if value.contrasts is not None or value.has_fixed_levels:
        return value.contrasts() if isinstance(value.contrasts, type) else value.contrasts
    codes = (np.unique(value.values.codes[rows]) for rows in is_fitted.T if rows.any())
    shared = functools.reduce(np.intersect1d, codes)
    return TreatmentContrasts(base=value.values.categories[shared[0]]) if len(shared) else None


def _subject(factor: Expression) -> str:
    return f"Column {factor.label!r}" if factor.is_column else factor.label


def _unseen_level(factor: Expression, level: Any, known: Sequence[Any]) -> ValueError:
    shown = ", ".join(map(repr, list(known)[:8])) + (", ..." if len(known) > 8 else "")
    level = level.item() if isinstance(level, np.number | np.str_) else level
    return ValueError(
        f"{_subject(factor)} has the level {level!r}, which the fit did not see. It saw {shown}."
    )
