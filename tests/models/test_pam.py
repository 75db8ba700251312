import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from ..cohorts import LIMITS, cohort_of, mixed_frame


def frailty_frame(clusters=60, size=12, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"unit": np.arange(clusters).repeat(size), "a": rng.standard_normal(clusters * size)})
    rate = 0.1 * np.exp(0.5 * frame.a + 0.7 * rng.standard_normal(clusters)[frame.unit])
    onset = rng.exponential(1 / rate)
    return frame.assign(time=np.minimum(onset, 10), event=onset < 10)


def test_one_period_is_exponential_regression():
    frame = pd.DataFrame({"a": [0, 0, 0, 1, 1, 1], "time": [2, 3, 5, 1, 1.5, 2.5], "event": [1, 0, 1, 1, 1, 1]})
    fit = tsm.fit(
        tsm.Cohort.from_frame(pd.concat([frame] * 100), "time", "event", ["a"]), "pam", bins=1, ties="recorded"
    )
    assert_allclose(fit.coefficients().iloc[0][["estimate", "se"]].astype(float), [np.log(3), (1 / 120) ** 0.5], 1e-3)
    events = frame[frame.event == 1]
    fitted, null = (np.log(events.time * rate).sum() for rate in (np.where(events.a, 0.6, 0.2), 5 / 15))
    assert fit.statistics["deviance_explained"] == pytest.approx(1 - fitted / null, abs=1e-4)


@pytest.mark.parametrize("roles", [{}, {"weights": "weight", "cluster": "family", "strata": "site", "entry": "entry"}])
def test_linear_terms_agree_with_cox_regression(roles):
    cohort = cohort_of(mixed_frame(1500), **roles)
    ours, cox = tsm.fit(cohort, "pam", smooth=[], draws=400), tsm.fit(cohort, "cox", draws=0).coefficients()
    assert (abs(ours.coefficients().estimate - cox.estimate) < 0.25 * cox.se).all()
    assert_allclose(ours.coefficients().se, cox.se, rtol=0.05)
    ratio = ours.hazard_ratio(low={"a": 0}, high={"a": 1}).iloc[0]
    assert np.log(ratio.upper / ratio.lower) / 3.92 == pytest.approx(cox.se[0], rel=0.15)


def test_a_random_effect_agrees_with_mgcv():
    """gam(status ~ a + s(unit, bs = "re") + offset(log(time)), poisson, method = "REML"), in mgcv 1.8."""
    cohort = tsm.Cohort.from_frame(frailty_frame(), "time", "event", ["a"], cluster="unit")
    fit = tsm.fit(cohort, "pam", smooth=[], bins=1, random_effect=True, draws=0)
    assert_allclose(fit.coefficients().iloc[0][["estimate", "se"]].astype(float), [0.5279494, 0.05388087], rtol=0.005)
    assert fit.statistics["random_effect_sd"] == pytest.approx(0.8082682, rel=0.02)
    assert fit.statistics["random_effect_degrees_of_freedom"] == pytest.approx(48.51716, rel=0.02)
    with pytest.raises(tsm.InputError, match="'random_effect' needs a cohort with 'cluster'"):
        tsm.fit(cohort_of(mixed_frame()), "pam", random_effect=True)


def test_a_changing_effect_and_a_smooth_baseline_are_recovered():
    simulation = tsm.simulate("null", exposures=1, non_proportional=0.3, subjects=4000)
    fit, rows = tsm.fit(simulation.cohort, "pam", time_varying=["x1"], draws=0), pd.DataFrame({"x1": [-1, 0, 1.0]})
    for time in (1.0, 3.0, 7.0):
        assert_allclose(fit.predict_hazard(rows, time).estimate, simulation.hazard(rows, time), rtol=0.2)
    assert fit.table("smooths").set_index("term").edf["x1 x time"] > 1.5


def test_a_tensor_term_finds_an_interaction():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((2000, 2)), columns=["a", "b"])
    frame = frame.assign(time=rng.exponential(np.exp(-0.5 * frame.a * frame.b)), event=1)
    fit = tsm.fit(tsm.Cohort.from_frame(frame, "time", "event", ["a", "b"]), "pam", pairs=[["a", "b"]], draws=0)
    corners = fit.predict_hazard(pd.DataFrame({"a": [1, 1, -1, -1], "b": [1, -1, 1, -1]}), 0.3).estimate
    assert np.log(corners) @ [1, -1, -1, 1] == pytest.approx(2, abs=0.25)


def test_a_concurrent_history_equals_its_start_stop_rows():
    simulation = tsm.simulate("dlnm", subjects=300, periods=15, max_lag=1)
    history = simulation.history.assign(state=np.where(simulation.history.x1.shift(fill_value=0) > 0, "up", "down"))
    roles = {"exposures": ["x1"], "covariates": ["confounder", "state"], "id": "id"}
    cohort = tsm.Cohort.from_frame(simulation.frame, "time", "event", **roles, history=history, history_time="day")
    rows = history[history.day >= 0].merge(simulation.frame).query("day < time")
    rows = rows.assign(stop=np.minimum(rows.day + 1, rows.time), event=rows.event * (rows.time <= rows.day + 1))
    options = {"smooth": [], "time_varying": ["x1"], "bins": range(16), "draws": 0}
    ours = tsm.fit(cohort, "pam", **options)
    split = tsm.fit(tsm.Cohort.from_frame(rows, "stop", "event", entry="day", **roles), "pam", **options)
    assert_allclose(ours.coefficients()[LIMITS], split.coefficients()[LIMITS], atol=2e-3)
    alive = simulation.frame.query("time > 6").head(5)
    followed = split.predict_survival(rows[rows.id.isin(alive.id)], [2, 6], paths=True)
    assert_allclose(ours.predict_survival(alive, [2, 6], history=history).estimate, followed.estimate, atol=2e-3)


def test_histories_that_stop_early_or_start_late_give_warnings():
    simulation = tsm.simulate("wce", subjects=200)
    history = simulation.history.query("day < 8 and (id % 2 == 0 or day > 4)")
    cohort = tsm.Cohort.from_frame(simulation.frame, "time", "event", ["x1"], history, id="id", history_time="day")
    with pytest.warns(tsm.FitWarning):
        fit = tsm.fit(cohort, "pam", draws=0)
    assert fit.statistics["events_before_history"] == simulation.frame.query("id % 2 == 1 and time <= 5").event.sum()
    assert "long after the subject's last measurement" in fit.warnings[1]


def test_a_stratum_without_events_has_high_survival():
    frame = mixed_frame()
    fit = tsm.fit(cohort_of(frame.assign(event=frame.event * (frame.site != "west")), strata="site"), "pam", draws=200)
    survival = fit.predict_survival(frame[frame.site == "west"], 5.0)
    assert survival.estimate.min() > 0.95
    assert survival.lower.median() > 0.5
