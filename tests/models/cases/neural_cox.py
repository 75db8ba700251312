from . import NETWORK, Case

CASE = Case({"draws": 6, "epochs": 15}, NETWORK | {"ties": "breslow"}, 2e-3)
