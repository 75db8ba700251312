import numpy as np
import pytest
from numpy.testing import assert_allclose

import torchsurv_mix as tsm

from ..cohorts import cohort_of, mixed_frame


def test_the_area_is_the_person_time_and_the_series_lie_inside_it(frame):
    table = tsm.population_time(cohort_of(frame, entry="entry"), "sex", ratio=5)
    assert (table.series == "base").sum() == 5 * frame.event.sum()
    for sex, rows in frame.groupby("sex"):
        outline, cases, base = (
            table.query(f"group == '{sex}' and series == '{s}'") for s in ("population", "case", "base")
        )
        assert np.diff(outline.time) @ outline.height[:-1] == pytest.approx((rows.time - rows.entry).sum())
        assert_allclose(np.sort(cases.time), np.sort(rows.time[rows.event == 1]))
        shares = base.height / outline.height.to_numpy()[outline.time.searchsorted(base.time) - 1]
        assert 0 < shares.min() < shares.max() < 1
        assert shares.mean() == pytest.approx(0.5, abs=0.05)


def test_a_large_plot_is_thinned_and_says_so(tmp_path):
    frame = mixed_frame(20_000).assign(cause=lambda f: (f.event * (1 + f.family % 2)).map({0: 0, 1: "$a_$", 2: "b"}))
    table = tsm.population_time(cohort_of(frame, event="cause", causes=["$a_$", "b"], strata="site"), ratio=10)
    figure = tsm.plots.population_time(table)
    figure.savefig(tmp_path / "plot.png", dpi=40)
    assert [axes.get_title() for axes in figure.axes] == ["site: north", "site: south", "site: west"]
    assert 8000 < sum(len(line.get_xdata()) for axes in figure.axes for line in axes.lines) < 12_010
    labels, every = [text.get_text() for text in figure.legends[0].texts], -(-10 * frame.event.sum() // 6000)
    assert labels[::2] == ["Cause: $a_$ (1 in 3)", f"Base series (1 in {every})"]


def test_predicted_curves_name_their_rows_and_models(frame):
    tables = {
        m: tsm.fit(cohort_of(frame), m, draws=40).predict_incidence(frame[:2], [5, 1]) for m in ("casebase", "cox")
    }
    axes = tsm.plots.predicted_curves(tables, ["x", "y"], "Risk").axes[0]
    assert [text.get_text() for text in axes.get_legend().texts] == ["x, casebase", "y, casebase", "x, cox", "y, cox"]
    assert_allclose(axes.lines[3].get_ydata(), tables["cox"].estimate[[3, 2]])
    with pytest.raises(tsm.InputError, match="labels"):
        tsm.plots.predicted_curves(tables, ["x"])
