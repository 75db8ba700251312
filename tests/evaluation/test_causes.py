"""Every contrast, curve and score by cause, against constant hazards whose incidence has a formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from ..cohorts import cohort_of, mixed_frame

TIME = 4.0


def rates(a, b, age):
    return 0.1 * np.exp(0.5 * a + 0.03 * (age - 50)), 0.08 * np.exp(-0.4 * a + 0.4 * b)


def incidence(a, b, age):
    """Of the second cause."""
    first, second = rates(a, b, age)
    return second / (first + second) * -np.expm1(-TIME * (first + second))


@pytest.fixture(scope="module")
def frame():
    frame, rng = mixed_frame(20_000), np.random.default_rng(1)
    first, second = (rng.exponential(1 / rate) for rate in rates(frame.a, frame.b, frame.age))
    onset, lost, cause = np.minimum(first, second), rng.uniform(1, 9, len(frame)), np.where(first < second, 1, 2)
    return frame.assign(time=np.minimum(onset, lost), event=cause * (onset <= lost), onset=onset, cause=cause)


@pytest.fixture(scope="module", params=[{"model": "cox"}, {"model": "casebase", "ratio": 5}], ids=["cox", "casebase"])
def fit(request, frame):
    return tsm.fit(cohort_of(frame, covariates=["age"], causes=[1, 2]), draws=0, **request.param)


def test_contrasts_and_curves(fit, frame):
    def mean(a, b):
        return [incidence(*pair, frame.age).mean() for pair in np.broadcast(a, b)]

    asked, ends, b = {"time": TIME, "cause": 2}, {"low": {"a": -1}, "high": {"a": 1}}, frame.b.median()
    assert fit.hazard_ratio("a", **ends, **asked).estimate[0] == pytest.approx(np.exp(-0.8), rel=0.08)
    difference = fit.incidence_difference("a", **ends, **asked)
    assert difference.estimate[0] == pytest.approx(np.diff(mean([-1, 1], b))[0], abs=0.015)
    for table, truth in (
        (fit.exposure_response("a", [-1, 1], **asked), lambda t: mean(t.value, b)),
        (fit.interaction("a", "b", values=[-1, 1], **asked), lambda t: mean(t.value, t.by_value)),
        (fit.surface("a", "b", values=[-1, 1], by_values=[0, 1], **asked), lambda t: mean(t.value, t.by_value)),
        (fit.joint_response(quantiles=[0.2], **asked), lambda t: mean(frame.a.quantile(0.2), frame.b.quantile(0.2))),
        (fit.partial_dependence("age", [70], **asked), lambda t: incidence(frame.a, frame.b, 70).mean()),
        (
            fit.survival_by_group(frame.assign(high=frame.a > 0), "high", [TIME], cause=2),
            lambda t: incidence(frame.a, frame.b, frame.age).groupby(frame.a > 0).mean(),
        ),
    ):
        assert set(table.cause) == {"2"}
        assert_allclose(table.estimate, truth(table), atol=0.015)


def test_wolbers_concordance_undoes_censoring(fit, frame):
    risk = fit.predict_incidence(frame, [TIME], cause=2).estimate.to_numpy()
    onset, other = frame.onset.to_numpy(), (frame.cause == 1).to_numpy()
    cases = np.flatnonzero(~other & (onset <= TIME))[::4, None]
    comparable = (onset > onset[cases]) | other
    truth = (comparable & (risk < risk[cases])).sum() / comparable.sum()
    table = fit.evaluate(times=TIME, cause=2, metrics="wolbers_c")
    assert table.estimate[0] == pytest.approx(truth, abs=0.012)


def test_the_integrated_brier_score_is_the_mean_of_the_brier_scores(fit, frame):
    rows = frame[:600].assign(entry=lambda f: f.time * (f.index % 3) / 4)
    cohort = cohort_of(rows, covariates=["age"], causes=[1, 2], entry="entry", weights="weight")
    table = fit.evaluate(cohort, np.linspace(1, 4, 31)[1:], metrics=["brier", "integrated_brier"], start=1, cause=2)
    briers = pd.concat([pd.Series([0.0]), table.estimate[:-1]])
    assert table.estimate.iloc[-1] == pytest.approx(np.trapezoid(briers) / 30, abs=1e-5)
