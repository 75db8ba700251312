"""The report of one fit, from its tables."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from . import plots
from .page import Section, render
from .text import cell, headline, headline_note, with_intervals

MOST_CURVES = 24


def fit_report(tables: Mapping[str, pd.DataFrame], settings: Mapping[str, Any], warnings: list[str]) -> str:
    facts = dict(tables["summary"].to_numpy())
    sections = [_subjects(facts, tables["exclusions"])]
    if "estimands" in tables:
        contrasts = tables["estimands"]
        text = "Exposures that a contrast does not move stay at their median or mode. " + headline_note(contrasts)
        sections.append(Section("Contrasts", text, [headline(contrasts)], [plots.contrasts(contrasts)]))
    sections += _curves(tables)
    if len(tables["correlations"]) > 1:
        text = "The more two exposures are correlated, the less the data can tell their effects apart."
        sections.append(Section("Exposure correlations", text, figures=[plots.correlations(tables["correlations"])]))
    if "coefficients" in tables:
        table = tables["coefficients"]
        shown = table.drop(columns=["estimate", "lower", "upper"]).rename(columns={"se": "standard error"})
        shown.insert(1, "coefficient", with_intervals(table))
        sections.append(
            Section(
                "Coefficients", "For one unit of each column, or of its log.", [shown.rename(columns=str.capitalize)]
            )
        )
    listed = {
        name: ", ".join(map(str, value)) if isinstance(value, list) else value for name, value in settings.items()
    }
    both = [_pairs("Setting", listed), _pairs("Fit", {name.replace("_", " "): value for name, value in facts.items()})]
    sections.append(Section("Settings", tables=both))
    return render(f"Exposures and survival: {settings['model']} model", warnings, sections)


def _pairs(title: str, values: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(
        [(name, cell(value)) for name, value in values.items() if cell(value)], columns=[title, "Value"]
    )


def _subjects(facts: dict[str, Any], exclusions: pd.DataFrame) -> Section:
    text = f"{facts['subjects']:,} subjects with {facts['events']:,} events were analysed. "
    if not facts["rows_left_out"]:
        return Section("Who was analysed", text + "No row was left out.")
    text += f"{facts['rows_left_out']:,} of {facts['rows']:,} rows were left out. "
    text += "A row with several gaps counts under each."
    return Section("Who was analysed", text, [exclusions.rename(columns=str.capitalize)])


def _curves(tables: Mapping[str, pd.DataFrame]) -> list[Section]:
    sections, both = [], ("estimate", "hazard_ratio")
    if "joint_response" in tables:
        text = "All continuous exposures at the same quantile. The hazard ratio is against their medians."
        sections.append(
            Section(
                "The mixture as a whole",
                text,
                figures=[plots.joint_response(tables["joint_response"], q) for q in both],
            )
        )
    if "exposure_response" in tables:
        table = tables["exposure_response"]
        text = (
            "Each exposure from its 5th to its 95th percentile, with the others at their median. The hazard ratio is "
            "against its own median. Open circles mark profiles far outside the data."
        )
        curves = table.groupby("exposure", sort=False)["estimate"]
        if len(curves) > MOST_CURVES:
            table = table[table["exposure"].isin((curves.max() - curves.min()).nlargest(MOST_CURVES).index)]
            text += f" The {MOST_CURVES} exposures that move survival most are shown."
        sections.append(
            Section("Exposure-response curves", text, figures=[plots.exposure_response(table, q) for q in both])
        )
    if "interactions" in tables:
        text = (
            "One exposure's hazard ratio, against its median, at the quartiles or levels of another. Curves that "
            "coincide mean no interaction on the ratio scale, which is all that a model without interactions can show."
        )
        sections.append(
            Section("Interactions", text, figures=[plots.interaction(tables["interactions"], q) for q in both[::-1]])
        )
    return sections
