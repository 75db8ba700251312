from . import Case

NET, TREES = {"predictor": "elastic_net", "draws": 0}, {"predictor": "boosted_trees", "draws": 4}
NETWORK = {"predictor": "network", "draws": 2, "epochs": 5}

CASE = Case(
    {"draws": 20, "ratio": 10},
    {
        "baseline": "weibull",
        "time_knots": 3,
        "ratio": 5,
        "predictor": "elastic_net",
        "time_varying": ["a"],
        "time_scales": ["age"],
        "smooth": ["a"],
        "pairs": [["a", "b"]],
        "knots": 3,
        "alpha": 1.0,
        "lambdas": [0.1],
        "folds": 2,
        "rule": "one_se",
        "rounds": 1,
        "depth": 1,
        "hidden": [3],
        "epochs": 2,
    },
    needs={
        "knots": {"smooth": ["a"]},
        **dict.fromkeys(("alpha", "lambdas", "folds", "rule"), NET),
        **dict.fromkeys(("rounds", "depth"), TREES),
        **dict.fromkeys(("hidden", "epochs"), NETWORK),
    },
)
