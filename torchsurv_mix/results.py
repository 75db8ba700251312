"""The fitted model that users hold: its estimands, predictions and checkpoint."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from .data.cohort import Cohort
from .errors import InputError, unknown
from .inference import dependence, estimands
from .inference.analysis import Analysis, one_time
from .inference.estimands import Question
from .inference.grids import End
from .inference.intervals import check_level, critical_value
from .inference.measures import Hazard, Incidence, RestrictedMean, Survival
from .inference.prediction import predict, predict_paths

if TYPE_CHECKING:
    from .evaluation.residuals import Residuals

Exposures = str | Sequence[str] | None
Frame: TypeAlias = pd.DataFrame | None


@dataclass(repr=False, eq=False)
class Fit:
    """A fitted model. Every method returns a tidy table with `estimate`, `lower` and `upper`.

    The estimands share these arguments:

    - `time`: by default the 80th percentile of subjects' last exits.
    - `start`: survival is conditional on reaching it; by default zero, or the median late entry.
    - `population`: a frame of subjects to average covariates over, in place of the cohort.
    - `cause`: one of several causes; by default the first.
    - `level`: the interval's coverage.
    """

    model: str
    options: dict[str, Any]
    analysis: Analysis
    statistics: dict[str, Any]
    warnings: list[str]
    tables: dict[str, pd.DataFrame]
    answers: dict[str, pd.DataFrame] = field(default_factory=dict)

    def hazard_ratio(
        self,
        exposures: Exposures = None,
        low: End = 0.25,
        high: End = 0.75,
        time: float | None = None,
        *,
        cause: object = None,
        population: Frame = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The hazard at `high` over that at `low`: quantiles, or {column: value}. The joint contrast is first."""
        question = Question(self.analysis, time, None, cause, population, level)
        return self._answer(estimands.contrast, question, "hazard_ratio", exposures, low, high)

    def survival_difference(
        self,
        exposures: Exposures = None,
        low: End = 0.25,
        high: End = 0.75,
        time: float | None = None,
        *,
        start: float | None = None,
        population: Frame = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Survival at `high` minus that at `low`."""
        question = Question(self.analysis, time, start, None, population, level)
        return self._answer(estimands.contrast, question, "survival_difference", exposures, low, high)

    def incidence_difference(
        self,
        exposures: Exposures = None,
        low: End = 0.25,
        high: End = 0.75,
        time: float | None = None,
        *,
        start: float | None = None,
        cause: object = None,
        population: Frame = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """A cause's cumulative incidence at `high` minus that at `low`."""
        question = Question(self.analysis, time, start, cause, population, level)
        return self._answer(estimands.contrast, question, "incidence_difference", exposures, low, high)

    def restricted_mean_difference(
        self,
        exposures: Exposures = None,
        low: End = 0.25,
        high: End = 0.75,
        time: float | None = None,
        *,
        start: float | None = None,
        population: Frame = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The mean time survived between `start` and `time` at `high`, minus that at `low`."""
        question = Question(self.analysis, time, start, None, population, level)
        return self._answer(estimands.contrast, question, "restricted_mean_difference", exposures, low, high)

    def exposure_response(
        self,
        exposure: Exposures = None,
        values: Any = None,
        time: float | None = None,
        *,
        start: float | None = None,
        cause: object = None,
        population: Frame = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Survival along each exposure, or with `cause` its incidence, and the hazard ratio against the median."""
        question = Question(self.analysis, time, start, cause, population, level)
        names = [self.analysis.encoding.exposures[index].name for index in self.analysis.grids.indices(exposure)]
        curves = [self._answer(estimands.exposure_response, question, name, values) for name in names]
        return pd.concat(curves, ignore_index=True)

    def interaction(
        self,
        exposure: str,
        by: str,
        time: float | None = None,
        *,
        values: Any = None,
        start: float | None = None,
        cause: object = None,
        population: Frame = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The curve of `exposure` at the 0.25, 0.5 and 0.75 quantiles of `by`."""
        question = Question(self.analysis, time, start, cause, population, level)
        return self._answer(estimands.interaction, question, exposure, by, values)

    def surface(
        self,
        exposure: str,
        by: str,
        time: float | None = None,
        *,
        values: Any = None,
        by_values: Any = None,
        start: float | None = None,
        cause: object = None,
        population: Frame = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Survival over a grid of two exposures, and the hazard ratio against both medians."""
        question = Question(self.analysis, time, start, cause, population, level)
        return self._answer(estimands.surface, question, exposure, by, values, by_values)

    def joint_response(
        self,
        exposures: Exposures = None,
        quantiles: Any = None,
        time: float | None = None,
        *,
        start: float | None = None,
        cause: object = None,
        population: Frame = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Survival with all the exposures at one quantile, and the hazard ratio against their medians."""
        question = Question(self.analysis, time, start, cause, population, level)
        return self._answer(estimands.joint_response, question, exposures, quantiles)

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

    def predict_survival(
        self, frame: pd.DataFrame, times: Any, *, start: float | None = None, paths: bool = False, level: float = 0.95
    ) -> pd.DataFrame:
        """Survival for each row and time. With `paths`, for each subject along its start-stop rows."""
        if paths:
            return predict_paths(self.analysis, frame, times, start, level)
        return predict(self.analysis, Survival, frame, times, start, None, level)

    def predict_hazard(
        self, frame: pd.DataFrame, times: Any, *, cause: object = None, level: float = 0.95
    ) -> pd.DataFrame:
        return predict(self.analysis, Hazard, frame, times, None, cause, level)

    def predict_incidence(
        self, frame: pd.DataFrame, times: Any, *, start: float | None = None, cause: object = None, level: float = 0.95
    ) -> pd.DataFrame:
        return predict(self.analysis, Incidence, frame, times, start, cause, level)

    def predict_restricted_mean(
        self, frame: pd.DataFrame, times: Any, *, start: float | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The mean time survived between `start` and each time."""
        return predict(self.analysis, RestrictedMean, frame, times, start, None, level)

    def partial_dependence(
        self,
        column: str,
        values: Any = None,
        time: float | None = None,
        *,
        start: float | None = None,
        cause: object = None,
        population: Frame = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Survival with one exposure or covariate set for everyone, and the rest as observed."""
        return dependence.partial_dependence(
            Question(self.analysis, time, start, cause, population, level), column, values
        )

    def survival_by_group(
        self, frame: pd.DataFrame, by: str, times: Any = None, *, start: float | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The mean predicted survival of the subjects of `frame` at each level of `by`, not adjusted."""
        return dependence.survival_by_group(self.analysis, frame, by, times, start, level)

    def out_of_bag(self, times: Any = None, *, start: float | None = None, cause: object = None) -> pd.DataFrame:
        """A forest's survival, cumulative hazard and mortality for each row, from the trees that did not see it."""
        from .inference.out_of_bag import out_of_bag

        return out_of_bag(self.analysis, times, start, cause)

    def coefficients(self, *, cause: object = None, level: float = 0.95) -> pd.DataFrame:
        """Coefficients for one unit of each column, or of its log, with Wald intervals."""
        if "coefficients" not in self.tables:
            raise InputError(f"Model {self.model!r}, as fitted, has no coefficients. Use hazard_ratio().")
        table = self.table("coefficients")
        chosen = self.analysis.causes[self.analysis.cause_index(cause)]
        if "cause" in table:
            table = table[table["cause"] == chosen].reset_index(drop=True)
        margin = table["se"] * critical_value(level, self.analysis.draws.degrees_of_freedom)
        return table.assign(lower=table["estimate"] - margin, upper=table["estimate"] + margin)

    def inclusion(self) -> pd.DataFrame:
        """The probability that each term is in the model: `term`, `kind` and `probability`."""
        if "inclusion" not in self.tables:
            raise InputError(
                f"Model {self.model!r}, as fitted, has no inclusion probabilities. "
                "For any model, evaluate(metrics='importance') ranks the columns."
            )
        return self.table("inclusion")

    def evaluate(
        self,
        cohort: Cohort | None = None,
        times: Any = None,
        *,
        metrics: str | Sequence[str] | None = None,
        start: float | None = None,
        cause: object = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """How well the fit predicts `cohort`: by default its own, which flatters it. A line for each score.

        Args:
            times: for the AUC and the Brier score; by default five even steps to the default time. The latest is
                the horizon of Uno's concordance, the integrated Brier score and calibration.
            metrics: any of harrell_c, uno_c, antolini_c, auc, brier, integrated_brier, log_likelihood,
                calibration and importance. By default all but the last.
        """
        from .evaluation.validation import evaluate

        return evaluate(self.analysis, cohort, times, metrics, start, cause, level)

    def residuals(
        self, kind: str = "martingale", cohort: Cohort | None = None, *, cause: object = None
    ) -> pd.DataFrame:
        """'martingale' or 'deviance' for each row, or 'schoenfeld' for each event and term."""
        return self._residuals(cohort, cause).table(kind)

    def proportional_hazards_test(
        self, cohort: Cohort | None = None, *, transform: str = "km", cause: object = None
    ) -> pd.DataFrame:
        """Whether each column's effect, or any, drifts along time as 'km', 'rank', 'identity' or 'log'."""
        return self._residuals(cohort, cause).proportional_hazards_test(transform)

    def _residuals(self, cohort: Cohort | None, cause: object) -> "Residuals":
        from .evaluation.residuals import Residuals

        return Residuals(self.analysis, cohort, cause, self.options.get("ties", "efron"))

    def baseline_hazard(self, *, cause: object = None) -> pd.DataFrame:
        """Each stratum's cumulative hazard at the model's knots, for a subject with the mean features."""
        return estimands.baseline_hazard(self.analysis, cause)

    def table(self, name: str) -> pd.DataFrame:
        """One of `tables`, such as 'exclusions' or 'correlations'."""
        if name not in self.tables:
            raise unknown("table", name, self.tables)
        return self.tables[name].copy()

    def summary(self) -> pd.DataFrame:
        """Who was analysed and how the fit went, as `quantity` and `value`."""
        return pd.DataFrame(
            {"quantity": list(self.statistics), "value": pd.Series(list(self.statistics.values()), dtype=object)}
        )

    def save(self, path: str | PathLike[str]) -> Path:
        """Write a checkpoint, atomically. It holds no subject's row."""
        from .checkpoint import save

        return save(self, Path(path))

    def report(self, path: str | PathLike[str]) -> Path:
        """Write a self-contained HTML report."""
        from .outputs import Findings

        return Findings.of(self).write_report(Path(path))

    def __repr__(self) -> str:
        facts, draws = self.statistics, self.analysis.draws
        return (
            f"Fit({self.model}: {facts['subjects']:,} subjects, {facts['events']:,} events, "
            f"{facts['rows_left_out']:,} rows left out, {draws.count:,} {draws.kind} draws)"
        )


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.generic):
        return value.item()
    return np.asarray(value).tolist() if hasattr(value, "__len__") else repr(value)
