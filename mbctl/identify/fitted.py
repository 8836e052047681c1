"""What each way of fitting hands to the report."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mbctl.arrays import Floats
from mbctl.identify.diagnostics.responses import OperatingPoint
from mbctl.identify.prepare.data import Data
from mbctl.identify.select.scoring import Errors
from mbctl.models.model import Model


@dataclass(frozen=True, kw_only=True, eq=False)
class Fitted:
    model: Model
    errors: Errors  # held out
    linear_errors: Errors  # of the best linear model, on the same rows
    scored: Data  # the part of the log that those rows are
    length: int | None = None  # the most rows that a free run can follow, if not whole episodes
    # How far each step response may be off: (point, times) -> (times, outputs, drivers).
    deviations: Callable[[OperatingPoint, Floats], Floats]
    warnings: tuple[str, ...] = ()
    choices: dict[str, str] = field(default_factory=dict)  # that the model itself does not show
