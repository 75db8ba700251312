"""The fitted model that users hold: its estimands, predictions and checkpoint."""

from os import PathLike
from pathlib import Path

import pandas as pd

from .checks import Checks
from .curves import Curves
from .predictions import Predictions
from .questions import Questions
from .terms import Terms


class Fit(Questions, Curves, Predictions, Terms, Checks):
    """A fitted model. Every method returns a tidy table with `estimate`, `lower` and `upper`.

    The estimands share these arguments:

    - `time`: by default the 80th percentile of subjects' last exits.
    - `start`: survival is conditional on reaching it; by default zero, or the median late entry.
    - `population`: a frame of subjects to average covariates over, in place of the cohort.
    - `cause`: one of several causes; by default the first.
    - `level`: the interval's coverage.
    - `simultaneous`: a curve's band covers all of it at once, and not just each point.
    """

    def summary(self) -> pd.DataFrame:
        """Who was analysed and how the fit went, as `quantity` and `value`."""
        return pd.DataFrame(
            {"quantity": list(self.statistics), "value": pd.Series(list(self.statistics.values()), dtype=object)}
        )

    def save(self, path: str | PathLike[str]) -> Path:
        """Write a checkpoint, atomically. It holds no subject's row."""
        from ..checkpoint import save

        return save(self, Path(path))

    def report(self, path: str | PathLike[str]) -> Path:
        """Write a self-contained HTML report."""
        from ..outputs import Findings

        return Findings.of(self).write_report(Path(path))

    def __repr__(self) -> str:
        facts, draws = self.statistics, self.analysis.draws
        return (
            f"Fit({self.model}: {facts['subjects']:,} subjects, {facts['events']:,} events, "
            f"{facts['rows_left_out']:,} rows left out, {draws.count:,} {draws.kind} draws)"
        )
