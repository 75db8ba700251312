import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

BEGAN = pd.to_datetime(["2019-01-31", "2020-02-03", "2020-12-25"])
ENDED = pd.to_datetime(["2019-03-01", "2020-03-02", "2021-12-25"])
DAYS = [29, 28, 365]
SPELLINGS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d%b%Y",
    "%B %d, %Y",
    "%d %b %Y 00:00",
    "%Y%m%d",
]


def cohort(began, ended, event=(1, 0, 1), **keywords):
    frame = pd.DataFrame({"began": began, "ended": ended, "event": event, "a": [1, 2, 3], "id": [1, 1, 2]})
    frame = frame.assign(born=pd.Timestamp("1970-01-31"), age=[50, 60, 70.5])
    return tsm.Cohort.from_frame(frame, "ended", "event", ["a"], **{"entry": "began"} | keywords)


@pytest.mark.parametrize("layout", SPELLINGS)
def test_follow_up_from_a_file_with_a_pair_of_dates(tmp_path, layout):
    frame = pd.DataFrame({"began": BEGAN.strftime(layout), "ended": ENDED.strftime(layout), "died": 1, "a": [1, 2, 3]})
    frame.to_csv(tmp_path / "a.csv")
    read = tsm.read_cohort(tmp_path / "a.csv", entry="began", time="ended", event="died", exposures=["a"])
    assert read.exit.tolist() == DAYS
    assert not read.entry.any()


def test_dates_as_objects_and_durations():
    assert cohort(BEGAN.date, ENDED.tz_localize("UTC")).exit.tolist() == DAYS
    assert_allclose(cohort(BEGAN, ENDED - BEGAN, entry=None, time_unit="weeks").exit, np.array(DAYS) / 7)


def test_a_spreadsheets_numbers_for_dates_count_from_their_origin():
    assert cohort([43496, 43864, 44190], [43525, 43892, 44555], origin="began").exit.tolist() == DAYS
    assert cohort(43496, [43525] * 3, origin="began", time_unit="weeks").exit[0] == 29 / 7
    assert cohort(43496, [43525] * 3, entry_age="age", time_unit="days").exit[0] == 50 + 29 / 365.25


def test_a_subjects_rows_count_from_its_first_entry():
    rows = cohort(BEGAN, ENDED, (0, 1, 1), id="id")
    assert (rows.entry.tolist(), rows.exit.tolist()) == ([0, 368, 0], [29, 396, 365])


def test_age_as_the_time_scale():
    from_birth = cohort(BEGAN, ENDED, origin="born", time_unit="years")
    assert_allclose(from_birth.entry[0], 49, atol=0.001)
    assert_allclose(from_birth.exit - from_birth.entry, np.array(DAYS) / 365.25)
    from_age = cohort(0, [6, 12, 18], entry=None, entry_age="age", time_unit="months")
    assert (from_age.entry.tolist(), from_age.exit.tolist()) == ([50, 60, 70.5], [50.5, 61, 72])
    assert_allclose(cohort(BEGAN, ENDED, entry_age="age").exit[2], 70.5 + 365 / 365.25)


def test_ambiguous_dates_need_their_format():
    began, ended = ["01/02/2020"] * 3, ["03/02/2020"] * 3
    with pytest.raises(tsm.InputError, match=r"is ambiguous.*'date_format'"):
        cohort(began, ended)
    assert cohort(began, ended, date_format="%d/%m/%Y").exit[0] == 2
    assert cohort(began, ended, date_format="%m/%d/%Y").exit[0] == 60


@pytest.mark.parametrize(
    ("began", "ended", "keywords", "message"),
    [
        (ENDED, BEGAN, {}, "'ended' is before its entry.*2019-01-31"),
        (BEGAN, ["2021-01-01", "2021-02-30", "2022-01-01"], {}, "'ended' is not a date.*row 1"),
        (BEGAN, ["13/01/2022", "14/01/2022", "01/13/2022"], {}, "'ended' is not a date.*row 2"),
        (BEGAN, ["31/01/22"] * 3, {}, "four-digit year"),
        (43496, [43525, 43892, 44555], {}, "spreadsheet's numbers for dates.*origin='began'"),
        (BEGAN, ENDED, {"entry_age": "age", "id": "id", "event": (0, 1, 1)}, "'age' changes within a subject"),
        (BEGAN, [1, 2, 3], {}, "'began' holds dates"),
        (0, [1, 2, 3], {"entry_age": "age"}, "'time_unit'"),
        (BEGAN, ENDED, {"time_unit": "decades"}, "'time_unit' must be"),
        (BEGAN, [ENDED[0], None, None], {"event": (1, 0, 0)}, "'ended' is empty.*censored"),
    ],
)
def test_bad_dates_are_named(began, ended, keywords, message):
    with pytest.raises(tsm.InputError, match=message):
        cohort(began, ended, **keywords)
