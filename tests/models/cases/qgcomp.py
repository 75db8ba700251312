from . import Case

CASE = Case({"draws": 20, "quantiles": 10}, {"ties": "breslow", "robust": True, "quantiles": 3})
