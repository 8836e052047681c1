"""What `fit` found out about a model: can one control with it? It is saved with the model."""

from collections.abc import Sequence

import msgspec

from mbctl.files import PathLike


class Response(msgspec.Struct, frozen=True, kw_only=True):
    """An output's answer to a unit step in a driver, at the usual operating point.

    An integrating pair's `gain` is per second. Figures that the answer does not have are None.
    """

    driver: str
    output: str
    kind: str  # "settles", "integrates", "no effect" or "does not settle"
    gain: float | None = None
    time_constant: float | None = None
    dead_time: float | None = None
    times: tuple[float, ...] = ()
    values: tuple[float, ...] = ()


class FitReport(msgspec.Struct, frozen=True, kw_only=True):
    """`rmse` and `linear_rmse` are free-run errors on data that was held out from training."""

    verdict: str = ""
    choices: dict[str, str] = {}
    rmse: dict[str, float] = {}
    linear_rmse: dict[str, float] = {}
    responses: tuple[Response, ...] = ()
    ranges: dict[str, tuple[float, float]] = {}
    units: dict[str, str] = {}
    warnings: tuple[str, ...] = ()

    def tables(self) -> dict[str, list[Sequence[object]]]:
        """By heading: rows of cells, the first being the header."""
        units = self.units
        tables: dict[str, list[Sequence[object]]] = {
            "Held-out free-run RMSE": [
                ("Output", "This model", "A linear model", "Unit"),
                *((k, v, self.linear_rmse[k], units.get(k, "")) for k, v in self.rmse.items()),
            ],
            "Step responses": [
                ("Step in", "Output", "Gain", "Time constant [s]", "Dead time [s]", "Kind"),
                *(
                    (
                        r.driver,
                        r.output,
                        *("-" if v is None else v for v in (r.gain, r.time_constant, r.dead_time)),
                        r.kind + " (gain per second)" * (r.kind == "integrates"),
                    )
                    for r in self.responses
                ),
            ],
            "Range of the data": [
                ("Signal", "From", "To", "Unit"),
                *((name, *ends, units.get(name, "")) for name, ends in self.ranges.items()),
            ],
            "Structure": [("Choice", "Value"), *self.choices.items()],
        }
        return {heading: rows for heading, rows in tables.items() if len(rows) > 1}

    def __str__(self) -> str:
        lines = [self.verdict] if self.verdict else []
        lines += [f"Warning: {warning}" for warning in self.warnings]
        for heading, rows in self.tables().items():
            cells = [[f"{c:.4g}" if isinstance(c, float) else str(c) for c in row] for row in rows]
            columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
            padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
            lines += [
                "",
                heading,
                *(("  " + "  ".join(row)).rstrip() for row in zip(*padded, strict=True)),
            ]
        return "\n".join(lines).strip() or "This model was written, not fitted."

    def to_html(self, path: PathLike) -> None:
        """Write the report as one self-contained page, with the step responses drawn."""
        from mbctl.reports.model import write_report

        write_report(path, self)
