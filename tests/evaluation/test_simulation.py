import numpy as np
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm
from torchsurv_mix.evaluation.simulation import SCENARIOS


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_events_follow_the_stated_truth(scenario):
    simulation = tsm.simulate(scenario, subjects=40_000, censoring=0)
    frame = simulation.frame
    survival = simulation.survival(frame, 3.0)
    for third in np.array_split(survival.argsort(), 3):
        assert (frame.time.iloc[third] > 3).mean() == pytest.approx(survival[third].mean(), abs=0.015)
    alive = survival > 1e-100
    slope = np.log(survival[alive] / simulation.survival(frame, 3.0 + 1e-6)[alive]) / 1e-6
    assert_allclose(simulation.hazard(frame, 3.0)[alive], slope, rtol=1e-4)


def test_options_set_correlation_risk_and_censoring():
    frame = tsm.simulate("null", subjects=50_000, correlation=0.6, risk=0.001, censoring=0.3).frame
    assert frame.x1.corr(frame.x2) == pytest.approx(0.6, abs=0.02)
    assert (frame.time < 5).mean() == pytest.approx(0.3, abs=0.01)


def test_the_truth_does_not_depend_on_the_cohorts_size():
    small, large = (tsm.simulate(seed=3, subjects=count) for count in (50, 500))
    assert_allclose(small.survival(small.frame, 5), large.survival(small.frame, 5))


def test_a_study_tells_a_right_model_from_a_wrong_one():
    table = tsm.study({"cox": {"draws": 100}}, ["linear", "nonlinear"], 30, exposures=4).set_index(
        ["scenario", "estimand"]
    )
    assert table.coverage["linear"].min() > 0.85
    assert table.coverage["nonlinear", "curves"] < 0.7
    assert abs(table.bias["linear", "log_hazard_ratio"]) < 0.04
