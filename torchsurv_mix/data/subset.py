"""Which rows belong to the subset that is analysed."""

import operator
import re

import numpy as np
import pandas as pd

from ..errors import unknown
from .columns import as_typed, levels, numbers

OUTSIDE = "outside the subset"
COMPARISON = re.compile(r"(>=|<=|>|<)\s*(-?\d+\.?\d*)")
OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def meets(values: pd.Series, conditions: list[str]) -> np.ndarray:
    """Rows that have one of the listed values, and pass all the listed comparisons, such as '>=40'."""
    codes, names = levels(values)
    passed, wanted = codes >= 0, []
    for condition in conditions:
        if found := [name for name in (condition, as_typed(condition)) if name in names]:
            wanted.append(names.index(found[0]))
        elif comparison := COMPARISON.fullmatch(condition):
            passed &= OPERATORS[comparison[1]](numbers(values), float(comparison[2]))
        else:
            raise unknown(f"value of {values.name!r} in 'subset':", condition, names)
    return passed & np.isin(codes, wanted) if wanted else passed
