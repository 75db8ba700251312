"""Plots. Each takes the table that a `Fit` method returns, and gives a matplotlib Figure."""

from .estimands import contrasts, correlations, exposure_response, interaction, joint_response, surface

__all__ = ["contrasts", "correlations", "exposure_response", "interaction", "joint_response", "surface"]
