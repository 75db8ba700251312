"""Simulation and scoring of models."""
