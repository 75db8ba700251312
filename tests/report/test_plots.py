import io

import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from ..cohorts import cohort_of, mixed_frame

NAME = r"$\notacommand$"


@pytest.fixture(scope="module")
def fit():
    frame = mixed_frame().rename(columns={"a": NAME})
    return tsm.fit(cohort_of(frame, exposures=[NAME, "b", "site", "sex"], covariates=["age"]), "cox", draws=40)


def test_the_forest_plot_draws_the_tables_numbers(fit):
    table = fit.hazard_ratio()
    bars, points = tsm.plots.contrasts(table).axes[0].collections
    assert_allclose(points.get_offsets()[:, 0], table.estimate)
    assert_allclose([segment[:, 0] for segment in bars.get_segments()], table[["lower", "upper"]])


def test_a_curve_draws_the_tables_numbers(fit):
    table = fit.exposure_response("b")
    assert_allclose(tsm.plots.exposure_response(table).axes[0].lines[-1].get_xydata(), table[["value", "estimate"]])


def test_names_stay_text_in_every_plot(fit):
    plots = tsm.plots
    for figure in (
        plots.contrasts(fit.survival_difference()),
        plots.exposure_response(fit.exposure_response(), "hazard_ratio"),
        plots.interaction(fit.interaction("site", NAME)),
        plots.interaction(fit.interaction(NAME, "sex")),
        plots.surface(fit.surface(NAME, "site")),
        plots.correlations(fit.table("correlations")),
    ):
        page = io.StringIO()
        figure.savefig(page, format="svg")
        assert NAME in page.getvalue()


def test_a_report_without_intervals_has_every_section(frame, tmp_path):
    page = tsm.fit(cohort_of(frame), "cox", draws=0).report(tmp_path / "report.html").read_text()
    for title in ("Who was analysed", "Contrasts", "Exposure-response curves", "Interactions", "Exposure correlations"):
        assert f"<h2>{title}</h2>" in page
    assert ">nan" not in page
