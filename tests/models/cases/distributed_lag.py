from . import Case, pam

SPLINES = {"form": "wce", "lag_knots": 4, "max_lag": 3, "min_lag": 1, "window": lambda t, tz: tz >= 0, "step": 2.0}
NEURAL = {
    "likelihood": "discrete",
    "channels": 1,
    "hidden": [4, 4],
    "penalty": 5.0,
    "controls": 3,
    "learning_rate": 0.005,
    "epochs": 3,
    "patience": 1,
    "batch_size": 300,
}

CASE = Case({"draws": 40}, pam.CHANGES, binned=True, needs=pam.NEEDS, elsewhere=("random_effect", *SPLINES, *NEURAL))
