"""Cells as people type them: marks for a gap, padding, decimal commas and typeset numbers."""

import re
from collections.abc import Collection

import pandas as pd
from pandas.api import types

from .columns import refuse_rows
from .detection import UNDER

TYPESET = re.compile(r"(\u2212\d+|[-+\u2212]?\d{1,3}(\s\d{3})+)([.,]\d+)?")
WITH_COMMA = rf"(?:{UNDER})?[-+]?\d*,\d+(?:[eE][-+]?\d+)?"
# "None" is left out on purpose: it is a common level.
MISSING = ["", ".", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]


class Tidier:
    """Finishes the columns that were not read as numbers. It remembers decimal commas from one piece to the next.

    `delimited` says that numbers came from text, so that a point in one may have marked thousands.
    """

    def __init__(
        self, decimal: str | None, labels: Collection[str], *, delimited: bool, semicolons: bool = False
    ) -> None:
        self.decimal, self.labels, self.delimited, self.semicolons = decimal, labels, delimited, semicolons

    def __call__(self, frame: pd.DataFrame) -> pd.DataFrame:
        commas = []
        for name in frame:
            if frame[name].dtype.kind == "O" and types.infer_dtype(frame[name]) in ("string", "mixed", "mixed-integer"):
                frame[name], had_commas = self._column(frame[name].astype(object))
                commas += [name] * had_commas
        if self.delimited and (commas or self.decimal == ","):
            self.decimal = ","
            for name in frame:
                if name not in commas and frame[name].dtype.kind == "f":
                    advice = "The file uses decimal commas, so a point may mark thousands. Write numbers one way."
                    refuse_rows(frame[name], (frame[name] % 1 > 0).to_numpy(), "has a point", advice)
        return frame

    def _column(self, column: pd.Series) -> tuple[pd.Series, bool]:
        typed = column.notna() if types.infer_dtype(column) == "string" else column.map(lambda c: isinstance(c, str))
        if not typed.any():
            return column, False
        cells = column[typed].str.strip()
        cells, with_comma = cells.mask(cells.isin(MISSING)), pd.Series([])
        # A cell keeps a leading zero only if it was entered as text, as codes are.
        if column.name in self.labels or (not self.delimited and column[typed].str.fullmatch(r"0\d+").any()):
            return column.mask(typed, cells), False
        cells = _plainly_typed(cells.astype(object))
        cells = _without_thousands(cells)
        distinct = pd.Series(cells.dropna().unique(), dtype=object)
        if self.decimal == "." and len(distinct):
            cells = cells.str.replace(r"(?<=\d),(?=\d{3}(\D|$))", "", regex=True)
        elif len(with_comma := distinct[distinct.str.fullmatch(WITH_COMMA).astype(bool)]):
            if not self.decimal and not self.semicolons and with_comma.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
                advice = "The comma may mark decimals or thousands: set 'decimal' to ',' or '.'."
                refuse_rows(cells, cells.isin(with_comma).to_numpy(), "is ambiguous", advice)
            dotted = cells.str.contains(r"\d\.|\.\d", na=False).to_numpy(dtype=bool)
            refuse_rows(cells, dotted, "mixes points with decimal commas", "Write numbers one way.")
            cells = cells.str.replace(",", ".")
        column = column.mask(typed, cells)
        parsed = pd.to_numeric(column, errors="coerce")
        return parsed if parsed.count() == column.count() else column, bool(len(with_comma))


def _without_thousands(cells: pd.Series) -> pd.Series:
    """One number with both marks, such as 1,234.5, tells what each means in its whole column."""
    distinct = cells.dropna().unique()
    for mark, point in (",.", ".,"):
        grouped = re.compile(rf"[-+]?\d{{1,3}}(?:[{mark}]\d{{3}})+([{point}]\d+)?")
        found = [match for cell in distinct if mark in cell and (match := grouped.fullmatch(cell))]
        if any(match[1] for match in found):
            return cells.map({match[0]: match[0].replace(mark, "") for match in found}).fillna(cells)
    return cells


def _plainly_typed(cells: pd.Series) -> pd.Series:
    """Numbers without a typeset minus sign, or spaces between their thousands. Other text stays as it is."""
    typeset = {
        cell: "".join(cell.replace("\u2212", "-").split())
        for cell in cells.dropna().unique()
        if TYPESET.fullmatch(cell)
    }
    return cells.map(typeset).fillna(cells) if typeset else cells
