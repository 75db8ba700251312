"""Checkpoints of released versions must open whole. Never write one of these files again.

`python -m tests.test_released_checkpoints` adds the files of any model that has none.
"""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from .cohorts import LIMITS, cohort_of, mixed_frame
from .models.contract import quick_fit

FOLDER = Path(__file__).with_name("checkpoints")
NEW = pd.DataFrame({"a": [-1, 0.5], "b": [0.3, 1], "age": [45, 60], "sex": ["f", "m"], "site": ["north", "west"]})
SMALL = {"forest": {"trees": 8}, "bart": {"trees": 5}}


def answers(fit):
    tables = (
        fit.predict_survival(NEW, [2, 6]),
        fit.predict_hazard(NEW, [4]),
        fit.hazard_ratio(),
        fit.survival_difference(),
    )
    return pd.concat(tables)[LIMITS]


@pytest.mark.parametrize("model", [*tsm.MODELS, "cox-imputed"])
def test_a_checkpoint_gives_the_answers_that_it_gave(model):
    fit = tsm.load(FOLDER / f"{model}.ckpt", "cpu")
    assert fit.model == model.partition("-")[0]
    assert_allclose(answers(fit), pd.read_csv(FOLDER / f"{model}.csv"), rtol=1e-4, atol=1e-6)


def pinned_fit(name):
    frame = mixed_frame(150)
    if name != "cox-imputed":
        return quick_fit(cohort_of(frame, strata="site"), name, draws=8, **SMALL.get(name, {}))
    frame = frame.assign(age=frame.age.mask(frame.index < 20), psu=frame.family % 4)
    cohort = cohort_of(frame, detection_limit={"age": 35}, weights="weight", cluster="psu", design_strata="site")
    return quick_fit(cohort, "cox", draws=8, imputations=2)


if __name__ == "__main__":
    for name in [*tsm.MODELS, "cox-imputed"]:
        if not (FOLDER / f"{name}.ckpt").exists():
            fitted = pinned_fit(name)
            fitted.save(FOLDER / f"{name}.ckpt")
            answers(fitted).to_csv(FOLDER / f"{name}.csv", index=False)
