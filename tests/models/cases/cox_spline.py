from . import Case

CASE = Case(
    {"draws": 40},
    {"smooth": ["age"], "pairs": [["a", "b"]], "knots": 3, "pair_knots": 3, "ties": "breslow"},
    needs={"pair_knots": {"pairs": [["a", "b"]]}},
)
