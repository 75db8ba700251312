import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from ..cohorts import cohort_of, mixed_frame


def test_a_curve_by_hand():
    """The third subject enters at 2, too late for the first event: 2/3 survive it, and then 2/3 of those."""
    frame = pd.DataFrame({"entry": [0, 0, 2, 0], "time": [1, 3, 4, 5], "event": [1, 1, 0, 0], "a": [1, 2, 3, 4]})
    cohort = tsm.Cohort.from_frame(frame, "time", "event", ["a"], entry="entry")
    table = tsm.kaplan_meier(cohort, times=[3, 0, 1, 6])
    assert_allclose(table.estimate, [4 / 9, 1, 2 / 3, np.nan])
    assert table.at_risk.tolist() == [3, 3, 3, 0]
    assert table.events.tolist() == [2, 0, 1, 2]
    assert_allclose(tsm.nelson_aalen(cohort, times=3, start=2).estimate, 1 / 3)


def test_groups_are_levels_strata_or_quartiles(frame):
    by_sex = tsm.kaplan_meier(cohort_of(frame), "sex", [4.0]).set_index("group")
    alone = tsm.kaplan_meier(cohort_of(frame[frame.sex == "m"]), times=[4.0])
    assert_allclose(by_sex.loc["m", ["estimate", "se"]].astype(float), alone.loc[0, ["estimate", "se"]].astype(float))
    assert tsm.nelson_aalen(cohort_of(frame, strata="site")).group.unique().tolist() == ["north", "south", "west"]
    quartiles = tsm.kaplan_meier(cohort_of(frame, log=["age"]), "age", [0.0])
    assert quartiles.at_risk.tolist() == [75] * 4
    assert quartiles.group[0] == f"up to {frame.age.quantile(0.25):.4g}"
    with pytest.raises(tsm.InputError, match="Did you mean 'age'"):
        tsm.kaplan_meier(cohort_of(frame), "aeg")


def test_a_binned_models_residuals_are_its_own_expected_events(frame):
    fit = tsm.fit(cohort_of(frame, entry="entry"), "logistic_hazard", hidden=[], draws=0)
    table = fit.residuals()
    for row in (0, 17, 299):
        survival = fit.predict_survival(frame[row : row + 1], frame.time[row], start=frame.entry[row]).estimate[0]
        assert table.residual[row] == pytest.approx(frame.event[row] + np.log(survival))


def test_the_test_finds_a_drift_that_the_model_lacks():
    cohort = tsm.simulate("linear", exposures=1, non_proportional=0.2, subjects=1500).cohort
    lacking = tsm.fit(cohort, "cox", draws=0).proportional_hazards_test().chi_square[0]
    having = tsm.fit(cohort, "gp", draws=20, steps=20).proportional_hazards_test().chi_square[0]
    assert lacking > 20
    assert having < lacking / 4


def test_clusters_and_weights_make_the_test_robust():
    frame = mixed_frame(1000).assign(id=np.arange(1000))
    alone = tsm.fit(cohort_of(frame, cluster="id"), "cox", draws=0, ties="breslow").proportional_hazards_test()
    copies = frame.loc[frame.index.repeat(4)]
    clustered = tsm.fit(cohort_of(copies, cluster="id"), "cox", draws=0, ties="breslow").proportional_hazards_test()
    naive = tsm.fit(cohort_of(copies), "cox", draws=0, ties="breslow").proportional_hazards_test()
    assert_allclose(clustered.chi_square, alone.chi_square, rtol=1e-6)
    assert_allclose(naive.chi_square, 4 * alone.chi_square, rtol=0.25)
