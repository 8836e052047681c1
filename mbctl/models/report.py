"""What `fit` found out about a model: can one control with it? It is saved with the model."""

from typing import Literal

import msgspec

from mbctl.files import PathLike
from mbctl.wording import Table, aligned

ERRORS, RESPONSES, RANGES = "Held-out free-run RMSE", "Step responses", "Range of the data"

Trust = Literal["yes", "doubtful", "no"]


class Response(msgspec.Struct, frozen=True, kw_only=True):
    """An output's answer to a unit step in a driver, at the usual operating point.

    An integrating pair's `gain` is per second. Figures that the answer does not have are None.
    `gain_interval` is a 95 % interval, and `half_widths` give the 95 % band about `values`.
    """

    driver: str
    output: str
    kind: str  # "settles", "integrates", "no effect" or "does not settle"
    gain: float | None = None
    gain_interval: tuple[float, float] | None = None
    time_constant: float | None = None
    dead_time: float | None = None
    times: tuple[float, ...] = ()
    values: tuple[float, ...] = ()
    half_widths: tuple[float, ...] = ()


class Trace(msgspec.Struct, frozen=True, kw_only=True):
    """One output beside the model's account of it, thinned to some hundred points.

    `times` are seconds, with the episodes end to end. `predicted` is the free run, and
    `innovations` are the one-step prediction errors. `correlation` is their autocorrelation at
    lags of 1, 2, ... samples, which for white noise is within `chance` of zero 95 % of the time.
    """

    output: str
    times: tuple[float, ...] = ()
    measured: tuple[float, ...] = ()
    predicted: tuple[float, ...] = ()
    innovations: tuple[float, ...] = ()
    correlation: tuple[float, ...] = ()
    chance: float = 0.0


class FitReport(msgspec.Struct, frozen=True, kw_only=True):
    """`rmse` and `linear_rmse` are free-run errors on data that was held out from training.

    `trust` says whether one can control with the model, and `verdict` says why. `MPC` refuses
    "no". Where none is given, as in a file of format 1, it is "doubtful" if there are warnings
    and otherwise "yes". `inputs` names the drivers that a controller moves.
    """

    verdict: str = ""
    trust: Trust | None = None
    choices: dict[str, str] = {}
    rmse: dict[str, float] = {}
    linear_rmse: dict[str, float] = {}
    responses: tuple[Response, ...] = ()
    ranges: dict[str, tuple[float, float]] = {}
    units: dict[str, str] = {}
    warnings: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    traces: tuple[Trace, ...] = ()

    def __post_init__(self) -> None:
        if self.trust is None:
            msgspec.structs.force_setattr(self, "trust", "doubtful" if self.warnings else "yes")

    @property
    def headline(self) -> str:
        return self.verdict or "This model was written, not fitted."

    def tables(self) -> dict[str, Table]:
        """By heading."""
        units = self.units
        tables: dict[str, Table] = {
            ERRORS: [
                ("Output", "This model", "A linear model", "Unit"),
                *(
                    (name, e, self.linear_rmse[name], units.get(name))
                    for name, e in self.rmse.items()
                ),
            ],
            RESPONSES: [
                ("Step in", "Output", "Gain", "Unit", "Time constant [s]", "Dead time [s]", "Kind"),
                *(
                    (
                        r.driver,
                        r.output,
                        r.gain,
                        self._gain_unit(r),
                        r.time_constant,
                        r.dead_time,
                        r.kind,
                    )
                    for r in self.responses
                ),
            ],
            RANGES: [
                ("Signal", "From", "To", "Unit"),
                *((name, *ends, units.get(name)) for name, ends in self.ranges.items()),
            ],
            "Structure": [("Choice", "Value"), *self.choices.items()],
        }
        return {heading: table for heading, table in tables.items() if len(table) > 1}

    def _gain_unit(self, response: Response) -> str:
        output, driver = self.units.get(response.output), self.units.get(response.driver)
        ratio = f"{output or 'unit'} per {driver or 'unit'}" if output or driver else ""
        return f"{ratio} per second".strip() if response.kind == "integrates" else ratio

    def __str__(self) -> str:
        lines = [self.headline, *(f"Warning: {warning}" for warning in self.warnings)]
        for heading, table in self.tables().items():
            lines += ["", heading, aligned(table, indent="  ")]
        return "\n".join(lines)

    def to_html(self, path: PathLike) -> None:
        """Write the report as one self-contained page, with the step responses drawn."""
        from mbctl.reports.model import write_report

        write_report(path, self)
