from . import Case

CASE = Case(
    {"draws": 200},
    {
        "by": 2.0,
        "max_time": 10.0,
        "bins": 4,
        "likelihood": "exponential",
        "partial_bins": "whole",
        "order": 2,
        "time_varying": ["a"],
        "fixed": ["sex"],
        "baseline": "fixed",
        "filter": "unscented",
        "newton_steps": 2,
        "iterations": 1,
    },
    binned=True,
    needs={"newton_steps": {"filter": "extended"}},
)
