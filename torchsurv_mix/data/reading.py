"""Delimited text files, as people save them."""

import csv
import re
import warnings
from collections.abc import Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError, unknown
from .cohort import Cohort
from .columns import folded, refuse_rows
from .roles import Roles

SEPARATORS = ",;\t| "
MOST_TITLE_LINES = 50
TYPESET = re.compile(r"(\u2212\d+|[-+\u2212]?\d{1,3}(\s\d{3})+)([.,]\d+)?")
# "None" is left out on purpose: it is a common level.
MISSING = ["", ".", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]


def read_cohort(
    path: str | PathLike[str], *, encoding: str = "utf-8-sig", decimal: str | None = None, **keywords: Any
) -> Cohort:
    """Read a cohort from a delimited text file. Further keywords are `Cohort.from_frame`'s."""
    roles = Roles.from_keywords(keywords)
    labels = [name for name in (roles.id, roles.cluster) if name and name not in roles.predictors]
    frame = read_table(path, roles.columns, text=labels, encoding=encoding, decimal=decimal)
    return Cohort.from_frame(frame, **keywords)


def read_table(
    path: str | PathLike[str],
    names: Sequence[str],
    *,
    text: Sequence[str] = (),
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
) -> pd.DataFrame:
    """The named columns of a file, indexed by line number. Those in `text` are not read as numbers.

    The header is the line that holds most of the names, whatever their letter case. That also tells
    the separator, so neither is guessed from the data.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"'decimal' must be '.' or ',', not {decimal!r}.")
    path = Path(path).expanduser()
    try:
        with path.open(encoding=encoding) as file:
            skipped, separator, header = _find_header(list(islice(file, MOST_TITLE_LINES)), names)
            if not any(header):
                raise InputError(f"{path} is empty.")
            places = {name: _place(header, name) for name in names}
            file.seek(0)
            for _ in range(skipped + 1):
                file.readline()
            with warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)
                table = pd.read_csv(
                    file,
                    sep=separator,
                    names=range(len(header)),
                    index_col=False,
                    low_memory=False,
                    dtype={places[name]: str for name in text},
                    na_values=MISSING,
                    keep_default_na=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, or name its "
            "'encoding', such as cp1252 or utf-16."
        ) from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise InputError(
            f"{path} has a row with more cells than its header, or an unclosed quote. "
            f"Counting from below the header: {str(error).strip()}"
        ) from error
    table.index = pd.RangeIndex(skipped + 2, skipped + 2 + len(table), name="line")
    table = table.dropna(how="all")
    frame = pd.DataFrame({name: table[place] for name, place in places.items()})
    return _with_decimal_commas(frame, [name for name in names if name not in text], separator, decimal)


def _find_header(lines: list[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    wanted = {folded(name) for name in names}
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(lines or [""])
        for separator in SEPARATORS
    ]

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        _, separator, cells = candidate
        # A title is words between spaces, and may well mention the columns.
        return len(wanted & {folded(cell) for cell in cells}), separator != " ", sum(map(bool, cells))

    return max(candidates, key=merit)


def _place(header: list[str], name: str) -> int:
    places = [index for index, cell in enumerate(header) if cell.strip() == name]
    places = places or [index for index, cell in enumerate(header) if folded(cell) == folded(name)]
    if not places:
        raise unknown("column", name, header)
    if len(places) > 1:
        raise InputError(f"Column {name!r} appears more than once. Give each column its own name.")
    return places[0]


def _plainly_typed(cells: pd.Series) -> pd.Series:
    """Numbers without a typeset minus sign, or spaces between their thousands. Other text stays as it is."""
    typeset = {
        cell: "".join(cell.replace("\u2212", "-").split())
        for cell in cells.dropna().unique()
        if TYPESET.fullmatch(cell)
    }
    return cells.map(typeset).fillna(cells) if typeset else cells


def _with_decimal_commas(frame: pd.DataFrame, names: list[str], separator: str, decimal: str | None) -> pd.DataFrame:
    """Finish the columns that padding or decimal commas kept from being read as numbers."""
    commas = []
    for name in names:
        if frame[name].dtype.kind != "O" or pd.api.types.infer_dtype(frame[name]) != "string":
            continue
        cells = frame[name].str.strip()
        cells = cells.mask(cells.isin(MISSING))
        cells = _plainly_typed(cells)
        distinct = pd.Series(cells.dropna().unique(), dtype=object)
        with_comma = distinct[distinct.str.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?")]
        if decimal == ".":
            cells = cells.str.replace(r"(?<=\d),(?=\d{3}(\D|$))", "", regex=True)
        elif len(with_comma):
            if not decimal and separator != ";" and with_comma.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
                advice = "The comma may mark decimals or thousands: set 'decimal' to ',' or '.'."
                refuse_rows(cells, cells.isin(with_comma).to_numpy(), "is ambiguous", advice)
            dotted = cells.str.contains(".", regex=False, na=False).to_numpy(dtype=bool)
            refuse_rows(cells, dotted, "mixes points with decimal commas", "Write numbers one way.")
            cells = cells.str.replace(",", ".")
            commas.append(name)
        parsed = pd.to_numeric(cells, errors="coerce")
        frame[name] = parsed if parsed.count() == cells.count() else cells
    if commas or decimal == ",":
        for name in names:
            if name not in commas and frame[name].dtype.kind == "f":
                advice = "The file uses decimal commas, so a point may mark thousands. Write numbers one way."
                refuse_rows(frame[name], (frame[name] % 1 > 0).to_numpy(), "has a point", advice)
    return frame
