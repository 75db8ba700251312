"""Estimands and intervals, written once on a model's hazards."""
