"""The user's table, checked, with a mask over the rows that cannot be analysed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import InputError, listing
from . import columns
from .encoding import modelled_numbers
from .outcome import check_subject_rows, event_codes, follow_up
from .roles import Roles

if TYPE_CHECKING:
    from .history import History


@dataclass(frozen=True, repr=False, eq=False)
class Cohort:
    """Subjects, their exposures and covariates, and their follow-up. Arrays have an entry a row."""

    roles: Roles
    entry: np.ndarray
    exit: np.ndarray
    event: np.ndarray
    causes: list[str]
    values: np.ndarray
    levels: dict[str, list[str]]
    stratum: np.ndarray
    subject: np.ndarray
    cluster: np.ndarray
    design_stratum: np.ndarray
    weight: np.ndarray
    left_out: dict[tuple[str, str], np.ndarray]
    history: "History | None" = None

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        time: str | None = None,
        event: str | None = None,
        exposures: Sequence[str] | None = None,
        history: pd.DataFrame | None = None,
        **keywords: Any,
    ) -> "Cohort":
        """Check a table and say which column is what.

        Args:
            time: the end of follow-up.
            event: bool or 0/1. Any other coding needs `causes`.
            exposures: what the estimands move.
            covariates: confounders, never selected away. Text is categorical.
            log: columns modelled as logs, but asked and reported in their own units.
            categorical: columns of numeric codes that are categories.
            entry: the start of follow-up, for late entry or start-stop rows.
            id: the subject, where one has several rows.
            strata: a column whose levels get one baseline hazard each.
            weights: sampling weights. Their scale does not matter.
            cluster: clusters or primary sampling units, which are resampled whole.
            design_strata: survey strata, within which clusters are nested.
            causes: the event values to model. Others pool into the cause `other`.
            censored: the event values that mean censored. `None` or "" in it is the empty cell.
            history: a long table of measurements, with the `id` column. An exposure may be one of its columns.
            history_time: its column that says when each measurement was made.
        """
        roles = Roles.from_keywords({"time": time, "event": event, "exposures": exposures, **keywords})
        measured = None
        if history is not None:
            from .history import join_history

            frame, measured = join_history(frame, history, roles)
        elif roles.history_time:
            raise InputError("'history_time' needs 'history', the table of measurements.")
        used = {name: columns.column(frame, name) for name in roles.columns}
        if not len(frame):
            raise InputError("The table has no rows.")
        entry, exit_ = follow_up(used[roles.time], used[roles.entry] if roles.entry else None)
        codes, causes = event_codes(used[roles.event], roles.causes, roles.censored)
        values, levels = _predictor_values(used, roles)
        rows = np.arange(len(frame))
        stratum, levels[""] = _strata(used[roles.strata], roles) if roles.strata else (0 * rows, [""])
        subject = _groups(used[roles.id]) if roles.id else rows
        cluster = _groups(used[roles.cluster]) if roles.cluster else subject
        design_stratum = _groups(used[roles.design_strata]) if roles.design_strata else 0 * rows
        weight = _weights(used[roles.weights]) if roles.weights else np.ones(len(frame))

        gaps = [
            (roles.time, np.isnan(exit_)),
            (roles.event, codes < 0),
            (roles.entry, np.isnan(entry)),
            *zip(roles.predictors, np.isnan(values).T, strict=True),
            (roles.strata, stratum < 0),
            (roles.id, subject < 0),
            (roles.cluster, cluster < 0),
            (roles.design_strata, design_stratum < 0),
            (roles.weights, np.isnan(weight)),
        ]
        left_out = {(name, "missing"): mask for name, mask in gaps if name}
        if roles.weights:
            left_out[roles.weights, "zero weight"] = weight == 0
        if roles.id:
            codes, redundant = check_subject_rows(used[roles.id], subject, entry, exit_, codes)
            left_out[roles.time, "ends where the subject's previous row ends"] = redundant
            for name, groups in ((roles.cluster, cluster), (roles.design_strata, design_stratum)):
                if name:
                    _refuse_change_within_subject(used[name], groups, subject)
        left_out |= measured.left_out if measured else {}
        left_out = {reason: mask for reason, mask in left_out.items() if mask.any()}
        return cls(
            roles,
            entry,
            exit_,
            codes,
            causes,
            values,
            levels,
            stratum,
            subject,
            cluster,
            design_stratum,
            weight,
            left_out,
            measured,
        )

    def __len__(self) -> int:
        return len(self.exit)

    @property
    def complete(self) -> np.ndarray:
        """A mask of the rows that a fit analyses."""
        return ~np.logical_or.reduce([np.zeros(len(self), dtype=bool), *self.left_out.values()])

    def keeping_gaps(self) -> "Cohort":
        """The same cohort for a model that can use rows with empty exposures or covariates."""
        roles = self.roles
        needed = {roles.entry, roles.id, roles.weights, roles.cluster, roles.design_strata}
        allowed = {(name, "missing") for name in roles.predictors if name not in needed}
        return replace(self, left_out={key: mask for key, mask in self.left_out.items() if key not in allowed})

    def exclusions(self) -> pd.DataFrame:
        """Rows left out, by column and reason. A row with several gaps counts under each."""
        lines = [(name, reason, int(mask.sum())) for (name, reason), mask in self.left_out.items()]
        return pd.DataFrame(lines, columns=["column", "reason", "rows"])

    def __repr__(self) -> str:
        complete = self.complete
        return (
            f"Cohort({len(self):,} rows, {complete.sum():,} complete with "
            f"{(self.event[complete] > 0).sum():,} events; exposures [{listing(self.roles.exposures)}]; "
            f"covariates [{listing(self.roles.covariates)}])"
        )


def _predictor_values(used: dict[str, pd.Series], roles: Roles) -> tuple[np.ndarray, dict[str, list[str]]]:
    values = np.empty((len(used[roles.time]), len(roles.predictors)), order="F")
    levels, log, categorical = {}, set(roles.log), set(roles.categorical)
    for index, name in enumerate(roles.predictors):
        if name in log and name in categorical:
            raise InputError(f"Column {name!r} is in 'log' and in 'categorical'. It can be only one.")
        if name not in log and (name in categorical or columns.is_categorical(used[name])):
            codes, levels[name] = columns.levels(used[name])
            values[:, index] = np.where(codes < 0, np.nan, codes)
        else:
            values[:, index] = modelled_numbers(used[name], name in log)
    return values, levels


def _strata(values: pd.Series, roles: Roles) -> tuple[np.ndarray, list[str]]:
    codes, names = columns.levels(values)
    if values.name not in roles.categorical and not isinstance(values.dtype, pd.CategoricalDtype):
        columns.refuse_case_variants(values, names)
    return codes, names


def _groups(values: pd.Series) -> np.ndarray:
    return pd.factorize(values)[0] if values.dtype.kind in "biuf" else columns.levels(values)[0]


def _weights(values: pd.Series) -> np.ndarray:
    weight = columns.numbers(values)
    columns.refuse_rows(values, weight < 0, "is negative", "Sampling weights must be zero or more.")
    return weight


def _refuse_change_within_subject(values: pd.Series, groups: np.ndarray, subject: np.ndarray) -> None:
    known = (groups >= 0) & (subject >= 0)
    first = pd.Series(np.where(known, groups, np.nan)).groupby(subject).transform("first").to_numpy()
    advice = "All rows of a subject must share it."
    columns.refuse_rows(values, known & (groups != first), "changes within a subject", advice)
