import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from ..cohorts import ROLES, cohort_of

FORMS = {
    "plain": lambda f: f.to_csv(index=False),
    "tabs": lambda f: f.to_csv(index=False, sep="\t"),
    "spaces": lambda f: f.to_csv(index=False, sep=" "),
    "decimal commas": lambda f: f.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda f: f.to_csv(index=False, decimal=","),
    "windows": lambda f: "\ufeff" + f.to_csv(index=False, lineterminator="\r\n"),
    "title": lambda f: "Study of time and event, by age\n\n" + f.to_csv(index=False),
    "empty rows": lambda f: f.to_csv(index=False).replace("\n", "\n\n,,,,\n"),
    "capitals": lambda f: f.rename(columns=str.upper).to_csv(index=False),
    "padding": lambda f: f.to_csv(index=False).replace(",", " , "),
    "row names": lambda f: f.to_csv(),
}


def read(tmp_path, text, **keywords):
    path = tmp_path / "cohort.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return tsm.read_cohort(path, **ROLES | keywords)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, frame, form):
    cohort, clean = read(tmp_path, FORMS[form](frame)), cohort_of(frame)
    assert_allclose(cohort.values, clean.values)
    assert_allclose(cohort.exit, clean.exit)
    assert (cohort.event == clean.event).all()
    assert cohort.levels == clean.levels


def test_missing_marks_are_gaps_but_none_is_a_level(tmp_path):
    cohort = read(tmp_path, "time,event,a,b,age,sex\n1,1,NA,2,3,None\n2,0,1,.,3,Some\n3,1,1,2,4,None\n")
    assert cohort.complete.tolist() == [False, False, True]
    assert cohort.levels["sex"] == ["None", "Some"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("time,event,a,b,age,sex\n", "no rows"),
        ("time,event,a,b,aeg,sex\n1,1,1,1,1,f\n", "Unknown column 'age'"),
        ("time,event,a,b,age,sex,a\n1,1,1,1,1,f,2\n", "'a' appears more than once"),
        ("Title\ntime,event,a,b,age,sex\n1,1,1,1,1,f\n\n-2,1,1,1,1,f\n", "'time' is negative.*line 5"),
        ("time,event,a,b,age,sex\n1,1,1,1,1,f\n1,1,1,5,1,1,f\n", "more cells than its header"),
        ("time,event,a,b,age,sex\n1,1,1,5,1,1,f\n1,1,1,1,1,f\n", "more cells than its header"),
        ('time,event,a,b,age,sex\n"1,234",1,1,1,1,f\n', "'time' is ambiguous.*'decimal'"),
        ("time;event;a;b;age;sex\n1.234;1;1,5;1;1;f\n", "'time' has a point"),
        ("time,event,a,b,age,sex\n1,1,1,1,1,f\xe9\n".encode("cp1252"), "not utf-8.*'encoding'"),
    ],
)
def test_an_unreadable_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(tsm.InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(("decimal", "time"), [(",", 1.234), (".", 1234)])
def test_the_decimal_option_settles_an_ambiguous_comma(tmp_path, decimal, time):
    assert read(tmp_path, 'time,event,a,b,age,sex\n"1,234",1,1,1,1,f\n', decimal=decimal).exit[0] == time
