import numpy as np
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from ..cohorts import cohort_of
from .penalised import R


def test_agrees_with_coxph_on_quartile_scores(veteran):
    cohort = tsm.Cohort.from_frame(veteran, "time", "status", ["karno", "diagtime", "age"], covariates=["trt"])
    fit, theirs = tsm.fit(cohort, "qgcomp", draws=0), np.array(R["quartiles"]["coef"])
    table, weights = fit.coefficients(), fit.table("weights")
    assert table.term.tolist() == ["mixture", "karno", "diagtime", "age", "trt"]
    assert_allclose(table.estimate, [theirs[:3].sum(), *theirs], atol=1e-6)
    assert table.se[0] == pytest.approx(R["quartiles"]["joint_se"])
    assert_allclose(weights.weight * weights.partial_effect, theirs[:3], atol=1e-6)
    assert_allclose(weights.groupby("direction").weight.sum(), 1)
    assert ((weights.direction == "positive") == (theirs[:3] > 0)).all()


@pytest.mark.parametrize("weights", [None, "weight"])
def test_the_interquartile_contrast_is_two_steps(frame, weights):
    fit = tsm.fit(cohort_of(frame, weights=weights), "qgcomp", draws=0)
    step = fit.statistics["hazard_ratio_per_quantile"]
    assert fit.hazard_ratio(low=0.25, high=0.5).estimate[0] == pytest.approx(step)
    assert fit.hazard_ratio().estimate[0] == pytest.approx(step**2)


def test_coinciding_quantiles_merge_with_a_warning(frame):
    frame["a"] = frame.a.clip(lower=frame.a.quantile(0.4))
    with pytest.warns(tsm.FitWarning, match="Quantiles of 'a' coincide"):
        fit = tsm.fit(cohort_of(frame, exposures=["a", "b", "sex"], covariates=["age"]), "qgcomp", draws=0)
    assert fit.table("weights").groups.tolist() == [3, 4, 2]


def test_a_categorical_exposure_is_refused(frame):
    with pytest.raises(tsm.InputError, match="'site' is categorical"):
        tsm.fit(cohort_of(frame, exposures=["a", "site"]), "qgcomp")
