"""Checks on text that is about to become the levels of a factor, or the keys of groups."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

_NUMBER = re.compile(r"[-+−(<>~$€£¥\s]*[.,]?\d[\d\s.,'_]*([eE][-+]?\d+)?[-)%$€£¥\s]*")
_DATE = re.compile(r"\s*(\d{4}-\d\d?-\d\d?|\d\d?([/.-])\d\d?\2\d{2,4}|\d{4}/\d\d?/\d\d?)([T\s].*)?")
_SPACES = re.compile(r"[\s\u200b\u2060\ufeff]+")  # With those of no width.
_INVISIBLE = re.compile(r"[\u200b\u2060\ufeff]")


def check_is_not_unparsed(name: Hashable, text: pd.Categorical) -> None:
    """Refuse text that is mostly numbers or dates, by its distinct values or by its rows."""
    distinct, codes = text.categories, text.codes[text.codes >= 0]

    def mostly(flags: list[bool]) -> bool:
        return bool(codes.size and max(np.mean(flags), np.mean(np.array(flags)[codes])) >= 0.5)

    if mostly([hasattr(v, "strftime") or bool(_DATE.fullmatch(str(v))) for v in distinct]):
        raise TypeError(
            f"Column {name!r} holds dates as text. Parse them, and convert them to numbers, such "
            "as days since the first date. To make each date a level of a predictor, put it in C()."
        )
    if mostly([bool(_NUMBER.fullmatch(str(value))) for value in distinct]):
        is_plain = pd.to_numeric(pd.Series(distinct, dtype=object), errors="coerce").notna()
        raise TypeError(
            f"Column {name!r} is text, but it seems to hold numbers: "
            f"see {distinct[np.argmin(is_plain)]!r}. "
            "Parse it, with nulls for what is missing. If it is a predictor that does hold "
            "categories, cast it to a categorical type, or put it in C()."
        )


def check_labels(name: Hashable, distinct: Iterable[Any], *, may_be_blank: bool = False) -> None:
    """Refuse labels that look alike or look empty, as nobody meant them to be levels or groups."""
    seen: dict[str, str] = {}
    for label in (str(label) for label in distinct if isinstance(label, str)):
        composed = unicodedata.normalize("NFC", label)
        looks = {_SPACES.sub(" ", a).strip() for a in (composed, _INVISIBLE.sub("", composed))}
        if "" in looks and not may_be_blank:
            raise ValueError(
                f"Column {name!r} has the blank label {label!r}. Make it null, or give it a name."
            )
        for look in looks:
            if (twin := seen.setdefault(look, label)) != label:
                raise ValueError(
                    f"Column {name!r} has both {twin!a} and {label!a}, which differ only in their "
                    "spaces or in how an accent is encoded. Spell them alike."
                )
