from . import Case

CASE = Case(
    {"draws": 120, "max_sweeps": 0, "warmup": 24, "knots": 16},
    {
        "chains": 2,
        "warmup": 8,
        "thin": 3,
        "max_sweeps": 100,
        "groups": [["a", "b"]],
        "knots": 8,
        "periods": 2,
        "kernel_variance": 0.1,
        "longest": 10.0,
        "bins": 4,
        "partial_bins": "whole",
    },
    1e-4,
    binned=True,
    needs={"max_sweeps": {"draws": 16}},
)
