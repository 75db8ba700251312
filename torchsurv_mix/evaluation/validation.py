"""Scoring a fit on a cohort."""

from typing import Any

import pandas as pd
import torch

from ..data.cohort import Cohort
from ..data.sample import Sample
from ..inference.analysis import Analysis
from ..models.common.forecaster import Forecaster, point_draws
from .metrics import Metrics
from .scored_rows import scored_rows
from .scoring import Scoring


def forecaster_of(analysis: Analysis, sample: Sample) -> Forecaster:
    return Forecaster(analysis.hazards, point_draws(analysis.draws), torch.arange(len(sample), device=sample.device))


def evaluate(
    analysis: Analysis,
    cohort: Cohort | None,
    times: Any,
    metrics: Any,
    start: float | None,
    cause: object,
    level: float,
) -> pd.DataFrame:
    sample, index = scored_rows(analysis, cohort), analysis.cause_index(cause)
    scoring = Scoring.of(sample, analysis.causes, index, metrics, times, start, level, analysis.draws.seed)
    return Metrics(scoring, [forecaster_of(analysis, sample)]).table()
