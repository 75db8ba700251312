"""Rank correlations between the exposures."""

import numpy as np
import pandas as pd

from .encoding import Encoding

# Rank correlations of more subjects than this are taken on an even sample of them.
CORRELATION_SUBJECTS = 50_000
# The table has a line for each pair, so it stops at this many exposures.
CORRELATED_EXPOSURES = 200


def correlations(encoding: Encoding, values: np.ndarray) -> pd.DataFrame:
    """Spearman correlations between the exposures that have an order, over subjects' first rows."""
    exposures = encoding.exposures[:CORRELATED_EXPOSURES]
    ordered = [index for index, exposure in enumerate(exposures) if len(exposure.levels) <= 2]
    names = np.array([exposures[index].name for index in ordered], dtype=object)
    columns = values[:: -(-len(values) // CORRELATION_SUBJECTS)].T[ordered]
    ranks, known = _centred_ranks(np.ascontiguousarray(columns)), ~np.isnan(columns)
    # Each pair is scaled over the subjects who have both.
    squares = np.square(ranks) @ known.T.astype(float)
    correlation = ranks @ ranks.T / np.sqrt(squares * squares.T).clip(min=1e-300)
    pairs = {"exposure": names.repeat(len(names)), "other": np.tile(names, len(names))}
    return pd.DataFrame(pairs | {"correlation": correlation.ravel()})


def _centred_ranks(columns: np.ndarray) -> np.ndarray:
    """Ties share their mean rank, and a gap is zero. NumPy's sort makes this several times faster than pandas'."""
    ranks = np.zeros(columns.shape)
    for own, values in zip(ranks, columns, strict=True):
        order = np.argsort(values)[: len(values) - np.isnan(values).sum()]
        bounds = np.flatnonzero(np.diff(values[order], prepend=-np.inf, append=np.inf))
        own[order] = np.repeat((bounds[:-1] + bounds[1:] - len(order)) / 2, np.diff(bounds))
    return ranks
