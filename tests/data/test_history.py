"""Reading histories, and what a model sees of them."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import torchsurv_mix as tsm
from torchsurv_mix.data.sample import Sample

from ..cohorts import CPU

SUBJECTS = pd.DataFrame({"id": ["p", "q", "r"], "time": [4.0, 2.5, 3.0], "event": [1, 1, 0], "age": [50, 60, 70]})
LONG = pd.DataFrame(
    [
        ("p", -1, 1.0, "no"),
        ("p", 0, 2.0, None),
        ("p", 3, 5.0, "yes"),
        ("q", 0, 7.0, "no"),
        ("q", 1, np.nan, "yes"),
        ("q", 2, 9.0, None),
        ("r", 2, 4.0, "no"),
    ],
    columns=["id", "day", "dose", "drug"],
)
ROLES = {"exposures": ["dose"], "covariates": ["age", "drug"], "id": "id", "history_time": "day"}


def cohort_with(history=LONG, frame=SUBJECTS, **changes):
    return tsm.Cohort.from_frame(frame, "time", "event", history=history, **ROLES | changes)


def test_the_table_carries_values_through_gaps_and_waits_for_a_history_to_begin():
    table = tsm.piecewise_table(cohort_with(LONG.sample(frac=1, random_state=0)), range(5), max_lag=2)
    expected = [
        ("p", 0, 1.0, 0, "no", 2, 1, np.nan),
        ("p", 1, 1.0, 0, "no", 2, 2, 1),
        ("p", 2, 1.0, 0, "no", 2, 2, 2),
        ("p", 3, 1.0, 1, "yes", 5, 2, 2),
        ("q", 0, 1.0, 0, "no", 7, 7, np.nan),
        ("q", 1, 1.0, 0, "yes", 7, 7, 7),
        ("q", 2, 0.5, 1, "yes", 9, 7, 7),
        ("r", 2, 1.0, 0, "no", 4, 4, 4),
    ]
    names = ["id", "period_start", "time_at_risk", "status", "drug", "dose[lag 0]", "dose[lag 1]", "dose[lag 2]"]
    found = table[names].astype({"drug": object})
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, columns=names), check_dtype=False)


@pytest.mark.parametrize("rule", [lambda t, tz: tz != 1, lambda t, tz: tz < 1 or tz > 1])
def test_a_rule_narrows_the_window_and_cannot_reach_the_future(rule):
    table = tsm.piecewise_table(cohort_with(), range(5), window=rule).query("id == 'p'").filter(like="lag")
    assert list(table) == [f"dose[lag {lag}]" for lag in range(5)]
    assert_allclose(table.iloc[-1], [5, 2, np.nan, 2, 1])


def test_a_dose_is_the_mean_of_the_value_that_stood_over_its_step():
    dense = pd.DataFrame({"id": "p", "day": [0, 0.2, 0.5, 0.9, 2.5], "dose": [1, 10, 20, 40, 3.0], "drug": "yes"})
    sample = Sample.from_cohort(cohort_with(pd.concat([dense, LONG[3:]])), CPU)
    dose = sample.encoding.predictors[0]
    means = sample.history[sample.source == 0].at(torch.arange(4.0).double(), 1.0)[0, :, 0]
    assert_allclose(means * dose.scale + dose.centre[0], [1, 0.2 + 0.3 * 10 + 0.4 * 20 + 0.1 * 40, 40, 21.5])


@pytest.mark.parametrize("offset", [0, 0.37])
def test_a_course_of_a_drug_counts_for_its_length_wherever_it_falls(offset):
    starts = np.arange(30, 70) * (1 + offset * np.pi)
    frame = pd.DataFrame({"id": range(40), "time": 500.0, "event": 1})
    days = np.column_stack([0 * starts, starts, starts + 7]).ravel()
    history = pd.DataFrame({"id": frame.id.repeat(3), "day": days, "dose": np.tile([0, 1.0, 0], 40)})
    table = tsm.piecewise_table(cohort_with(history, frame, covariates=[]), max_lag=100, step=19)
    assert_allclose(table.groupby("row")["dose[lag 0]"].sum() * 19, 7)


def test_an_empty_cell_is_no_measurement():
    simulation = tsm.simulate("wce", subjects=300, periods=20, max_lag=2)
    history = simulation.history.assign(x1=lambda own: (own.x1 + 3 * (own.day == 2)).mask(own.day > 2))
    fits = []
    for table in (pd.concat([history, history[:1].assign(day=-9, x1=np.nan)]), history.dropna()):
        with pytest.warns(tsm.FitWarning, match="long after the subject's last measurement of 'x1'"):
            fits.append(tsm.fit(cohort_with(table, simulation.frame, exposures=["x1"], covariates=[]), "pam", draws=0))
    pd.testing.assert_frame_equal(*(fit.hazard_ratio() for fit in fits))
    both = cohort_with(history.assign(x2=np.sin(history.index)), simulation.frame, exposures=["x1"], covariates=["x2"])
    with pytest.warns(tsm.FitWarning, match="long after the subject's last measurement of 'x1'"):
        line = tsm.fit(both, "pam", draws=0).hazard_ratio().iloc[1]
    followed = history[history.day < simulation.frame.time.to_numpy()[history.id]]
    assert_allclose([line.low, line.high], followed.x1.quantile([0.25, 0.75]))


def test_listed_cuts_end_follow_up_only_if_they_begin_with_it():
    with pytest.warns(tsm.FitWarning, match="censors 1 later events"):
        assert tsm.piecewise_table(cohort_with(), [0, 1, 2, 3]).status.sum() == 1
    assert tsm.piecewise_table(cohort_with(), [1, 2, 3]).status.sum() == 2


def test_a_subject_who_was_never_measured_is_left_out_and_counted():
    cohort = cohort_with(LONG.assign(dose=LONG.dose.mask(LONG.id == "r")))
    assert cohort.exclusions().to_numpy().tolist() == [["dose", "never measured", 1]]
    assert cohort_with(LONG[LONG.id != "q"]).complete.tolist() == [True, False, True]


def test_ids_match_whatever_their_type():
    numbers = {"p": 1, "q": 2, "r": 3}
    frame = SUBJECTS.assign(id=SUBJECTS.id.map(numbers).astype(str))
    assert cohort_with(LONG.assign(id=LONG.id.map(numbers) * 1.0), frame).complete.all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"history": pd.concat([LONG, LONG[3:4]], ignore_index=True)}, r"'day'.*duplicate time.*row 7"),
        ({"history": LONG.replace({"id": {"r": "s"}})}, r"'id'.*unknown id.*row 6, 's'"),
        ({"history": LONG.assign(day=LONG.day.mask(LONG.index == 2))}, r"'day'.*empty.*row 2"),
        ({"history": LONG.assign(dose=LONG.dose - 1), "log": ["dose"]}, r"'dose' is zero or negative"),
        ({"history": LONG[["id", "day"]]}, "none of the exposures"),
        ({"history": LONG[:0]}, "no rows"),
        ({"frame": SUBJECTS.assign(dose=1.0)}, "'dose' is in the subjects' table and in 'history'"),
        ({"history_time": None}, "needs 'id'.*'history_time'"),
        ({"entry_age": "age", "covariates": []}, "'entry_age' cannot be used with 'history'"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(tsm.InputError, match=message):
        cohort_with(**changes)


@pytest.mark.parametrize("model", [name for name in tsm.MODELS if name not in ("pam", "distributed_lag")])
def test_other_models_refuse_a_history(model):
    cohort = tsm.simulate("wce", subjects=60).cohort
    for call in (tsm.fit, tsm.cross_validate):
        with pytest.raises(tsm.InputError, match=f"'{model}' cannot use the cohort's 'history'"):
            call(cohort, model)
