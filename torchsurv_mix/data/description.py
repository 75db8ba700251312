"""Who is in a cohort: the flow of exclusions, and the baseline table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from .cohort import Cohort
from .quantiles import quantiles

QUARTILES = np.array([0.25, 0.5, 0.75])
MOST_DESCRIBED = 200
# The table is kept in checkpoints, and the quartiles of fewer subjects would give away their values.
LEAST_DESCRIBED_SUBJECTS = 10
COLUMNS = ("group", "column", "level", "subjects", "share", "lower_quartile", "median", "upper_quartile")


def exclusion_flow(cohort: Cohort) -> pd.DataFrame:
    kept = np.ones(len(cohort), dtype=bool)
    lines: list[tuple[Any, ...]] = []
    for (name, reason), mask in [(("", "all rows"), ~kept), *cohort.analysed.left_out.items()]:
        leaving, kept = int((kept & mask).sum()), kept & ~mask
        if leaving or not lines:
            subjects = len(np.unique(cohort.subject[kept & (cohort.subject >= 0)]))
            lines.append((name, reason, leaving, int(kept.sum()), subjects, int((cohort.event[kept] > 0).sum())))
    return pd.DataFrame(lines, columns=["column", "reason", "left_out", "rows", "subjects", "events"])


def baseline_table(cohort: Cohort) -> pd.DataFrame:
    """Subjects by their first rows. Counts are unweighted; shares and quartiles use the sampling weights."""
    rows = np.flatnonzero(cohort.analysed.complete)
    rows = rows[np.argsort(cohort.exit[rows], kind="stable")]
    _, first, subject = np.unique(cohort.subject[rows], return_index=True, return_inverse=True)
    outcome = np.bincount(subject, cohort.event[rows])
    followed = np.bincount(subject, (cohort.exit - cohort.entry)[rows])
    names = ["event"] if len(cohort.causes) == 1 else [f"cause {cause}" for cause in cohort.causes]
    groups = {"all": outcome >= 0} | {name: outcome == code for code, name in enumerate(["censored", *names])}
    lines = []
    for group, own in groups.items():
        lines.append({"group": group, "column": "", "level": "", "subjects": int(own.sum())})
        if own.sum() >= LEAST_DESCRIBED_SUBJECTS:
            lines += [{"group": group, **line} for line in _lines(cohort, rows[first[own]], followed[own])]
    return pd.DataFrame(lines, columns=COLUMNS)


def _lines(cohort: Cohort, rows: np.ndarray, followed: np.ndarray) -> Iterator[dict[str, Any]]:
    roles, weight = cohort.roles, cohort.weight[rows]

    def counted(name: str, level: str, mask: np.ndarray, among: np.ndarray | slice = slice(None)) -> dict[str, Any]:
        share = weight[mask].sum() / max(weight[among].sum(), 1e-300)
        return {"column": name, "level": level, "subjects": int(mask.sum()), "share": share}

    def spread(name: str, values: np.ndarray) -> dict[str, Any]:
        known = int((~np.isnan(values)).sum())
        enough = known >= LEAST_DESCRIBED_SUBJECTS
        ends = quantiles(values, weight if roles.weights else None, QUARTILES) if enough else QUARTILES * np.nan
        return {"column": name, "level": "", "subjects": known, **dict(zip(COLUMNS[-3:], ends, strict=True))}

    yield spread("follow-up", followed)
    if roles.entry_age:
        yield spread("age at entry", cohort.entry[rows])
    for index, name in enumerate(roles.predictors[:MOST_DESCRIBED]):
        values = cohort.values[rows, index]
        own_units, known = np.exp(values) if name in roles.log else values, ~np.isnan(values)
        if name in cohort.levels:
            yield from (counted(name, level, values == code, known) for code, level in enumerate(cohort.levels[name]))
        elif np.isin(cohort.values[:, index], (0, 1)).sum() == (~np.isnan(cohort.values[:, index])).sum():
            yield counted(name, "1", values == 1, known)
        else:
            yield spread(name, own_units)
        if name in cohort.limits:
            yield counted(name, "(under the detection limit)", ~np.isnan(cohort.limits[name][rows]), known)
        if not known.all():
            yield counted(name, "(missing)", ~known)
