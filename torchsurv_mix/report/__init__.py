"""Plots and the HTML report. They read tables only."""
