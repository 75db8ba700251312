"""What a fit remembers of its cohort, so that it can frame questions without the rows."""

from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

import numpy as np
import torch

from ..data.cohort import Cohort
from ..data.encoding import Encoding
from ..data.outcome import TIE_TOLERANCE
from ..data.quantiles import quantiles
from ..data.sample import Sample
from ..errors import InputError

STORED_LEVELS = np.arange(1, 200) / 200
# A value is far outside the data once it is this share of their range beyond it.
RANGE_MARGIN = 0.1
# Past these limits the features' correlations are too noisy, or too many, to judge a profile by.
ROWS_FOR_EACH_WHITENED = 8
ALWAYS_WHITENED = 8
MOST_WHITENED = 1000
UNSAVED = ("subjects", "measured")


@dataclass
class Reference:
    """Exposures are values on the modelled scale; `features` and `whitening` describe their features.

    `grid` is [STORED_LEVELS, exposures]. `centre` holds medians or modes, and `ends` a two-valued exposure's
    two values. `subjects` (values, then weights) allows any quantile, and is never saved. Nor is `measured`,
    which takes its place for the exposures that have a history: their quantiles are over the measurements.
    """

    grid: np.ndarray
    centre: np.ndarray
    ends: np.ndarray
    feature_limits: np.ndarray
    whitening: np.ndarray
    first_entry: np.ndarray
    last_exit: np.ndarray
    time: float
    start: float
    subjects: tuple[np.ndarray, np.ndarray | None] | None = None
    measured: dict[int, tuple[np.ndarray, np.ndarray | None]] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: Sample, values: np.ndarray) -> "Reference":
        """`values` holds the exposures of each subject's first row."""
        first, encoding = sample.first_rows, sample.encoding
        weights = sample.weight[first].cpu().numpy() if sample.design.weighted else None
        empty = np.isnan(values).all(0)
        if empty.any():
            raise InputError(
                f"Exposure {encoding.exposures[empty.argmax()].name!r} is empty in every subject's first row."
            )
        every = sample.at_measurements()
        measured = _measured_exposures(sample, every)
        columns = [measured.get(index, (column, weights)) for index, column in enumerate(values.T)]
        grid = np.stack([quantiles(own, weight, STORED_LEVELS) for own, weight in columns], 1)
        centre, ends = grid[len(grid) // 2].copy(), np.zeros((2, values.shape[1]))
        for index, exposure in enumerate(encoding.exposures):
            if not exposure.continuous:
                distinct, codes = np.unique(columns[index][0], return_inverse=True)
                centre[index] = distinct[(np.bincount(codes, columns[index][1]) * ~np.isnan(distinct)).argmax()]
                ends[:, index] = (0, 1) if exposure.levels else _two_values(every, index)
        first_entry, last_exit = (times.cpu().numpy() for times in sample.follow_up)
        exits = sample.reduce(sample.exit, sample.subject, "amax")[sample.subject[first]].cpu().numpy()
        time = min(quantiles(exits, weights, np.array(0.8)), last_exit.min())
        start = max(quantiles(sample.entry[first].cpu().numpy(), weights, np.array(0.5)), first_entry.max())
        (limits, whitening), subjects = _support(every), (values, weights)
        times = float(time), float(start)
        return cls(grid, centre, ends, limits, whitening, first_entry, last_exit, *times, subjects, measured)

    def quantile(self, level: Any, name: str = "quantile") -> np.ndarray:
        """Every exposure's value at one quantile."""
        if isinstance(level, bool) or not isinstance(level, Real) or not 0 <= float(level) <= 1:
            raise InputError(f"'{name}' must be a quantile from 0 to 1, or {{column: value}}, not {level!r}.")
        stored = np.flatnonzero(np.abs(STORED_LEVELS - float(level)) < 1e-12)
        if len(stored):
            return self.grid[stored[0]].copy()
        if self.subjects is None:
            raise InputError(
                f"A checkpoint holds quantiles from 0.005 to 0.995 in steps of 0.005, not {level!r}. "
                "Ask for one of those, or give values in the columns' own units."
            )
        values, weights = self.subjects
        columns = (self.measured.get(index, (column, weights)) for index, column in enumerate(values.T))
        return np.array([quantiles(own, weight, np.array(level)) for own, weight in columns])

    def extrapolated(self, x: np.ndarray) -> np.ndarray:
        """Whether the exposures' features lie far outside the data, singly or in combination."""
        x = np.nan_to_num(x[:, : len(self.whitening)])
        low, high = self.feature_limits
        outside = ((x < low) | (x > high)).any(1)
        whitened = x * self.whitening if self.whitening.ndim == 1 else x @ self.whitening
        return outside | (np.square(whitened).sum(1) > 1)

    def check_times(
        self, times: np.ndarray, strata: np.ndarray, encoding: Encoding, start: float | None = None
    ) -> None:
        """Refuse times outside the follow-up of any of `strata`."""
        if not len(strata):
            return
        shortest, latest = strata[self.last_exit[strata].argmin()], strata[self.first_entry[strata].argmax()]

        def within(stratum: int) -> str:
            return f" in stratum {encoding.strata[stratum]!r}" if encoding.strata_column else ""

        if times.max() > self.last_exit[shortest] * (1 + 10 * TIE_TOLERANCE):
            raise InputError(
                f"Time {times.max():g} is past the last follow-up{within(shortest)}, "
                f"{self.last_exit[shortest]:.10g}. Ask for an earlier time."
            )
        earliest, word = (times.min(), "Time") if start is None else (start, "'start'")
        if earliest < self.first_entry[latest] * (1 - 10 * TIE_TOLERANCE):
            raise InputError(
                f"{word} {earliest:g} is before the first entry{within(latest)}, "
                f"{self.first_entry[latest]:.10g}. Ask for a later time."
            )

    def to_record(self) -> dict[str, Any]:
        state = {item.name: getattr(self, item.name) for item in fields(self) if item.name not in UNSAVED}
        return {name: torch.from_numpy(v.copy()) if isinstance(v, np.ndarray) else v for name, v in state.items()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Reference":
        state: dict[str, Any] = {name: v.numpy() if isinstance(v, torch.Tensor) else v for name, v in record.items()}
        return cls(**state)


def first_row_exposures(cohort: Cohort, sample: Sample) -> np.ndarray:
    """[subjects, exposures] on the modelled scale, with levels numbered as the encoding has them."""
    exposures = sample.encoding.exposures
    values = cohort.values[sample.source[sample.first_rows].cpu().numpy(), : len(exposures)]
    for index, exposure in enumerate(exposures):
        if exposure.levels:
            position = {level: place for place, level in enumerate(exposure.levels)}
            renumbered = np.array([position.get(level, -1) for level in cohort.levels[exposure.name]])
            known = ~np.isnan(values[:, index])
            values[known, index] = renumbered[values[known, index].astype(np.int64)]
    return values


def _measured_exposures(sample: Sample, every: Sample) -> dict[int, tuple[np.ndarray, np.ndarray | None]]:
    """The values and weights of the exposures that have a history. `every` has a row for each measurement."""
    history, encoding, measured = sample.history, sample.encoding, {}
    weights = every.weight.cpu().numpy() if sample.design.weighted else None
    for index, exposure in enumerate(encoding.exposures):
        first = encoding.first_features[index]
        if history is None or first not in history.features:
            continue
        places, column = sample.followed[1], int(history.coding[0, history.features.index(first)])
        if exposure.levels:
            values = (every.x[:, first : first + len(exposure.centre)].cpu().numpy() > 0) @ np.arange(
                1.0, len(exposure.levels)
            )
        else:
            values = history.values[places, column].cpu().numpy()
        # A value that is carried through an empty cell is no new measurement.
        kept = (history.observed[places, column] | ~history.observed[places, column].any()).cpu().numpy()
        measured[index] = values[kept], None if weights is None else weights[kept]
    return measured


def _two_values(sample: Sample, index: int) -> tuple[float, float]:
    exposure = sample.encoding.predictors[index]
    feature = sample.x[:, sample.encoding.first_features[index]].nan_to_num()
    low, high = (float(end) * exposure.scale + exposure.centre[0] for end in feature.aminmax())
    digits = 12 - int(np.log10(max(abs(low), abs(high))))
    return round(low, digits) + 0.0, round(high, digits) + 0.0


def _support(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Limits for each exposure feature, and a map under which the data lie within the unit ball.

    With many features for the rows, the map is a scale for each, and the limits are a whole range wider.
    """
    x = sample.x[:, : sample.encoding.exposure_width].nan_to_num()
    low, high = x.amin(0), x.amax(0)
    if x.shape[1] > min(MOST_WHITENED, max(ALWAYS_WHITENED, len(x) // ROWS_FOR_EACH_WHITENED)):
        scales = x.square().mean(0).rsqrt()
        scales /= (x * scales).norm(dim=1).max() * (1 + RANGE_MARGIN)
        return torch.stack([2 * low - high, 2 * high - low]).cpu().numpy(), scales.cpu().numpy()
    margin = RANGE_MARGIN * (high - low)
    values, vectors = torch.linalg.eigh(x.T @ x / len(x))
    whitening = vectors * values.clamp(min=1e-8).rsqrt()
    radius = (x @ whitening).square().sum(1).max().sqrt() * (1 + RANGE_MARGIN)
    return torch.stack([low - margin, high + margin]).cpu().numpy(), (whitening / radius).cpu().numpy()
