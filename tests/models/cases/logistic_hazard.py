from . import NETWORK, Case

CASE = Case(
    {"draws": 6, "epochs": 15}, NETWORK | {"bins": 4, "partial_bins": "whole", "time_degree": 0}, 2e-3, binned=True
)
