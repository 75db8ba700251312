"""The report's sections for the tables that a model adds to its fit."""

from collections.abc import Mapping

import pandas as pd

from . import plots
from .page import Section
from .text import likeliest_terms, titled

MOST_LINES, MOST_COLUMNS, LISTED_TERMS = 60, 12, 20


def model_sections(tables: Mapping[str, pd.DataFrame]) -> list[Section]:
    return [
        _inclusion(table) if name == "inclusion" else _plain(name, table)
        for name, table in tables.items()
        if len(table)
    ]


def _inclusion(table: pd.DataFrame) -> Section:
    text = "The probability that each term belongs in the model. Correlated exposures can share one effect."
    if len(table) > LISTED_TERMS:
        text += f" The likeliest {LISTED_TERMS} of {len(table):,} are listed."
    return Section("Inclusion probabilities", text, [likeliest_terms(table, LISTED_TERMS)], [plots.inclusion(table)])


def _plain(name: str, table: pd.DataFrame) -> Section:
    if len(table) > MOST_LINES or table.shape[1] > MOST_COLUMNS:
        return Section(titled(name), f"This table has {len(table):,} lines. See {name}.csv, or fit.table('{name}').")
    return Section(titled(name), tables=[table.rename(columns=titled)])
