from . import Case

CASE = Case(
    {"draws": 10, "max_terms": 6, "folds": 4},
    {
        "degree": 1,
        "max_terms": 1,
        "knots": 2,
        "time_varying": [],
        "folds": 2,
        "rule": "one_se",
        "spare_terms": 0,
        "bins": 4,
    },
    binned=True,
)
