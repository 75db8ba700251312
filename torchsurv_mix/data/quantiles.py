"""Quantiles under sampling weights."""

import numpy as np


def quantiles(values: np.ndarray, weights: np.ndarray | None, levels: np.ndarray) -> np.ndarray:
    """NumPy's default quantiles. Under weights each value sits at the middle of its weight. Gaps are skipped."""
    known = ~np.isnan(values)
    if not known.all():
        values, weights = values[known], None if weights is None else weights[known]
    if weights is None:
        ordered, places = np.sort(values), np.arange(len(values), dtype=np.float64)
    else:
        order = np.lexsort((weights, values))
        ordered, places = values[order], np.cumsum(weights[order]) - weights[order] / 2
    return np.interp(places[0] + levels * (places[-1] - places[0]), places, ordered)
