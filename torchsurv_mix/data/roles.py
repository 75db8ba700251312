"""Which column of a table plays which part."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from ..errors import InputError, listing, unknown

SINGLE = ("time", "event", "entry", "id", "strata", "weights", "cluster", "design_strata", "history_time")


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


@dataclass
class Roles:
    """The keywords of `Cohort.from_frame`, which describes them."""

    time: str
    event: str
    exposures: list[str]
    covariates: list[str] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    entry: str | None = None
    id: str | None = None
    strata: str | None = None
    weights: str | None = None
    cluster: str | None = None
    design_strata: str | None = None
    causes: list[Any] | None = None
    censored: list[Any] | None = None
    history_time: str | None = None

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "Roles":
        known = [role.name for role in fields(cls)]
        given: dict[str, Any] = {}
        for name, value in keywords.items():
            if name not in known:
                raise unknown("cohort keyword", name, known)
            if value is None:
                continue
            values = as_list(value)
            if name not in ("causes", "censored") and not all(isinstance(item, str) for item in values):
                raise InputError(f"'{name}' takes column names as text, not {type(value).__name__} values.")
            if name in SINGLE and len(values) > 1:
                raise InputError(f"'{name}' takes one column. Combine {listing(values)} into one.")
            if values or name in ("causes", "censored"):
                given[name] = values[0] if name in SINGLE else values
        for name in ("time", "event", "exposures"):
            if name not in given:
                raise InputError(f"'{name}' is required: name its column.")
        return cls(**given)

    def __post_init__(self) -> None:
        taken: dict[str, str] = {}
        for role in ("time", "event", "strata", "exposures", "covariates"):
            for name in filter(None, as_list(getattr(self, role))):
                if name in taken:
                    raise InputError(f"Column {name!r} is in '{taken[name]}' and in '{role}'. List it once.")
                taken[name] = role
        predictors, inputs = set(self.predictors), set(self.inputs)
        for name in self.log:
            if name not in predictors:
                raise unknown("exposure or covariate in 'log':", name, self.predictors)
        for name in self.categorical:
            if name not in inputs:
                raise unknown("exposure or covariate in 'categorical':", name, self.predictors)

    @property
    def predictors(self) -> list[str]:
        return [*self.exposures, *self.covariates]

    @property
    def inputs(self) -> list[str]:
        """The columns that a prediction needs."""
        return [*self.predictors, *filter(None, [self.strata])]

    @property
    def columns(self) -> list[str]:
        """The columns of the subjects' table."""
        single = (getattr(self, role) for role in SINGLE if role != "history_time")
        return list(dict.fromkeys([*filter(None, single), *self.predictors]))
