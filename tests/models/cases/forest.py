from . import Case

# Trees alone shrink a trend by more than the suite allows, so here the exposures get straight lines too.
CASE = Case(
    {"trees": 40, "draws": 8, "linear": "all", "split_points": 2},
    {"trees": 60, "leaf_size": 20, "inputs_tried": 4, "split_points": 5, "windows": 1, "linear": "none"},
)
