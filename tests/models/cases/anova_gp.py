from . import Case

CASE = Case(
    {"draws": 200, "max_sweeps": 0},
    {
        "chains": 2,
        "warmup": 30,
        "thin": 2,
        "max_sweeps": 100,
        "smooth": ["a"],
        "pairs": [["a", "sex"]],
        "time_varying": ["age"],
        "joint": False,
        "bins": 4,
    },
    1e-4,
    binned=True,
    needs={"max_sweeps": {"draws": 16}},
)
