import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import torchsurv_mix as tsm
from torchsurv_mix.layers.kernel_basis import column_bases

from ..cohorts import cohort_of, mixed_frame

pytestmark = pytest.mark.filterwarnings("ignore::torchsurv_mix.errors.FitWarning")


def with_effects(effect, log_shape=lambda f: 0.0, subjects=3000, columns="abcd"):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((subjects, len(columns))), columns=list(columns))
    frame["z"], frame["sex"] = rng.standard_normal(subjects), rng.choice(["f", "m"], subjects)
    onset = (rng.exponential(size=subjects) / np.exp(effect(frame))) ** np.exp(-log_shape(frame))
    frame["time"], frame["event"] = np.minimum(onset, 2), onset < 2
    return tsm.Cohort.from_frame(frame, "time", "event", list(columns), covariates=["z", "sex"])


def test_inclusion_finds_each_kind_of_term():
    cohort = with_effects(lambda f: 0.3 * f.a**2 + 0.3 * f.a * f.b + 0.3 * f.z**2, lambda f: 0.3 * np.tanh(f.c))
    fit = tsm.fit(cohort)
    chance = fit.inclusion().set_index(["kind", "term"]).probability
    assert (
        min(chance[term] for term in [("smooth", "a"), ("pair", "a x b"), ("time_varying", "c"), ("smooth", "z")]) > 0.8
    )
    assert max(chance["any", "d"], chance["pair", "b x c"], chance["time_varying", "a"]) < 0.5
    assert fit.statistics["sampling"] == "converged"
    assert fit.hazard_ratio().r_hat.max() < 1.05


def test_an_effect_through_a_weighted_sum_is_found():
    weights = np.array([3, -2, 2, 1, -3, 2, 1, -2]) / 6
    cohort = with_effects(lambda f: np.logaddexp(0, 2 * f[list("abcdefgh")] @ weights) / 2, columns="abcdefgh")
    chance = tsm.fit(cohort, draws=200, max_sweeps=0).inclusion().set_index(["kind", "term"]).probability
    assert chance["joint_smooth", "weighted sum"] > 0.9


@pytest.mark.parametrize(
    ("curve", "subjects", "error"),
    [(lambda a: 0.8 * (a > 0.2), 3000, 0.03), (lambda a: 0.4 * np.sin(3 * a), 10_000, 0.015)],
    ids=["a step is among the shapes", "a wave is not"],
)
def test_sharp_curves_are_followed(curve, subjects, error):
    fit = tsm.fit(with_effects(lambda f: curve(f.a), subjects=subjects, columns="a"), draws=200, max_sweeps=0)
    a = np.linspace(-2, 2, 20)
    survival = fit.predict_survival(pd.DataFrame({"a": a, "z": 0, "sex": "f"}), [1]).estimate
    assert np.sqrt(np.mean((survival - np.exp(-np.exp(curve(a)))) ** 2)) < error
    assert fit.inclusion().set_index(["kind", "term"]).probability["rough", "a"] > 0.9


def test_a_step_is_placed_closely_and_stays_level_beyond_the_data():
    fit = tsm.fit(with_effects(lambda f: 1.0 * (f.a > 0.38), columns="a"), draws=200, max_sweeps=0, time_varying=[])
    hazard = fit.predict_hazard(pd.DataFrame({"a": [0.25, 0.5, 30], "z": 0, "sex": "f"}), [1]).estimate
    assert_allclose(np.log(hazard), [0, 1, 1], atol=0.15)


def test_a_run_of_ties_at_a_detection_limit_leaves_no_step_empty():
    values = torch.tensor(np.random.default_rng(0).standard_normal((1, 2000))).clamp(min=0.2)
    bases = column_bases((values - values.mean()) / values.std())
    # The curves are orthonormal, so these are the steps' variances.
    assert_allclose(bases.steps.square().sum(-1), 1, atol=1e-6)


def test_effects_that_fade_together_share_a_term():
    cohort = with_effects(
        lambda f: 0.15 * f[list("abcdef")].sum(axis=1),
        lambda f: -0.04 * f[list("abcdef")].sum(axis=1),
        columns="abcdef",
    )
    chance = tsm.fit(cohort, draws=200, max_sweeps=0).inclusion().set_index(["kind", "term"]).probability
    assert chance["joint_time_varying", "weighted sum"] > 0.9
    assert chance.index.is_unique
    proportional = tsm.fit(cohort, time_varying=[], draws=40, warmup=10, max_sweeps=0)
    assert not proportional.inclusion().kind.str.contains("time_varying").any()


def test_a_pair_with_a_covariate_modifies_the_effect():
    cohort = with_effects(lambda f: 0.5 * f.a * (f.sex == "m"), columns="ab")
    fit = tsm.fit(cohort, pairs=[["a", "sex"]], draws=200, max_sweeps=0)
    ratios = [
        fit.hazard_ratio(low={"a": -0.5}, high={"a": 0.5}, population=pd.DataFrame({"z": [0], "sex": sex}))
        for sex in "fm"
    ]
    assert_allclose([np.log(table.estimate[0]) for table in ratios], [0, 0.5], atol=0.12)


def test_the_baseline_is_smooth_and_follows_a_weibull_hazard():
    fit = tsm.fit(with_effects(lambda f: 0 * f.a - 0.7, lambda f: np.log(2), columns="a"), draws=200, max_sweeps=0)
    edges = fit.analysis.hazards.knots.numpy()
    middles = (edges[1:] + edges[:-1]) / 2
    hazard = fit.predict_hazard(pd.DataFrame({"a": [0], "z": 0, "sex": "f"}), middles).estimate
    assert_allclose(hazard, 2 * middles * np.exp(-0.7), rtol=0.2)
    assert (np.diff(hazard) > 0).all()


@pytest.mark.parametrize("model", ["anova_gp", "bkmr", "gp"])
def test_intervals_do_not_shrink_when_clusters_repeat_their_rows(frame, model):
    copies = frame.loc[frame.index.repeat(4)].rename_axis("person").reset_index()

    def widths(cohort):
        fit = tsm.fit(
            cohort, model, draws=600, bins=8, **{"steps": 15} if model == "gp" else {"max_sweeps": 0, "thin": 1}
        )
        ratio, survival = fit.hazard_ratio(time=3).iloc[1], fit.exposure_response("a", [0], time=3).iloc[0]
        return np.log(ratio.upper / ratio.lower), survival.upper - survival.lower

    ratios = np.divide(widths(cohort_of(copies, cluster="person")), widths(cohort_of(frame)))
    # Ignoring the clusters would halve them. bkmr takes the largest design effect, so it errs wide.
    assert ((ratios > 0.7) & (ratios < 1.5)).all()


@pytest.mark.parametrize("model", ["anova_gp", "gp"])
def test_matched_sets_do_not_inflate_the_effect(model):
    frame = mixed_frame(1500)
    cohort = cohort_of(frame.assign(time=frame.time + 1, pair=frame.index // 2), strata="pair")
    ratios = [
        tsm.fit(cohort, name, **options).hazard_ratio(["a"]).estimate[0]
        for name, options in (("cox", {"draws": 0}), (model, {"draws": 80}))
    ]
    assert np.log(ratios[1]) == pytest.approx(np.log(ratios[0]), abs=0.12)


def test_too_many_terms_are_refused_before_any_work():
    frame = mixed_frame(50)
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 300))).add_prefix("x")
    with pytest.raises(tsm.InputError, match=r"limit is 7,000.*'pairs'"):
        tsm.fit(cohort_of(frame.join(wide), exposures=list(wide)))
