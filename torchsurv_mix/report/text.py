"""Numbers and tables as people read them, for the page and the terminal alike."""

from math import floor, isfinite, log10

import pandas as pd

CONTRAST_TITLES = {
    "hazard_ratio": "Hazard ratio",
    "survival_difference": "Survival difference",
    "incidence_difference": "Incidence difference",
    "restricted_mean_difference": "Restricted mean difference",
}


def cell(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if isinstance(value, int):
        return f"{value:,}"
    if pd.isna(value):
        return ""
    return f"{value:,.1f}".removesuffix(".0") if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def interval(estimate: float, lower: float, upper: float) -> str:
    """'1.16 (1.05 to 1.26)': two significant digits of the interval's width."""
    if not isfinite(upper - lower) or upper == lower or upper - lower > 1e6:
        return f"{estimate:.3g}" + ("" if pd.isna(lower) else f" ({lower:.3g} to {upper:.3g})")
    digits = min(max(1 - floor(log10(upper - lower)), 2), 8)
    return f"{estimate:.{digits}f} ({lower:.{digits}f} to {upper:.{digits}f})"


def with_intervals(table: pd.DataFrame) -> list[str]:
    return [interval(*line) for line in table[["estimate", "lower", "upper"]].to_numpy()]


def headline(table: pd.DataFrame) -> pd.DataFrame:
    """Contrasts side by side, a line for each term. A star marks a profile far outside the data."""
    columns: dict[str, list[str]] = {}
    for estimand, lines in table.groupby("estimand", sort=False):
        if not columns:
            columns["Term"] = list(lines["term"])
            pairs = zip(lines["low"], lines["high"], strict=True)
            columns["Contrast"] = [
                "all together" if pd.isna(low) else f"{cell(high)} vs {cell(low)}" for low, high in pairs
            ]
        stars = [" *" if far else "" for far in lines["extrapolated"]]
        columns[CONTRAST_TITLES[estimand]] = [
            text + star for text, star in zip(with_intervals(lines), stars, strict=True)
        ]
    return pd.DataFrame(columns)


def headline_note(table: pd.DataFrame) -> str:
    first, last = table.iloc[0], table.iloc[-1]
    note = f"At time {cell(first['time'])}"
    if last.get("start", 0) > 0:
        note += f", given survival to {cell(last['start'])}"
    note += "." if pd.isna(first["lower"]) else f", with {first['level'] * 100:g}% intervals."
    if "cause" in table:
        note += f" Hazard and incidence are of cause {first['cause']}; survival is freedom from all causes."
    if first.get("averaging") == "average conditional":
        note += " Survival is averaged over covariates, and hazard ratios are average conditional."
    return note + (" * Far outside the data." if table["extrapolated"].any() else "")


def terminal(table: pd.DataFrame) -> str:
    """Left-aligned columns. Control characters in a user's text are not passed to the terminal."""
    lines = [list(table.columns), *table.to_dict("split")["data"]]
    cells = [["".join(c if c.isprintable() else " " for c in cell(value)) for value in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
