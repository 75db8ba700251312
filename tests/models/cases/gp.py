from . import Case

CASE = Case(
    {"draws": 100, "steps": 8},
    {"inducing": 5, "steps": 20, "batch_size": 100, "learning_rate": 0.05, "bins": 4, "time_degree": 0},
    1e-4,
    binned=True,
)
