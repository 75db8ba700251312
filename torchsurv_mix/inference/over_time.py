"""Survival along time with the mixture low and high."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..errors import InputError
from .analysis import as_times, one_time
from .estimands import Question
from .grids import CURVE_POINTS, End
from .measures import Incidence, Survival

MOST_TIMES = 500


def survival_curves(
    question: Question, exposures: Sequence[str] | None, low: End, high: End, times: Any
) -> pd.DataFrame:
    """The curves 'low', 'high' and their 'difference', averaged over covariates, from `start` on."""
    analysis = question.analysis
    by_cause = question.by_cause
    if times is None:
        begin = one_time(question.start, analysis.reference.start, "start")
        times = np.linspace(
            begin,
            analysis.reference.time if analysis.reference.time > begin else analysis.reference.last_exit.min(),
            CURVE_POINTS,
        )
    asked = as_times(times, "times")
    if len(asked) > MOST_TIMES:
        raise InputError(f"'times' holds {len(asked):,} times, and a curve takes at most {MOST_TIMES}.")
    line = analysis.grids.contrasts(exposures, low, high)[0]
    if line.moves_nothing:
        raise InputError("Categorical exposures have no joint contrast. Give 'low' and 'high' as {column: level}.")
    settings = np.array([line.low, line.high])
    measures = [replace(question, time=time).measure(Incidence if by_cause else Survival) for time in asked]
    last = measures[int(asked.argmax())]
    parts = [analysis.averaged(measure, settings, question.population, ranking=last) for measure in measures]
    at_low, at_high = torch.stack([means for means, _ in parts], -1).unbind(1)
    far = question.extrapolated(settings)
    curves = {
        "low": (at_low, last.bounds, far[0]),
        "high": (at_high, last.bounds, far[1]),
        "difference": (at_high - at_low, None, far.any()),
    }
    context = question.context(last, parts[0][1], by_cause) | {"time": asked}
    estimand = "incidence" if by_cause else "survival"
    tables = [
        pd.DataFrame(
            {"estimand": estimand, "curve": name, **question.limits(values, bounds), **context, "extrapolated": flag}
        )
        for name, (values, bounds, flag) in curves.items()
    ]
    return pd.concat(tables, ignore_index=True)
