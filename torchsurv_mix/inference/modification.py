"""How one exposure's effect depends on the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..data.roles import as_list
from ..errors import InputError
from .estimands import CONTRASTS, MODIFIER_QUANTILES, Question, contrast_kind
from .grids import End
from .measures import LogHazard


def single_effects(
    question: Question, estimand: str, exposures: Sequence[str] | None, low: End, high: End, others: Any
) -> pd.DataFrame:
    """Each exposure's contrast with the other continuous ones at each quantile, and the last against the first."""
    grids, kind = question.analysis.grids, contrast_kind(estimand)
    levels = as_list(MODIFIER_QUANTILES if others is None else others)
    if not levels:
        raise InputError("'others' is empty. Give at least one quantile, or leave it out.")
    lines = grids.contrasts(exposures, low, high)[1:]
    continuous = [exposure.continuous for exposure in grids.encoding.exposures]
    backgrounds = [np.where(continuous, grids.reference.quantile(q, "others"), grids.reference.centre) for q in levels]
    settings = np.tile(np.array(backgrounds)[:, None], (len(lines), 1, 2, 1))
    for own, line in zip(settings, lines, strict=True):
        own[..., line.shown] = line.low[line.shown], line.high[line.shown]
    flat = settings.reshape(-1, settings.shape[-1])
    means, context = question.averaged(kind, flat)
    effects = means.unflatten(1, settings.shape[:3]).diff()[..., 0]
    far = np.logical_or.reduce(question.extrapolated(flat).reshape(settings.shape[:3]), -1)

    def table(values: Any, shown: list[str], flags: np.ndarray) -> pd.DataFrame:
        ends = {end: [question.own_units(line.shown, getattr(line, end)) for line in lines] for end in ("low", "high")}
        columns = {
            "estimand": estimand,
            "term": np.repeat([line.term for line in lines], len(shown)),
            "others": shown * len(lines),
            **(question.ratio_limits if kind is LogHazard else question.limits)(values.flatten(1)),
            **{
                end: pd.Series(units, dtype=object).repeat(len(shown)).infer_objects().to_numpy()
                for end, units in ends.items()
            },
        }
        return pd.DataFrame(columns | context | {"extrapolated": flags.ravel()})

    tables = [table(effects, [f"{level:g}" for level in levels], far)]
    if len(levels) > 1:
        change = effects[..., -1] - effects[..., 0]
        tables.append(table(change, [f"{levels[-1]:g} vs {levels[0]:g}"], far[:, 0] | far[:, -1]))
    return pd.concat(tables, ignore_index=True)


def interaction_contrasts(question: Question, exposure: str, by: str, low: End, high: End) -> pd.DataFrame:
    """The two-by-two table of two exposures, low and high, and its interaction on each scale."""
    grids = question.analysis.grids
    lines = grids.contrasts([exposure, by], low, high)
    if len(lines) != 3 or (lines[0].low != lines[0].high).sum() != 2:
        raise InputError("Each of the two exposures must move between two values. Give them as {column: value}.")
    pair, settings = grids.indices([exposure, by]), np.array([lines[0].low] * 3 + [lines[0].high])
    for place, index in enumerate(pair, 1):
        settings[place, index] = lines[0].high[index]
    logs, _ = question.averaged(LogHazard, settings)
    risks, context = question.averaged(CONTRASTS["incidence_difference"], settings)
    logs = logs[:, 1:] - logs[:, :1]
    signs, ratios = logs.new_tensor([-1, -1, 1]), logs.exp()
    excess = (ratios @ signs + 1)[:, None]
    parts = [
        (["hazard_ratio"] * 3, [exposure, by, "both"], question.ratio_limits(logs)),
        (["multiplicative"], ["interaction"], question.ratio_limits((logs @ signs)[:, None])),
        (["reri"], ["interaction"], question.limits(excess)),
        (["attributable_proportion"], ["interaction"], question.limits(excess / ratios[:, 2:])),
        (["risk_interaction"], ["interaction"], question.limits((risks[:, 1:] @ signs + risks[:, 0])[:, None])),
    ]
    table = pd.concat([pd.DataFrame({"estimand": name, "term": term, **limits}) for name, term, limits in parts])
    far = bool(question.extrapolated(settings).any())
    return table.assign(exposure=exposure, by=by, **context, extrapolated=far).reset_index(drop=True)
