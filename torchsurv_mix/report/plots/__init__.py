"""Plots. Each takes the table that a `Fit` method returns, and gives a matplotlib Figure."""

from .comparison import compared_contrasts, compared_curves
from .estimands import contrasts, correlations, exposure_response, interaction, joint_response, surface
from .inclusion import inclusion
from .validation import calibration, importance, observed_curves, residuals, scores_over_time

__all__ = [
    "calibration",
    "compared_contrasts",
    "compared_curves",
    "contrasts",
    "correlations",
    "exposure_response",
    "importance",
    "inclusion",
    "interaction",
    "joint_response",
    "observed_curves",
    "residuals",
    "scores_over_time",
    "surface",
]
