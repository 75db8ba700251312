"""Spreadsheets, Parquet files, and the files of SAS, Stata and SPSS. Each reader yields pieces of a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError, listing, unknown, warn
from .columns import folded, label
from .headers import MOST_TITLE_LINES, Wanted

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
PACKAGES = {".xpt": "xport", ".xport": "xport", ".sas7bdat": "sas7bdat", ".dta": "dta", ".sav": "sav", ".zsav": "sav"}
TRANSPORT_RECORD = 80


def read_spreadsheet(path: Path, wanted: Wanted, sheet: str | None) -> Iterator[pd.DataFrame]:
    """The sheet and the header are those that hold most of the names. The index is the sheet's row number."""
    from python_calamine import CalamineError

    try:
        with pd.ExcelFile(path, engine="calamine") as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise unknown("sheet", sheet, book.sheet_names)
            names = book.sheet_names if sheet is None else [sheet]
            grids = book.parse(list(names), header=None, dtype=object, keep_default_na=False, na_values=[""])
    except CalamineError as error:
        raise InputError(f"{path} is not a spreadsheet, or it is damaged or locked: {error}") from error
    headers = {name: _header(grid, wanted) for name, grid in grids.items() if len(grid)}
    if not headers:
        raise InputError(f"{path} is empty.")
    most = max(wanted.held_by(header) for _, header in headers.values())
    best = [name for name, (_, header) in headers.items() if wanted.held_by(header) == most]
    (row, header), grid = headers[best[0]], grids[best[0]]
    places = wanted.places(header)
    if len(best) > 1:
        raise InputError(f"The sheets {listing(best)} of {path} all hold these columns. Choose one with 'sheet'.")
    grid = grid.set_axis(grid.index + 1)[row + 1 :].dropna(how="all")
    yield pd.DataFrame({name: grid.iloc[:, place].infer_objects() for name, place in places.items()})


def _header(grid: pd.DataFrame, wanted: Wanted) -> tuple[int, list[str]]:
    lines = [["" if pd.isna(cell) else label(cell) for cell in line] for line in grid[:MOST_TITLE_LINES].to_numpy()]
    return max(enumerate(lines), key=lambda line: (wanted.held_by(line[1]), sum(map(bool, line[1]))))


def read_parquet(path: Path, wanted: Wanted, rows: int | None) -> Iterator[pd.DataFrame]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            schema, first = file.schema_arrow, 1
            own = {name: schema.names[place] for name, place in wanted.places(schema.names).items()}
            columns = list(dict.fromkeys(own.values()))
            for batch in file.iter_batches(rows, columns=columns) if rows else [file.read(columns)]:
                table = batch.to_pandas(ignore_metadata=True)
                for name in table.select_dtypes("category"):
                    # Only pandas keeps an order of levels that the user chose without calling it ordered.
                    if not (table[name].cat.ordered or schema.pandas_metadata):
                        table[name] = table[name].astype(object)
                yield _renamed(table, own, first)
                first += len(table)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a Parquet file, or it is damaged: {error}") from error


def read_package_file(path: Path, wanted: Wanted, rows: int | None, encoding: str | None) -> Iterator[pd.DataFrame]:
    """Values that the file declares missing are gaps. `encoding` overrides the file's own."""
    import pyreadstat

    read, first = getattr(pyreadstat, f"read_{PACKAGES[path.suffix.lower()]}"), 0
    # A transport file states no count of rows, but it is made of whole records.
    if read is pyreadstat.read_xport and path.stat().st_size % TRANSPORT_RECORD:
        raise InputError(f"{path} is not a SAS transport file, or it is truncated.")
    try:
        header = read(path, metadataonly=True, encoding=encoding)[1].column_names
        own = {name: header[place] for name, place in wanted.places(header).items()}
        while True:
            columns = list(dict.fromkeys(own.values()))
            table, facts = read(path, usecols=columns, row_offset=first, row_limit=rows or 0, encoding=encoding)
            table = _renamed(table, own, first + 1)
            for name in table:
                if labels := facts.variable_value_labels.get(own[name]):
                    table[name] = _labelled(table[name], labels, wanted)
            yield table
            first += len(table)
            if not rows or len(table) < rows:
                return
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"Cannot read {path} as a {path.suffix} file: {error}. If it is whole, name its 'encoding', such as cp1252."
        ) from error


def _renamed(table: pd.DataFrame, own: dict[str, str], first: int) -> pd.DataFrame:
    return pd.DataFrame({name: table[source] for name, source in own.items()}).set_axis(
        range(first, first + len(table))
    )


def _labelled(codes: pd.Series, labels: dict[Any, str], wanted: Wanted) -> pd.Series:
    """Levels in the order of their codes, if the column is categorical: every value in it has a label."""
    named = codes.name == wanted.words[0] and {folded(str(w)) for w in wanted.words[1]} & set(
        map(folded, labels.values())
    )
    present = sorted(codes.dropna().unique())
    if named or (codes.name in wanted.labelled and set(present) <= labels.keys()):
        text = {code: labels.get(code, label(code)) for code in present}
        return codes.map(text).astype(pd.CategoricalDtype(list(dict.fromkeys(text.values()))))
    if codes.name in wanted.labelled and (special := [f"{label(c)} = {labels[c]}" for c in present if c in labels]):
        warn(
            f"Column {codes.name!r} is read as numbers, although some have labels: {listing(special, 4)}. "
            "If those mean missing, declare them so in the file."
        )
    return codes
