"""Fitting any registered model with its quick settings."""

from functools import cache
from importlib import import_module

import torchsurv_mix as tsm


@cache
def case_of(model):
    return import_module(f"{__package__}.cases.{model}").CASE


def quick_fit(cohort, model, **changes):
    return tsm.fit(cohort, model, **{"device": "cpu"} | case_of(model).quick | changes)
