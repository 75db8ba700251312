"""Values are from R's survival 3.5.3 and survey 4.1.1; tests/reference.R prints them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import torchsurv_mix as tsm
from torchsurv_mix.data.draws import Draws, WeightMatrix
from torchsurv_mix.models.cox import Cox

from ..cohorts import cohort_of, mixed_frame, sample_of, split_rows

R = json.loads(Path(__file__).parents[1].joinpath("reference.json").read_text())
VETERAN = {"time": "time", "event": "status", "exposures": ["karno", "age"], "covariates": ["celltype", "trt"]}
PBC = {
    "time": "tstop",
    "entry": "tstart",
    "id": "id",
    "event": "died",
    "exposures": ["age", "albumin", "bili"],
    "log": ["albumin", "bili"],
}
FLCHAIN = {"time": "exit", "entry": "age", "event": "death", "exposures": ["kappa", "lambda"], "covariates": ["sex"]}
FITS = {
    "efron": ("veteran", VETERAN, {}),
    "breslow": ("veteran", VETERAN, {"ties": "breslow"}),
    "robust": ("veteran", VETERAN, {"robust": True}),
    "weighted": ("veteran", VETERAN | {"weights": "w"}, {}),
    "clustered": ("veteran", VETERAN | {"cluster": "group"}, {}),
    "weighted_clustered": ("veteran", VETERAN | {"weights": "w", "cluster": "group"}, {}),
    "survey": ("veteran", VETERAN | {"weights": "w", "cluster": "psu", "design_strata": "layer"}, {}),
    "strata": ("veteran", VETERAN | {"covariates": ["trt"], "strata": "celltype"}, {}),
    "start_stop": ("pbc2", PBC, {}),
    "start_stop_clustered": ("pbc2", PBC | {"cluster": "id"}, {}),
    "age_scale": ("flchain", FLCHAIN, {}),
}


def prepared(name):
    frame = tsm.example(name)
    i = np.arange(1, len(frame) + 1)
    if name == "pbc2":
        return frame.assign(died=frame.death == 2)
    if name == "flchain":
        return frame.assign(exit=frame.age + frame.futime / 365.25)[frame.futime > 0]
    return frame.assign(w=1 + i % 3 / 2, group=i % 20, psu=i % 3, layer=i % 7)


@pytest.mark.parametrize("name", FITS)
def test_agrees_with_r(name):
    data, roles, options = FITS[name]
    frame, expected = prepared(data), R[name]
    fit = tsm.fit(tsm.Cohort.from_frame(frame, **roles), "cox", draws=0, **options)
    assert_allclose(fit.coefficients().estimate, expected["coef"], rtol=1e-6)
    assert_allclose(fit.coefficients().se, expected["se"], rtol=1e-6)
    if "loglik" in expected:
        assert fit.statistics["log_likelihood"] == pytest.approx(expected["loglik"], abs=1e-6)
    if "survival" in expected:
        table = fit.predict_survival(frame[:1], expected["times"], start=expected["start"])
        assert_allclose(table.estimate, expected["survival"], atol=1e-7)


def test_terms_are_named_after_columns_and_levels(veteran):
    veteran["celltype"] = pd.Categorical(veteran.celltype, ["large", "squamous", "unused", "adeno", "smallcell"])
    terms = tsm.fit(tsm.Cohort.from_frame(veteran, **VETERAN), "cox", draws=0).coefficients().term
    assert terms.tolist() == ["karno", "age", "celltype[squamous]", "celltype[adeno]", "celltype[smallcell]", "trt"]


def test_three_subjects_by_algebra():
    """L = r / (2r + 1) * 1 / (r + 1), so r = 1 / sqrt(2)."""
    frame = pd.DataFrame({"time": [1, 2, 3], "event": [1, 1, 0], "x": [1, 0, 1]})
    fit, r = tsm.fit(tsm.Cohort.from_frame(frame, "time", "event", ["x"]), "cox", draws=0), 2**-0.5
    assert fit.hazard_ratio().estimate[0] == pytest.approx(r)
    assert fit.coefficients().se[0] == pytest.approx((2 * r / (2 * r + 1) ** 2 + r / (r + 1) ** 2) ** -0.5)
    jumps = np.array([0, 1 / (2 * r + 1), 1 / (r + 1)])
    assert_allclose(fit.predict_survival(frame[1:2], [0.5, 1, 2]).estimate, np.exp(-jumps.cumsum()))
    assert_allclose(fit.baseline_hazard().cumulative_hazard, jumps.cumsum()[1:] * r ** (2 / 3))
    assert fit.predict_hazard(frame[1:2], [1.5]).estimate[0] == pytest.approx(jumps.sum() / 3)


def test_events_at_time_zero_count_as_if_just_after_it(frame):
    frame.loc[:19, "time"] = 0.0
    at_zero, shifted = (tsm.fit(cohort_of(frame.assign(time=frame.time + k)), "cox", draws=0) for k in (0, 0.01))
    assert_allclose(at_zero.coefficients().estimate, shifted.coefficients().estimate)
    assert_allclose(
        at_zero.predict_survival(frame[:1], [0, 0.05]).estimate, shifted.predict_survival(frame[:1], [0, 0.06]).estimate
    )


def test_splitting_rows_changes_nothing(frame):
    whole = tsm.fit(cohort_of(frame, weights="weight"), "cox", draws=0)
    split = tsm.fit(cohort_of(split_rows(frame, 3), weights="weight", id="id", entry="entry"), "cox", draws=0)
    assert_allclose(split.coefficients()[["estimate", "se"]], whole.coefficients()[["estimate", "se"]])
    assert_allclose(split.survival_difference().estimate, whole.survival_difference().estimate)


@pytest.mark.parametrize("kind", ["bootstrap", "fold"])
def test_each_draw_is_the_weighted_fit(frame, kind):
    sample = sample_of(frame, entry="entry", strata="site")
    weights = WeightMatrix(sample, Draws(kind, 4, seed=3))
    hazards = Cox().fit(sample, weights).hazards
    rows = frame.iloc[sample.source.numpy()]
    for draw, weight in enumerate(weights[:].numpy()):
        alone = tsm.fit(cohort_of(rows.assign(w=weight), entry="entry", strata="site", weights="w"), "cox", draws=0)
        assert_allclose(
            hazards.score.coefficients[draw] / torch.tensor(sample.encoding.scales),
            alone.coefficients().estimate,
            atol=1e-5,
        )
        cumulative = hazards.cumulative_hazard(sample.profiles[::50], torch.tensor([2.0, 6.0]).double())[draw, ..., 0]
        survival = alone.predict_survival(rows[::50], [6.0], start=2.0).estimate
        assert_allclose((-cumulative.diff()).exp()[:, 0], survival, atol=1e-5)


def test_replicates_follow_their_own_baselines_between_knots():
    frame = mixed_frame(3000)
    sample = sample_of(frame.assign(time=frame.time + frame.weight / 100))
    weights = WeightMatrix(sample, Draws("bootstrap", 1, seed=0))
    hazards = Cox().fit(sample, weights).hazards
    assert len(hazards.baseline.times) > 1500 > 512 > hazards.baseline.totals.shape[1]
    rows = frame.assign(time=frame.time + frame.weight / 100).iloc[sample.source.numpy()]
    alone = tsm.fit(cohort_of(rows.assign(w=weights[:][1].numpy()), weights="w"), "cox", draws=0)
    times = np.linspace(0.5, 12, 40)
    survival = (-hazards.cumulative_hazard(sample.profiles[:1], torch.tensor(times))[1]).exp().ravel()
    assert_allclose(survival, alone.predict_survival(rows[:1], times).estimate, atol=3e-3)


@pytest.mark.parametrize("roles", [{}, {"weights": "weight", "cluster": "family", "design_strata": "site"}])
def test_replicate_intervals_match_the_analytic_error(roles):
    fit = tsm.fit(cohort_of(mixed_frame(1500), **roles), "cox", draws=1000)
    ratio, wald = fit.hazard_ratio(low={"a": 0}, high={"a": 1}).iloc[0], fit.coefficients().iloc[0]
    assert np.log(ratio.upper / ratio.lower) == pytest.approx(wald.upper - wald.lower, rel=0.12)


def test_a_diverging_coefficient_is_named(frame):
    frame["spared"] = (frame.event == 0) & (frame.index % 5 == 0)
    with pytest.warns(tsm.FitWarning, match=r"coefficient of 'spared' diverges"):
        fit = tsm.fit(cohort_of(frame, covariates=["age", "spared"]), "cox", draws=30)
    assert np.isinf(fit.coefficients().se).tolist() == [False, False, False, True]
    without = tsm.fit(cohort_of(frame[~frame.spared], covariates=["age"]), "cox", draws=0)
    assert_allclose(fit.coefficients().estimate[:3], without.coefficients().estimate, atol=1e-6)


def test_perfect_separation_by_a_continuous_exposure_is_named(frame):
    with pytest.warns(tsm.FitWarning, match=r"'a'.* diverges"):
        tsm.fit(cohort_of(frame.assign(a=-frame.time)), "cox", draws=0)


def test_replicates_that_fail_are_reported_and_kept(frame):
    frame["rare"] = frame.index.isin([frame[frame.event == 1].time.idxmax(), frame.time.idxmax()])
    with pytest.warns(tsm.FitWarning, match=r"of 100 replicates did not converge"):
        fit = tsm.fit(cohort_of(frame, covariates=["rare"]), "cox", draws=100)
    sample, weights = fit.analysis.weights.sample, fit.analysis.weights[1:]
    no_event = weights[:, (sample.x[:, 2] > 0) & (sample.event == 1)].sum(1) == 0
    assert set(no_event.nonzero()[:, 0].tolist()) <= set(fit.table("unconverged").draw)
    assert fit.statistics["unconverged_draws"] < 60
    assert len(fit.analysis.hazards.shift) == 101


def test_a_term_fixed_by_the_strata_is_named(frame):
    with pytest.raises(tsm.InputError, match="'north' does not vary"):
        tsm.fit(cohort_of(frame.assign(north=frame.site == "north"), covariates=["north"], strata="site"), "cox")
