"""What each way of fitting hands to the report."""

from dataclasses import dataclass, field

from mbctl.identify.scoring import Errors
from mbctl.models.model import Model


@dataclass(frozen=True, kw_only=True, eq=False)
class Fitted:
    model: Model
    errors: Errors  # held out
    linear_errors: Errors  # of the best linear model, on the same rows
    step: float  # seconds between the rows of those errors
    length: int | None = None  # the most rows that a free run can follow, if not whole episodes
    warnings: tuple[str, ...] = ()
    choices: dict[str, str] = field(default_factory=dict)  # that the model itself does not show
