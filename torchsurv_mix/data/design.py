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
    merged_strata: int = 0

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
    unit, sizes, merged = _units(cohort, rows)
    roles = cohort.roles
    return Design(sizes, bool(roles.weights), bool(roles.cluster), bool(roles.design_strata), mean_weight, merged), unit


def _units(cohort: Cohort, rows: np.ndarray) -> tuple[np.ndarray, tuple[int, ...], int]:
    """Each analysed row's unit, the number of units in each design stratum, and how many strata had just one."""
    roles = cohort.roles
    if not roles.design_strata:
        unit, distinct = pd.factorize(cohort.cluster[rows])
        if len(distinct) < 2:
            raise InputError(f"Column {roles.cluster or roles.id!r} has one value. Intervals need several.")
        return unit, (len(distinct),), 0
    designed = (cohort.cluster >= 0) & (cohort.design_stratum >= 0)
    designed[rows] = False
    every = np.concatenate([rows, np.flatnonzero(designed)])
    stratum = pd.factorize(cohort.design_stratum[every])[0]
    nested = pd.factorize(stratum * (cohort.cluster.max() + 1) + cohort.cluster[every])[0]
    lone = np.bincount(stratum[np.unique(nested, return_index=True)[1]]) < 2
    if nested.max() < 1:
        raise InputError(
            f"Column {roles.cluster or roles.id or roles.design_strata!r} has one unit. Intervals need several."
        )
    if lone.any():
        stratum = pd.factorize(_merged(lone, cohort.design_stratum[every], stratum))[0]
    distinct, unit = np.unique(stratum * len(every) + nested, return_inverse=True)
    return unit[: len(rows)], tuple(np.bincount(distinct // len(every)).tolist()), int(lone.sum())


def _merged(lone: np.ndarray, ranks: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    """Strata of one unit become one stratum. If there is only one, it joins the next in sort order, or the last."""
    if lone.sum() > 1:
        return np.where(lone[stratum], -1, stratum)
    own, order = ranks[lone[stratum]][0], np.unique(ranks)
    place = int(np.searchsorted(order, own))
    return np.where(lone[stratum], order[place + 1 if place + 1 < len(order) else place - 1], ranks)
