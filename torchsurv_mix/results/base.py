"""What a fit holds, which each group of its methods builds on."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..errors import unknown
from ..inference.analysis import Analysis, one_time
from ..inference.estimands import Question
from ..inference.intervals import check_level

Exposures = str | Sequence[str] | None
Frame: TypeAlias = pd.DataFrame | None


@dataclass(repr=False, eq=False)
class FitState:
    model: str
    options: dict[str, Any]
    analysis: Analysis
    statistics: dict[str, Any]
    warnings: list[str]
    tables: dict[str, pd.DataFrame]
    answers: dict[str, pd.DataFrame] = field(default_factory=dict)

    def _answer(self, estimand: Callable[..., pd.DataFrame], question: Question, *arguments: Any) -> pd.DataFrame:
        """Averages over the cohort are kept, because a checkpoint cannot compute them again."""
        check_level(question.level)
        if question.population is not None or not self.analysis.adjusted:
            return estimand(question, *arguments)
        reference = self.analysis.reference
        when = [one_time(question.time, reference.time, "time"), one_time(question.start, reference.start, "start")]
        key = json.dumps([estimand.__name__, *when, question.cause, question.level, *arguments], default=_plain)
        if key not in self.answers:
            self.answers[key] = estimand(question, *arguments)
        return self.answers[key].copy()

    def table(self, name: str) -> pd.DataFrame:
        """One of `tables`, such as 'exclusions' or 'correlations'."""
        if name not in self.tables:
            raise unknown("table", name, self.tables)
        return self.tables[name].copy()


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.generic):
        return value.item()
    return np.asarray(value).tolist() if hasattr(value, "__len__") else repr(value)
