from . import Case

CASE = Case(
    {"draws": 20, "alpha": [1.0, 0.5], "folds": 4},
    {"alpha": 0.1, "lambdas": [0.05, 0.02], "path_length": 10, "folds": 3, "rule": "one_se", "ties": "breslow"},
)
