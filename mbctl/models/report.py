"""What `fit` found out about a model: can one control with it? It is saved with the model."""

import math
from typing import Literal

import msgspec
import numpy as np

from mbctl.arrays import Floats
from mbctl.files import PathLike
from mbctl.logs.names import with_unit
from mbctl.wording import Table, aligned, duration, in_groups, number

ERRORS, GAINS, RELATIVE_GAINS = "Held-out free-run RMSE", "Gain matrix", "Relative gain array"
PATHS, RANGES, STRUCTURE = "Paths", "Range of the data", "Structure"
_GAINS_ACROSS, _RELATIVE_GAINS_ACROSS = 4, 10  # A wider matrix is cut into blocks of columns.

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

    def tables(self) -> dict[str, list[Table]]:
        """By heading. A heading with nothing to show is left out."""
        units = self.units
        errors = [(n, e, self.linear_rmse.get(n), units.get(n)) for n, e in self.rmse.items()]
        ranges = [(name, *ends, units.get(name)) for name, ends in self.ranges.items()]
        tables: dict[str, list[Table]] = {
            ERRORS: [[("Output", "This model", "A linear model", "Unit"), *errors]],
            GAINS: self._gain_matrix(),
            RELATIVE_GAINS: self._relative_gain_array(),
            PATHS: [self._paths()],
            RANGES: [[("Signal", "From", "To", "Unit"), *ranges]],
            STRUCTURE: [[("Choice", "Value"), *self.choices.items()]],
        }
        return {heading: each for heading, each in tables.items() if each and len(each[0]) > 1}

    def relative_size(self, driver: str, output: str) -> float:
        """What turns a path's gain into a share of the output's range for the driver's range."""
        across, up = (np.ptp(self.ranges.get(name, (0, 1))) or 1 for name in (driver, output))
        return float(across / up)

    def _gain_matrix(self) -> list[Table]:
        def label(name: str) -> str:
            return with_unit(name, self.units.get(name))

        cells = {(label(r.output), label(r.driver)): _gain_text(r) for r in self.responses}
        return _matrix(cells, _GAINS_ACROSS)

    def _relative_gain_array(self) -> list[Table]:
        """Bristol's array, where there is a choice of pairings and the gains are known."""
        paths = [r for r in self.responses if r.driver in self.inputs and r.gain != 0]
        moved = {r.output for r in paths}
        outputs = list(dict.fromkeys(r.output for r in self.responses if r.output in moved))
        inputs = [name for name in self.inputs if any(r.driver == name for r in paths)]
        if self.trust == "no" or min(len(outputs), len(inputs)) < 2:
            return []
        integrating = {r.output for r in paths if r.kind == "integrates"}
        gains, half_widths = np.zeros((2, len(outputs), len(inputs)))
        for r in paths:
            if r.gain is None:
                return []
            # Beside a path that integrates, one that settles counts for nothing in the end.
            if r.kind == "integrates" or r.output not in integrating:
                place = outputs.index(r.output), inputs.index(r.driver)
                size = self.relative_size(r.driver, r.output)
                gains[place] = size * r.gain
                half_widths[place] = size * np.ptp(r.gain_interval or 0) / 2
        relative = _relative_gains(gains, half_widths)
        if relative is None:
            return []
        cells = {(outputs[i], inputs[j]): f"{v:z.2f}" for (i, j), v in np.ndenumerate(relative)}
        return _matrix(cells, _RELATIVE_GAINS_ACROSS)

    def _paths(self) -> Table:
        return [
            ("Step in", "Output", "Gain", "Unit", "Time constant", "Dead time", "Kind"),
            *(
                (
                    r.driver,
                    r.output,
                    r.gain,
                    self._gain_unit(r),
                    None if r.time_constant is None else duration(r.time_constant),
                    None if r.dead_time is None else duration(r.dead_time),
                    r.kind,
                )
                for r in self.responses
                if r.kind != "no effect"
            ),
        ]

    def _gain_unit(self, response: Response) -> str:
        output, driver = self.units.get(response.output), self.units.get(response.driver)
        ratio = f"{output or 'unit'} per {driver or 'unit'}" if output or driver else ""
        return f"{ratio} per second".strip() if response.kind == "integrates" else ratio

    def __str__(self) -> str:
        lines = [self.headline, *([f"Trust: {self.trust}"] if self.verdict else [])]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        for heading, tables in self.tables().items():
            lines += ["", heading, "\n\n".join(aligned(table, indent="  ") for table in tables)]
        return "\n".join(lines)

    def to_html(self, path: PathLike) -> None:
        """Write the report as one self-contained page, with its traces and step responses drawn."""
        from mbctl.reports.model import write_report

        write_report(path, self)


def _gain_text(response: Response) -> str:
    gain = response.gain
    if gain is None:
        return response.kind
    if response.kind == "no effect":
        return "0"
    text = number(gain)
    if response.gain_interval:
        below, above = gain - response.gain_interval[0], response.gain_interval[1] - gain
        if not math.isclose(below, above, rel_tol=0.2):
            text += " ({} to {})".format(*map(number, response.gain_interval))
        elif above:
            text += f" ± {number((below + above) / 2, 2)}"
    return f"{text} per s" if response.kind == "integrates" else text


def _matrix(cells: dict[tuple[str, str], str], across: int) -> list[Table]:
    """Cells by (row, column), as tables of at most `across` columns."""
    rows, columns = (list(dict.fromkeys(key[axis] for key in cells)) for axis in (0, 1))
    return [
        [("Output", *group), *((row, *(cells.get((row, c)) for c in group)) for row in rows)]
        for group in in_groups(columns, across)
    ]


def _relative_gains(gains: Floats, half_widths: Floats) -> Floats | None:
    """None if the matrix may be singular within its intervals, since the signs are then unknown."""
    if not (np.isfinite(gains).all() and np.isfinite(half_widths).all()):
        return None
    # A row that is per second has no scale in common with the others.
    lengths = np.linalg.norm(gains, axis=1, keepdims=True)
    left, singular_values, right = np.linalg.svd(gains / lengths, full_matrices=False)
    doubt = np.linalg.norm(np.outer(left[:, -1], right[-1]) * half_widths / lengths)
    if singular_values[-1] <= max(doubt, 1e-6):
        return None
    return np.asarray(gains / lengths * np.linalg.pinv(gains / lengths).T)
