"""Cohorts and tables from files, by their suffix."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError
from .binary_files import PACKAGES, PARQUET, SPREADSHEETS, read_package_file, read_parquet, read_spreadsheet
from .cohort import Cohort
from .headers import Wanted
from .roles import Roles
from .text_files import read_text
from .typed_cells import Tidier

DEFAULT_ENCODING = "utf-8-sig"
# For a file that is read whole. A spreadsheet always is, and is compressed.
MOST_BYTES, MOST_SPREADSHEET_BYTES = 20 * 10**9, 300 * 10**6


def read_cohort(
    path: str | PathLike[str],
    *,
    encoding: str = DEFAULT_ENCODING,
    decimal: str | None = None,
    sheet: str | None = None,
    history: str | PathLike[str] | pd.DataFrame | None = None,
    **keywords: Any,
) -> Cohort:
    """Read a cohort from delimited text, a spreadsheet, Parquet, or a file of SAS, Stata or SPSS.

    Args:
        encoding: of a text file, or of a package's file that does not state its own.
        decimal: '.' or ',', where a number such as 1,234 could be read either way.
        sheet: which sheet, if several hold the columns.
        history: a second file, or a frame, of measurements over time.

    Further keywords are `Cohort.from_frame`'s.
    """
    roles = Roles.from_keywords(keywords)
    labels = [name for name in (roles.id, roles.cluster) if name and name not in roles.predictors]
    numeric = {*roles.log, *roles.detection_limit, roles.entry, roles.entry_age, roles.weights}
    labelled = [name for name in (*roles.inputs, *roles.subset) if name not in numeric]
    if isinstance(history, str | PathLike):
        keys = [name for name in (roles.id, roles.history_time) if name]
        history = read_table(history, Wanted(keys, roles.predictors, labels), encoding=encoding, decimal=decimal)
    elsewhere = [name for name in roles.predictors if name in getattr(history, "columns", ())]
    words = (roles.event, [*(roles.causes or ()), *(roles.censored or ())])
    wanted = Wanted(roles.columns, elsewhere, labels, labelled, words)
    frame = read_table(path, wanted, encoding=encoding, decimal=decimal, sheet=sheet)
    return Cohort.from_frame(frame, history=history, **keywords)


def read_table(path: str | PathLike[str], wanted: Wanted, **how: Any) -> pd.DataFrame:
    """A file's `wanted` columns. `how` is as for `read_pieces`."""
    for table in read_pieces(path, wanted, None, **how):
        return table
    raise InputError(f"{path} has no rows.")


def read_pieces(
    path: str | PathLike[str],
    wanted: Wanted,
    rows: int | None,
    *,
    encoding: str = DEFAULT_ENCODING,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Iterator[pd.DataFrame]:
    """A file's `wanted` columns, `rows` rows at a time, indexed by line or row number. A spreadsheet comes whole."""
    if decimal not in (None, ".", ","):
        raise InputError(f"'decimal' must be '.' or ',', not {decimal!r}.")
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if sheet is not None and suffix not in SPREADSHEETS:
        raise InputError(f"'sheet' has no effect on {path}, which is not a spreadsheet. Leave it out.")
    try:
        size = path.stat().st_size
        most = MOST_SPREADSHEET_BYTES if suffix in SPREADSHEETS else size if rows else MOST_BYTES
        if size > most:
            raise InputError(
                f"{path} has {size / 1e6:,.0f} MB, and the limit is {most / 1e6:,.0f} MB. "
                "Save the columns that are needed as CSV or Parquet."
            )
        if suffix in SPREADSHEETS:
            pieces = read_spreadsheet(path, wanted, sheet)
        elif suffix in PARQUET:
            pieces = read_parquet(path, wanted, rows)
        elif suffix in PACKAGES:
            pieces = read_package_file(path, wanted, rows, None if encoding == DEFAULT_ENCODING else encoding)
        else:
            yield from read_text(path, wanted, rows, encoding, decimal)
            return
        # Only a spreadsheet leaves open whether text is meant as text.
        labels = wanted.text if suffix in SPREADSHEETS else [*wanted.names, *wanted.optional]
        yield from map(Tidier(decimal, set(labels), delimited=False), pieces)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
