"""Estimands, validation and the report of fits to histories."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm
from torchsurv_mix.cli.main import main

from ..cohorts import LIMITS, cohort_of, mixed_frame

SIMULATION = tsm.simulate("lagged_mixture", subjects=3000, periods=20, interaction=0)
FRAME, HISTORY = SIMULATION.frame, SIMULATION.history
DAYS = np.arange(-12, 20)


@cache
def fitted():
    return tsm.fit(SIMULATION.cohort, "distributed_lag", form="wce", max_lag=12, draws=300)


def one_history(x1, ids=(0,)):
    return pd.concat([pd.DataFrame({"id": id_, "day": DAYS, "x1": x1, "x2": 0.0, "x3": 0.0}) for id_ in ids])


def test_the_mixture_contrast_holds_quantiles_of_the_measurements_throughout():
    line = fitted().hazard_ratio().iloc[1]
    followed = HISTORY[HISTORY.day < FRAME.time.to_numpy()[HISTORY.id]]
    assert_allclose([line.low, line.high], np.quantile(followed.x1, [0.25, 0.75]))
    assert np.log(line.estimate) == pytest.approx(fitted().lag_response("x1", line.high, line.low).estimate.sum())


def test_critical_windows_are_where_each_exposure_acts():
    curves, windows = fitted().lag_response(value=1, reference=0), fitted().critical_windows(value=1, reference=0)
    assert ((curves.band_lower < curves.lower) & (curves.upper < curves.band_upper)).all()
    assert windows.exposure.tolist() == ["x1", "x2"]
    for window, peak in zip(windows.itertuples(), (1, 8), strict=True):
        inside = curves[(curves.exposure == window.exposure) & curves.lag.between(window.first_lag, window.last_lag)]
        assert peak - 4 <= window.first_lag <= peak <= window.last_lag <= peak + 4
        assert (inside.band_lower > 0).all()
        assert np.log(window.estimate) == pytest.approx(inside.estimate.sum())
    assert fitted().critical_windows("x3").empty


def test_slices_are_lines_of_the_surface():
    surface = fitted().partial_effect("x2", [-1, 2], reference=0.5)
    part = fitted().partial_effect("x2", 2, lags=[9, 3], reference=0.5)
    assert_allclose(part[LIMITS], surface.set_index(["value", "lag"]).loc[[(2, 9), (2, 3)], LIMITS])
    with pytest.raises(tsm.InputError, match="Lag 13 is not in the window"):
        fitted().partial_effect(lags=[13])


def test_history_contrasts_match_predictions_and_the_truth():
    pulse, rows, times = np.where((DAYS >= 2) & (DAYS < 8), 1.5, 0.0), FRAME[:40], [2, 5, 12, 20]
    high, low = one_history(pulse), {"x1": 0, "x2": 0, "x3": 0}
    ratio = fitted().history_hazard_ratio(high, low, times)
    truth = np.divide(*(SIMULATION.hazards(FRAME[:1], one_history(x1))[0] for x1 in (pulse, 0.0)))
    assert ratio.estimate[0] == pytest.approx(1)
    assert_allclose(np.log(ratio.estimate), np.log(truth[np.subtract(times, 1)]), atol=0.15)
    sides = [fitted().predict_survival(rows, times, history=one_history(x1, rows.id)) for x1 in (pulse, 0.0)]
    difference = fitted().history_survival_difference(high, low, times, population=rows)
    assert_allclose(
        difference.estimate, (sides[0].estimate - sides[1].estimate).groupby(sides[0].time).mean(), atol=1e-9
    )
    assert difference.upper.iloc[-1] < 0


def test_predictions_say_when_a_history_is_missing_late_or_far_out():
    history = HISTORY[(HISTORY.id == 0) | ((HISTORY.id == 1) & (HISTORY.day > 3)) | (HISTORY.id == 3)]
    with pytest.warns(tsm.FitWarning) as caught:
        table = fitted().predict_survival(FRAME[:4], 10, history=history.assign(x1=history.x1 + 30 * (history.id == 3)))
    assert sorted(str(item.message)[:17] for item in caught) == ["1 histories begin", "1 incomplete rows"]
    assert table.estimate.isna().tolist() == [False, False, True, False]
    assert table.extrapolated.tolist() == [False, False, False, True]


def test_forecasts_are_scored_from_what_was_known_and_the_likelihood_as_it_unfolded():
    frame, history = FRAME[:500], HISTORY[HISTORY.id < 500]

    def scores(changed):
        roles = {"covariates": ["confounder"], "id": "id", "history_time": "day"}
        history_ = history.assign(x1=history.x1.mask(changed, 2.0))
        cohort = tsm.Cohort.from_frame(frame, "time", "event", SIMULATION.exposures, history_, **roles)
        return fitted().evaluate(cohort, [10], start=4).groupby("metric").estimate.sum()

    plain, future = scores(history.day > 99), scores(history.day > 4)
    assert_allclose(scores(history.day >= np.maximum(frame.time.to_numpy()[history.id], 5)), plain)
    assert_allclose(future.drop("log_likelihood"), plain.drop("log_likelihood"))
    assert future["log_likelihood"] < plain["log_likelihood"] - 0.1
    assert abs(fitted().residuals().residual.mean()) < 1e-3


def test_cross_validation_prefers_the_true_window():
    cohort = tsm.simulate("wce", periods=20).cohort
    short, true = (
        tsm.cross_validate(cohort, "distributed_lag", 3, metrics="log_likelihood", form="wce", max_lag=lag).estimate[0]
        for lag in (1, 12)
    )
    assert true > short + 0.02


def test_what_needs_one_value_for_each_subject_is_refused():
    fit = fitted()
    for call in (
        fit.proportional_hazards_test,
        lambda: fit.partial_dependence("x1"),
        lambda: fit.evaluate(metrics="importance"),
    ):
        with pytest.raises(tsm.InputError, match="histor"):
            call()
    cox = tsm.fit(cohort_of(mixed_frame()), "cox", draws=0)
    for call in (cox.lag_response, lambda: cox.predict_survival(mixed_frame(), 1, history=HISTORY)):
        with pytest.raises(tsm.InputError, match="needs a fit of 'distributed_lag'"):
            call()


def test_the_command_line_fits_reports_and_predicts(tmp_path):
    small = tsm.simulate("wce", subjects=400, periods=12, max_lag=4)
    small.frame.to_csv(tmp_path / "people.csv", index=False)
    small.history.to_csv(tmp_path / "doses.csv", index=False)
    files = [f"data.path={tmp_path / 'people.csv'}", f"data.history={tmp_path / 'doses.csv'}"]
    roles = ["data.time=time", "data.event=event", "data.id=id", "data.history_time=day", "data.exposures=[x1]"]
    model = ["model=distributed_lag", "model.max_lag=4", "draws=100"]
    assert main(["fit", *files, *roles, *model, f"out={tmp_path / 'run'}"]) == 0
    page = (tmp_path / "run" / "report.html").read_text()
    for title in ("When the exposures matter", "Critical windows", "Dose and lag", "Two histories", "The lag window"):
        assert title in page
    checkpoint = tmp_path / "run" / "model.ckpt"
    assert main(["predict", *files, f"checkpoint={checkpoint}", "times=[6]", f"out={tmp_path / 'new'}"]) == 0
    expected = tsm.load(checkpoint).predict_survival(small.frame, [6], history=small.history)
    assert_allclose(pd.read_csv(tmp_path / "new" / "predictions.csv").estimate, expected.estimate, atol=1e-5)
