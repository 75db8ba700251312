from dataclasses import replace

import pytest
import torch
from numpy.testing import assert_allclose

from torchsurv_mix.data.draws import Draws, WeightMatrix
from torchsurv_mix.models.registry import model_class

from ..cohorts import mixed_frame, sample_of

QUICK = {"cox_spline": {}, "coxnet": {"alpha": [1.0], "path_length": 20}, "mars": {"max_terms": 4, "folds": 3}}


@pytest.mark.parametrize("name", QUICK)
def test_a_folds_tuning_never_sees_its_held_out_outcomes(name):
    sample = sample_of(mixed_frame())
    weights, model = WeightMatrix(sample, Draws("fold", 3, 0)), model_class(name)(**QUICK[name])
    rows, held_out = torch.arange(len(sample)), weights[1:2][0] == 0
    rows[held_out] = rows[held_out].flip(0)
    scrambled = replace(sample, exit=sample.exit[rows], event=sample.event[rows])
    before, after = (
        model.fit(each, weights).hazards.cumulative_hazard(sample.profiles[:20], sample.exit.new_tensor([5.0]))
        for each in (sample, scrambled)
    )
    assert_allclose(after[1], before[1], rtol=2e-3)
    assert (after[2] / before[2] - 1).abs().max() > 0.1
