import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from ..cohorts import cohort_of, split_rows


def with_cell(frame, name, value):
    column = frame[name].astype(object if isinstance(value, str) else float)
    column[17] = value
    return frame.assign(**{name: column})


def slopes(cohort):
    return tsm.fit(cohort, "cox", draws=0).coefficients().estimate


@pytest.mark.parametrize(
    ("name", "value", "roles", "message"),
    [
        ("time", -2, {}, r"'time' is negative in 1 row \(first: row 17, -2.0\)"),
        ("entry", -1, {"entry": "entry"}, "'entry' is negative.*row 17"),
        ("entry", 99, {"entry": "entry"}, "'time' is before its entry.*row 17"),
        ("time", np.inf, {}, "'time' is infinite.*row 17"),
        ("a", -np.inf, {}, "'a' is infinite.*row 17"),
        ("age", 0, {"log": ["age"]}, "'age' is zero or negative.*row 17"),
        ("a", ">0.05", {}, "'a' is not a number.*row 17, '>0.05'"),
        ("time", "lost", {}, "'time' is not a number.*row 17"),
        ("weight", -1, {"weights": "weight"}, "'weight' is negative.*row 17"),
        ("event", 2, {}, "'event' holds '0', '1', '2', not 0/1.*'causes'"),
        ("sex", "M", {}, "'sex' has levels that differ only in letter case"),
    ],
)
def test_a_bad_cell_is_named(frame, name, value, roles, message):
    with pytest.raises(tsm.InputError, match=message):
        cohort_of(with_cell(frame, name, value), **roles)


@pytest.mark.parametrize(
    ("columns", "roles", "message"),
    [
        ({}, {"covariates": ["agee"]}, "Unknown column 'agee'. Did you mean 'age'"),
        ({}, {"covariates": ["a"]}, "'a' is in 'exposures' and in 'covariates'"),
        ({}, {"log": ["weight"]}, "'log'.*'weight'"),
        ({}, {"exposures": []}, "'exposures' is required"),
        ({}, {"stratas": "site"}, "Did you mean 'strata'"),
        ({"event": 0}, {}, "'event' has no events"),
        ({"b": 3.0}, {}, "'b' is constant"),
        ({"b": np.nan}, {}, "No row is complete.*'b'"),
        ({"id": 1}, {"id": "id"}, "'id' has overlapping follow-up"),
        ({"event": lambda f: f.event + 1}, {}, "not 0/1"),
        ({"event": lambda f: f.event + 1}, {"causes": [2]}, "no 0.*'censored'"),
        ({}, {"causes": [1, 3]}, "no events of cause '3'"),
        ({"age": lambda f: f.age.astype(str)}, {}, "'age' holds numbers as text"),
        ({"time": pd.Timestamp("2020-01-01")}, {}, "'time' holds dates"),
    ],
)
def test_a_bad_cohort_is_refused(frame, columns, roles, message):
    with pytest.raises(tsm.InputError, match=message):
        slopes(cohort_of(frame.assign(**columns), **roles))


@pytest.mark.parametrize("dtype", [bool, float, "Int64", "boolean", str, "category"])
def test_event_types_give_the_same_fit(frame, dtype):
    assert_allclose(slopes(cohort_of(frame.astype({"event": dtype}))), slopes(cohort_of(frame)))


def test_event_words_and_empty_cells_can_be_named(frame):
    words = frame.assign(event=np.where(frame.event, "died", None))
    assert_allclose(slopes(cohort_of(words, causes=["died"], censored=[None])), slopes(cohort_of(frame)))
    with pytest.raises(tsm.InputError, match=r"is empty.*'censored'"):
        cohort_of(words, causes=["died"])


def test_unlisted_causes_compete_as_other(frame):
    cohort = cohort_of(frame.assign(event=frame.event * (1 + frame.family % 3)), causes=[2])
    assert cohort.causes == ["2", "other"]
    assert (cohort.event == frame.event * np.where(frame.family % 3 == 1, 1, 2)).all()


def test_incomplete_rows_are_counted_and_unused_gaps_cost_nothing(frame):
    frame.loc[:4, "a"] = np.nan
    frame.loc[3:9, "sex"] = None
    frame.loc[:200, "weight"] = np.nan
    fit = tsm.fit(cohort_of(frame), "cox", draws=0)
    assert fit.table("exclusions").to_numpy().tolist() == [["a", "missing", 5], ["sex", "missing", 7]]
    assert fit.statistics["rows_left_out"] == 10
    assert_allclose(fit.coefficients().estimate, slopes(cohort_of(frame[10:])))


def test_a_logged_column_is_modelled_as_its_log(frame):
    assert_allclose(slopes(cohort_of(frame.assign(a=np.exp(frame.a)), log=["a"])), slopes(cohort_of(frame)))


def test_numeric_codes_can_be_categories(frame):
    coded = frame.assign(site=frame.site.map({"north": 2, "south": 9, "west": 10}))
    fit = tsm.fit(cohort_of(coded, covariates=["site"], categorical=["site"]), "cox", draws=0)
    assert fit.coefficients().term.tolist()[2:] == ["site[9]", "site[10]"]
    assert_allclose(fit.coefficients().estimate, slopes(cohort_of(frame, covariates=["site"])))


def test_times_equal_up_to_rounding_are_tied(frame):
    assert_allclose(slopes(cohort_of(frame.assign(time=frame.time + frame.age - frame.age))), slopes(cohort_of(frame)))


def test_subjects_rows_must_be_consistent(frame):
    rows = split_rows(frame, 3)
    with pytest.raises(tsm.InputError, match="after the subject's event"):
        cohort_of(rows.assign(event=1), id="id", entry="entry")
    with pytest.raises(tsm.InputError, match="'family' changes within a subject"):
        cohort_of(rows.assign(family=rows.index), id="id", entry="entry", cluster="family")


def test_a_closing_row_of_no_length_gives_its_event_to_the_row_before(frame):
    rows = frame.assign(id=frame.index, entry=0.0)
    closed = pd.concat([rows.assign(event=0), rows.assign(entry=rows.time)])
    assert_allclose(slopes(cohort_of(closed, id="id", entry="entry")), slopes(cohort_of(frame)))


def test_the_users_frame_is_not_changed_or_shared(frame):
    before, cohort = frame.copy(), cohort_of(frame, weights="weight")
    expected = slopes(cohort)
    assert frame.equals(before)
    frame.loc[:, ["a", "weight", "time"]] = 1.0
    assert_allclose(slopes(cohort), expected)
