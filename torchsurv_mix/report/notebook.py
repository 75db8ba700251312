"""Short summaries that a notebook shows for a cohort and a fit."""

from html import escape

import pandas as pd

from .subjects import baseline_columns, flow_steps
from .text import cell, headline, headline_note, strongest

MOST_LINES = 60


def _block(*parts: str | pd.DataFrame) -> str:
    html = [
        f"<p>{escape(part)}</p>" if isinstance(part, str) else part.map(cell).to_html(index=False, max_rows=MOST_LINES)
        for part in parts
    ]
    # The classes keep a notebook from typesetting dollar signs in a column's name.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(html)}</div>'


def cohort_summary(flow: pd.DataFrame, baseline: pd.DataFrame) -> str:
    last = flow.iloc[-1]
    title = f"Cohort: {last['subjects']:,} complete subjects with {last['events']:,} events."
    return _block(title, *[flow_steps(flow)] * (len(flow) > 1), baseline_columns(baseline))


def fit_summary(title: str, warnings: list[str], contrasts: pd.DataFrame | None) -> str:
    parts: list[str | pd.DataFrame] = [title, *(f"Warning: {message}" for message in warnings)]
    if contrasts is not None:
        shown, cut = strongest(contrasts)
        parts += [headline(shown), headline_note(shown) + cut]
    return _block(*parts)
