"""Delimited text files."""

import csv
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from ..errors import InputError
from .headers import MOST_TITLE_LINES, Wanted
from .typed_cells import MISSING, Tidier

SEPARATORS = ",;\t| "


def read_text(
    path: Path, wanted: Wanted, rows: int | None, encoding: str, decimal: str | None
) -> Iterator[pd.DataFrame]:
    """Pieces of `rows` lines, or one of them all, indexed by line number.

    The header is the line that holds most of the names. That also tells the separator, so neither is guessed
    from the data.
    """
    try:
        with path.open(encoding=encoding) as file:
            skipped, separator, header = _find_header(list(islice(file, MOST_TITLE_LINES)), wanted)
            if not any(header):
                raise InputError(f"{path} is empty.")
            places = wanted.places(header)
            file.seek(0)
            for _ in range(skipped + 1):
                file.readline()
            reader = pd.read_csv(
                file,
                sep=separator,
                names=range(len(header)),
                index_col=False,
                low_memory=False,
                dtype={places[name]: str for name in wanted.text if name in places},
                na_values=MISSING,
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                iterator=True,
                chunksize=rows,
            )
            tidy = Tidier(decimal, wanted.text, delimited=True, semicolons=separator == ";")
            while (table := _next_piece(reader)) is not None:
                table = table.set_axis((table.index + skipped + 2).rename("line")).dropna(how="all")
                yield tidy(pd.DataFrame({name: table[place] for name, place in places.items()}))
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, or name its 'encoding', such "
            "as cp1252 or utf-16. A file of another format needs its usual suffix, such as .xlsx or .dta."
        ) from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise InputError(
            f"{path} has a row with more cells than its header, or an unclosed quote. "
            f"Counting from below the header: {str(error).strip()}"
        ) from error


def _next_piece(reader: Iterator[pd.DataFrame]) -> pd.DataFrame | None:
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)
        return next(reader, None)


def _find_header(lines: list[str], wanted: Wanted) -> tuple[int, str, list[str]]:
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(lines or [""])
        for separator in SEPARATORS
    ]

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        _, separator, cells = candidate
        # A title is words between spaces, and may well mention the columns.
        return wanted.held_by(cells), separator != " ", sum(map(bool, cells))

    return max(candidates, key=merit)
