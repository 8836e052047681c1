"""A model's own report as a page."""

from mbctl.files import PathLike
from mbctl.models.report import ERRORS, GAINS, PATHS, RANGES, RELATIVE_GAINS, STRUCTURE, FitReport
from mbctl.reports.page import Section, Tone, write_page
from mbctl.reports.responses import MOST_DRAWN, response_plots
from mbctl.reports.traces import prediction_plots, residual_plots

_PREDICTIONS, _RESIDUALS, _RESPONSES = "Predicted against measured", "Residuals", "Step responses"
_TONES: dict[str | None, Tone] = {"yes": "good", "doubtful": "caution", "no": "bad"}
# The sections come in this order.
_TEXTS = {
    _PREDICTIONS: (
        "The model runs freely on the logged inputs and disturbances. Loads that nobody measured "
        "move the readings away from it."
    ),
    ERRORS: "On parts of the log that were left out of training. It includes the readings' noise.",
    GAINS: (
        "The lasting change in each output for one unit of each input or disturbance, at the log's "
        "usual operating point. Intervals are 95 %. A path that integrates has a gain per second."
    ),
    RELATIVE_GAINS: (
        "Near 1, an input and an output make a loop that the others hardly disturb. A negative "
        "entry changes sign when the other loops close, and a large one means that small errors in "
        "the gains matter. Where the array is not square, it is that of the pseudo-inverse, with "
        "each input scaled by its range."
    ),
    _RESPONSES: "At the log's usual operating point, each over its own time. Bands are 95 %.",
    PATHS: (
        "The time constant and dead time are those of the first-order lag that passes through "
        "28 % and 63 % of the response. Paths with no effect are left out."
    ),
    _RESIDUALS: (
        "Each reading less its prediction from one sample before. If the model has left nothing "
        "unexplained, they are noise, and 95 % of their autocorrelations lie in the shaded band."
    ),
    RANGES: "Outside it the model is a guess.",
    STRUCTURE: "",
}


def write_report(path: PathLike, report: FitReport) -> None:
    written = not report.verdict and report.trust == "yes"
    write_page(
        path,
        title="Can I control with this model?",
        verdict=report.headline,
        tone="neutral" if written else _TONES[report.trust],
        warnings=report.warnings,
        sections=report_sections(report),
    )


def report_sections(report: FitReport) -> list[Section]:
    tables, texts = report.tables(), dict(_TEXTS)
    figures = {
        _PREDICTIONS: prediction_plots(report),
        _RESPONSES: response_plots(report),
        _RESIDUALS: residual_plots(report),
    }
    if sum(each.kind != "no effect" for each in report.responses) > MOST_DRAWN:
        texts[_RESPONSES] += f" These are the {MOST_DRAWN} strongest paths."
    return [
        Section(
            heading=heading,
            text=text,
            tables=tables.get(heading, ()),
            figures=figures.get(heading, ()),
        )
        for heading, text in texts.items()
        if tables.get(heading) or figures.get(heading)
    ]
