"""The standard set of tables for a fit, and the files made from them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from . import __version__
from .data.roles import as_list
from .errors import InputError
from .files import write_text
from .inference.grids import End

if TYPE_CHECKING:
    from .results import Fit

INTERACTING_EXPOSURES = 3


def contrast_table(
    fit: "Fit", low: End = 0.25, high: End = 0.75, start: float | None = None, cause: object = None, **shared: Any
) -> pd.DataFrame:
    """The headline: hazard ratios, survival differences and, with several causes, incidence differences."""
    shared |= {"low": low, "high": high}
    parts, subdistribution = [fit.hazard_ratio(cause=cause, **shared)], fit.analysis.hazards.subdistribution
    if not subdistribution:
        parts.append(fit.survival_difference(start=start, **shared))
    if len(fit.analysis.causes) > 1 or subdistribution:
        parts.append(fit.incidence_difference(start=start, cause=cause, **shared))
    return pd.concat(parts, ignore_index=True)


def has_joint_response(fit: "Fit", exposures: Sequence[str] | str | None) -> bool:
    named = None if exposures is None else as_list(exposures)
    return (
        sum(each.continuous and (named is None or each.name in named) for each in fit.analysis.encoding.exposures) > 1
    )


@dataclass
class Findings:
    tables: dict[str, pd.DataFrame]
    settings: dict[str, Any]
    warnings: list[str]

    @classmethod
    def of(
        cls,
        fit: "Fit",
        low: End = 0.25,
        high: End = 0.75,
        level: float = 0.95,
        exposures: list[str] | None = None,
        **shared: Any,
    ) -> "Findings":
        """`shared` may hold `time`, `start` and `cause`. A table that cannot be made becomes a warning."""
        analysis, shared = fit.analysis, shared | {"level": level}
        settings = {"model": fit.model, **fit.options, **asdict(analysis.roles), "torchsurv_mix": __version__}
        findings = cls({"summary": fit.summary(), **fit.tables}, settings, list(fit.warnings))
        findings._add("estimands", partial(contrast_table, fit, low, high, exposures=exposures, **shared))
        findings._add("exposure_response", partial(fit.exposure_response, exposures, **shared))
        if has_joint_response(fit, exposures):
            findings._add("joint_response", partial(fit.joint_response, exposures, **shared))
        if pairs := findings._leading_pairs():
            findings._add(
                "interactions",
                lambda: pd.concat([fit.interaction(*pair, **shared) for pair in pairs], ignore_index=True),
            )
        if "coefficients" in fit.tables:
            by_cause = [fit.coefficients(cause=cause, level=level) for cause in analysis.causes]
            findings.tables["coefficients"] = pd.concat(by_cause, ignore_index=True)
        return findings

    def _add(self, name: str, make: Callable[[], pd.DataFrame]) -> None:
        try:
            self.tables[name] = make()
        except InputError as error:
            self.warnings.append(f"No table '{name}': {error}")

    def _leading_pairs(self) -> list[tuple[str, str]]:
        """The pairs among the exposures whose curves span the widest hazard ratios."""
        if "exposure_response" not in self.tables:
            return []
        curves = self.tables["exposure_response"]
        logs = np.log(curves["hazard_ratio"].clip(lower=1e-300)).groupby(curves["exposure"], sort=False)
        return list(combinations((logs.max() - logs.min()).nlargest(INTERACTING_EXPOSURES).index, 2))

    def write_report(self, path: Path) -> Path:
        from .report.fit_report import fit_report

        return write_text(path, fit_report(self.tables, self.settings, self.warnings))
