"""Writing files so that a failure leaves the earlier one whole."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from .errors import InputError

# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    path = path.expanduser()
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    new_folder = not path.parent.exists()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
            if new_folder and not any(path.parent.iterdir()):
                path.parent.rmdir()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def write_file(path: Path, content: pd.DataFrame | bytes) -> Path:
    if isinstance(content, pd.DataFrame):
        return write_csv(path, content)
    with replacing(path) as file:
        file.write(content)
    return path


def write_text(path: Path, text: str) -> Path:
    return write_file(path, text.encode())


def write_csv(path: Path, table: pd.DataFrame | Iterable[pd.DataFrame]) -> Path:
    """Write a table, or its pieces in turn. Text that a spreadsheet would run gets a leading apostrophe."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell

    with replacing(path) as file:
        for number, piece in enumerate([table] if isinstance(table, pd.DataFrame) else table):
            text = {name: piece[name].map(inert) for name in piece if piece[name].dtype.kind == "O"}
            piece.assign(**text).rename(columns=inert).to_csv(file, index=False, header=not number)
    return path
