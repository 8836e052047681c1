"""The report's tables and its page, on reports whose figures are known."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from pages import verdict
from plants import linear_model

import mbctl
from mbctl.models.report import GAINS, PATHS, RELATIVE_GAINS, FitReport, Response, Trace
from mbctl.reports.responses import MOST_DRAWN, response_plots

WOOD_BERRY = [[12.8, -18.9], [6.6, -19.4]]


def response(driver, output, gain, lag, doubt):
    """A path with no lag integrates."""
    if not gain:
        return Response(driver=driver, output=output, kind="no effect", gain=0.0)
    times = np.linspace(0, 20 * (lag or 100), 100)
    values = gain * (1 - np.exp(-times / lag) if lag else times)
    return Response(
        driver=driver,
        output=output,
        kind="settles" if lag else "integrates",
        gain=float(gain),
        gain_interval=(gain - doubt, gain + doubt),
        time_constant=lag or None,
        dead_time=0.0,
        times=tuple(times),
        values=tuple(values),
        half_widths=tuple(np.abs(doubt * values / gain)),
    )


def trace(output):
    times, noise = np.arange(300) * 60.0, np.random.default_rng(0).normal(0, 0.1, 300)
    return Trace(
        output=output,
        times=tuple(times),
        measured=tuple(np.sin(times / 900) + noise),
        predicted=tuple(np.sin(times / 900)),
        innovations=tuple(noise),
        correlation=tuple(noise[:20]),
        chance=0.11,
    )


def report(gains, lags=600.0, doubt=0.1, disturbances=0, output="y{}", **fields):
    gains, lags = np.broadcast_arrays(gains, lags)
    responses = tuple(
        response(f"u{j}", output.format(i), float(gain), float(lags[i, j]), doubt)
        for (i, j), gain in np.ndenumerate(gains)
    )
    return FitReport(
        verdict="So it is.",
        responses=responses,
        inputs=tuple(f"u{j}" for j in range(gains.shape[1] - disturbances)),
        traces=tuple(trace(output.format(i)) for i in range(len(gains))),
        **fields,
    )


def relative_gains(report):
    (table,) = report.tables()[RELATIVE_GAINS]
    return np.array([row[1:] for row in table[1:]], float)


def test_the_relative_gain_array_is_that_of_the_literature_and_leaves_out_disturbances():
    found = relative_gains(report(np.c_[WOOD_BERRY, [3.8, 4.9]], disturbances=1))
    np.testing.assert_allclose(found, [[2.01, -1.01], [-1.01, 2.01]])


def test_with_more_inputs_than_outputs_each_row_sums_to_one_whatever_the_units():
    gains = np.c_[WOOD_BERRY, [3.8, 4.9]]
    found = relative_gains(report(gains))
    np.testing.assert_allclose(found.sum(1), 1, atol=0.015)
    rescaled = report(gains * [1, 1, 1000], ranges={"u2": (0, 0.001)})
    np.testing.assert_allclose(relative_gains(rescaled), found)


def test_a_level_is_paired_with_the_input_that_it_integrates():
    level = report([[5, 0.002], [1, 3]], [[60, 0], [60, 60]], doubt=1e-4)
    np.testing.assert_allclose(relative_gains(level), [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    "unclear",
    [report([[2.0]]), report([[1, 1], [1, 1.05]]), report(WOOD_BERRY, trust="no")],
)
def test_a_relative_gain_array_that_would_mean_nothing_is_left_out(unclear):
    assert RELATIVE_GAINS not in unclear.tables()


def test_the_tables_give_intervals_zeros_rates_and_times_that_read_well():
    tables = report([[2, 0], [0.5, -3]], [[600, 1], [0, 9000]], units={"y0": "K"}).tables()
    assert tables[GAINS] == [
        [("Output", "u0", "u1"), ("y0 [K]", "2 ± 0.1", "0"), ("y1", "0.5 ± 0.1 per s", "-3 ± 0.1")]
    ]
    assert [row[4] for row in tables[PATHS][0][1:]] == ["10 min", None, "2.5 h"]


def test_each_response_is_drawn_over_its_own_settling_time():
    (figure,) = response_plots(report([[1, 1, 1]], [[5, 600, 7200]]))
    for panel, unit, lag in zip(figure.axes, ("s", "min", "h"), (5, 10, 2), strict=True):
        assert panel.get_xlabel() == f"time [{unit}]" and 4 < panel.get_xlim()[1] / lag < 6


def test_a_large_plant_stays_readable():
    large = report(np.random.default_rng(0).normal(size=(20, 20)) + 9 * np.eye(20))
    assert max(map(len, str(large).splitlines())) < 100
    titles = [panel.get_title() for figure in response_plots(large) for panel in figure.axes]
    assert len(titles) == MOST_DRAWN and "+1 in u19\n→ y19" in titles


@pytest.mark.parametrize(
    ("trust", "tone"), [("yes", "good"), ("doubtful", "caution"), ("no", "bad")]
)
def test_the_page_has_the_tone_of_the_trust(trust, tone, tmp_path):
    report([[2.0]], output="<b>$y{}$</b>", trust=trust).to_html(tmp_path / "page.html")
    assert verdict(tmp_path / "page.html") == "So it is."
    page = (tmp_path / "page.html").read_text("utf-8")
    assert f'class="verdict {tone}"' in page and page.count("<img") == 3


def test_an_old_report_is_trusted_by_its_warnings_and_makes_a_page(tmp_path):
    assert FitReport().trust == "yes"
    assert msgspec.convert({"warnings": ["Noisy."]}, FitReport).trust == "doubtful"
    old = mbctl.load(Path(__file__).parent / "stored/format-1/linear.mbctl").report
    old.to_html(tmp_path / "page.html")
    assert verdict(tmp_path / "page.html") == old.verdict


def test_mpc_refuses_a_model_that_is_not_trusted_unless_it_explores():
    good = linear_model([[-0.2]], [[0.2]])
    bad = replace(good, report=FitReport(verdict="No: step u0.", trust="no"))
    with pytest.raises(mbctl.InputError, match=r"No: step u0\..*explore=True"):
        mbctl.MPC(bad, targets={"y0": 1})
    with pytest.raises(mbctl.InputError, match="step u0"):
        mbctl.MPC(good, targets={"y0": 1}).update(model=bad)
    mbctl.MPC(bad, targets={"y0": 1}, explore=True).update(model=bad)
