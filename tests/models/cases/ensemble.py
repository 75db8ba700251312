from . import Case

MEMBERS = {"cox": {}, "pooled": {"model": "logistic_hazard", "hidden": []}}
CASE = Case(
    {"draws": 20, "models": MEMBERS, "folds": 2}, {"models": MEMBERS | {"cox": {"ties": "breslow"}}, "folds": 4}
)
