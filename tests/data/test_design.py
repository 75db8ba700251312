import numpy as np
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from ..cohorts import cohort_of, sample_of

DESIGN = {"weights": "weight", "cluster": "psu", "design_strata": "region"}


@pytest.fixture
def survey(frame):
    return frame.assign(region=frame.index % 10, psu=frame.index // 10 % 3)


def errors(frame, **changes):
    return tsm.fit(cohort_of(frame, **DESIGN | changes), "cox", draws=0).coefficients().se


@pytest.mark.parametrize(("lone", "merged"), [([2, 7], {7: 2}), ([4], {4: 5}), ([9], {9: 8})])
def test_strata_of_one_unit_are_merged(survey, lone, merged):
    survey = survey.assign(psu=survey.psu.mask(survey.region.isin(lone), 0))
    by_hand = survey.assign(psu=10 * survey.region + survey.psu, region=survey.region.replace(merged))
    with pytest.warns(tsm.FitWarning, match=f"{len(lone)} of the strata in 'region' had a single"):
        assert_allclose(errors(survey), errors(by_hand))


def test_a_subset_is_a_domain_that_keeps_the_design(survey):
    survey["age"] = survey.age.mask((survey.psu == 0) & (survey.region < 5), 30)
    subset, inside = (
        {"age": [">=40", "<70"], "site": ["north", "west"]},
        survey.age.between(40, 70) & (survey.site != "south"),
    )
    assert (cohort_of(survey, subset=subset).complete == inside).all()
    assert sample_of(survey, subset=subset, **DESIGN).design.sizes == (3,) * 10
    assert_allclose(errors(survey, subset=subset), errors(survey.assign(weight=survey.weight * inside)))
    with pytest.raises(tsm.InputError, match=r"'site' in 'subset'.*Did you mean 'north'"):
        cohort_of(survey, subset={"site": "nort"})


def test_a_subset_of_identifiers_is_not_passed_on(frame, tmp_path):
    frame = frame.assign(id=[f"person-{row}" for row in frame.index])
    fit = tsm.fit(cohort_of(frame, id="id", subset={"id": frame.id[:200]}), "cox", draws=0)
    assert fit.statistics["subjects"] == 200
    assert b"person-" not in fit.save(tmp_path / "model.ckpt").read_bytes()


def test_the_flow_counts_each_row_once(frame):
    frame.loc[:9, "a"], frame.loc[5:19, "age"] = np.nan, np.nan
    flow = cohort_of(frame).flow()
    assert flow[["left_out", "rows"]].to_numpy().tolist() == [[0, 300], [10, 290], [10, 280]]
    assert flow.events.iloc[-1] == frame.event[20:].sum()


def test_the_baseline_table_is_in_own_units_and_weighted(frame):
    table = cohort_of(frame, log=["age"]).describe().set_index(["group", "column", "level"])
    cases = frame[frame.event == 1]
    assert table.subjects["event", "", ""] == len(cases)
    assert table["median"]["event", "age", ""] == pytest.approx(cases.age.median())
    table = cohort_of(frame, weights="weight").describe().set_index(["group", "column", "level"])
    assert table.subjects["all", "sex", "m"] == (frame.sex == "m").sum()
    assert table.share["all", "sex", "m"] == pytest.approx(np.average(frame.sex == "m", weights=frame.weight))


def test_a_handful_of_cases_is_not_described(frame):
    table = cohort_of(frame.assign(event=frame.index < 3)).describe()
    assert table[table.group == "event"].subjects.tolist() == [3]
