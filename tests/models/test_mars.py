import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from ..cohorts import cohort_of


def cohort_with(effect, shape=lambda frame: 1.0):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((2000, 3)), columns=["a", "b", "c"]).assign(age=rng.normal(50, 10, 2000))
    onset = rng.exponential(np.exp(-effect(frame))) ** (1 / shape(frame))
    frame = frame.assign(time=np.minimum(onset, 2), event=onset < 2, a=100 + 10 * frame.a)
    return frame, tsm.Cohort.from_frame(frame, "time", "event", ["a", "b", "c"], covariates=["age"])


def test_a_hinge_and_an_interaction_are_found_and_the_terms_read_as_the_fit():
    frame, cohort = cohort_with(lambda f: np.maximum(f.a - 0.5, 0) + 0.4 * f.b + 0.4 * f.a * f.b)
    fit = tsm.fit(cohort, "mars", draws=20, time_varying=[], rule="one_se", spare_terms=0)
    terms, importance = fit.table("terms"), fit.table("importance").set_index("column")
    assert fit.statistics["degree"] == 2
    assert terms.term[0] == "age"
    assert importance.importance["c"] == 0 < 100 < importance.importance[["a", "b"]].min()
    assert (importance.selected_share[["a", "b", "age"]] == 1).all()

    new, edges = frame[:50], fit.analysis.hazards.knots.numpy()
    names = {"h": lambda z: np.maximum(z, 0), **dict(new.items())}
    read = sum(coefficient * eval(term, names) for term, coefficient in terms.to_numpy())
    survival = fit.predict_survival(new, [edges[1]]).estimate
    log_odds = np.log(1 / survival - 1)
    assert_allclose(log_odds - log_odds[0], read - read[0], atol=0.02)


def test_an_effect_that_only_changes_with_time_is_found_unless_ruled_out():
    cohort = cohort_with(lambda f: 0 * f.a, lambda f: np.exp(0.5 * np.tanh(f.b)))[1]
    fit = tsm.fit(cohort, "mars", draws=0, folds=4)
    early, late = (fit.hazard_ratio(["b"], time=time).estimate[0] for time in (0.03, 1.5))
    assert early < 0.6 < 1.4 < late
    held = tsm.fit(cohort, "mars", draws=0, folds=4, time_varying=["a"])
    assert not held.table("terms").term.str.contains("b.*u").any()


def test_a_model_with_no_terms_works(tmp_path):
    frame = cohort_with(lambda f: 0 * f.a)[0][:400]
    fit = tsm.fit(tsm.Cohort.from_frame(frame, "time", "event", ["c"]), "mars", draws=5, rule="one_se", spare_terms=0)
    assert fit.table("terms").empty
    assert (tsm.load(fit.save(tmp_path / "model.ckpt")).hazard_ratio().estimate == 1).all()


def test_time_varying_needs_a_second_degree():
    with pytest.raises(tsm.InputError, match="time_varying"):
        tsm.fit(cohort_with(lambda f: f.a)[1], "mars", degree=1, time_varying=["a"])


def test_a_level_without_events_is_reported(frame):
    frame["rare"] = (frame.index < 30) & (frame.event == 0)
    with pytest.warns(tsm.FitWarning, match="'rare' diverges"):
        fit = tsm.fit(cohort_of(frame, covariates=["age", "rare"]), "mars", draws=5, folds=3)
    assert fit.statistics["unconverged_draws"] == 0
