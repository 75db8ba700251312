from . import Case

CHANGES = {
    "smooth": ["age"],
    "pairs": [["a", "b"]],
    "time_varying": ["a"],
    "knots": 3,
    "pair_knots": 3,
    "time_knots": 3,
    "baseline_knots": 4,
    "bins": 6,
    "ties": "spread",
}
NEEDS = {"pair_knots": {"pairs": [["a", "b"]]}, "time_knots": {"time_varying": ["a"]}}

CASE = Case({"draws": 40}, CHANGES, binned=True, needs=NEEDS, elsewhere=("random_effect",))
