"""How a cohort was sampled: its units and design strata."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import InputError
from .cohort import Cohort


@dataclass(frozen=True)
class Design:
    """How rows were sampled. A *unit* is what is resampled whole: a cluster, or else a subject.

    Units are numbered stratum by stratum, and `sizes` counts each design stratum's. In a survey they
    include units with no analysed row, so that leaving rows out is a domain analysis.
    """

    sizes: tuple[int, ...]
    weighted: bool
    clustered: bool
    survey: bool
    mean_weight: float

    @property
    def units(self) -> int:
        return sum(self.sizes)

    @property
    def simple(self) -> bool:
        return not (self.weighted or self.clustered or self.survey)

    @property
    def degrees_of_freedom(self) -> int | None:
        return self.units - len(self.sizes) if self.survey else None


def design_of(cohort: Cohort, rows: np.ndarray, mean_weight: float) -> tuple[Design, np.ndarray]:
    """The design behind the analysed `rows`, and each one's unit."""
    unit, sizes = _units(cohort, rows)
    roles = cohort.roles
    return Design(sizes, bool(roles.weights), bool(roles.cluster), bool(roles.design_strata), mean_weight), unit


def _units(cohort: Cohort, rows: np.ndarray) -> tuple[np.ndarray, tuple[int, ...]]:
    """Each analysed row's unit, and the number of units in each design stratum."""
    roles = cohort.roles
    if not roles.design_strata:
        unit, distinct = pd.factorize(cohort.cluster[rows])
        if len(distinct) < 2:
            raise InputError(f"Column {roles.cluster or roles.id!r} has one value. Intervals need several.")
        return unit, (len(distinct),)
    designed = (cohort.cluster >= 0) & (cohort.design_stratum >= 0)
    designed[rows] = False
    every = np.concatenate([rows, np.flatnonzero(designed)])
    stratum = pd.factorize(cohort.design_stratum[every])[0]
    nested = pd.factorize(stratum * (cohort.cluster.max() + 1) + cohort.cluster[every])[0]
    distinct, unit = np.unique(stratum * len(every) + nested, return_inverse=True)
    sizes = np.bincount(distinct // len(every))
    if (sizes < 2).any():
        raise InputError(
            f"Column {roles.design_strata!r} has {(sizes < 2).sum()} strata with a single sampling unit "
            f"(first: the one of row {every[sizes[stratum] < 2].min()}, counting from 0). "
            "Merge each with a similar stratum."
        )
    return unit[: len(rows)], tuple(sizes.tolist())
