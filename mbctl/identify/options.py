"""What a user may fix instead of leaving it to the search."""

from dataclasses import dataclass
from itertools import pairwise

from mbctl.errors import InputError, require_known, require_seed
from mbctl.logs.signals import Signals
from mbctl.models.fenode import feature_count

MOST_PARAMETERS = 6000  # Levenberg-Marquardt factorises a matrix of this size at each step
MOST_ADAM_PARAMETERS = 2_000_000
MOST_STATES = 64


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a choice to the search. `fit` says what each means."""

    seed: int = 0
    degree: int | None = None
    hidden: tuple[int, ...] | None = None
    states: int | None = None
    method: str = "levenberg-marquardt"
    epochs: int | None = None
    loss: str | None = None
    device: str | None = None
    tolerance: float | None = None
    jobs: int = -1

    def check(self, signals: Signals) -> None:
        require_seed(self.seed)
        p, m = len(signals.outputs), len(signals.drivers)
        if self.states is not None and not p <= self.states <= MOST_STATES:
            raise InputError(
                f"states counts the {p} outputs too, so it must be {p} to {MOST_STATES}, "
                f"not {self.states}"
            )
        if self.degree is not None and self.degree < 1:
            raise InputError(f"degree must be 1 or more, not {self.degree}")
        if min(self.hidden or (1,)) < 1:
            raise InputError(f"hidden must be 0 or more units, not {min(self.hidden or ())}")
        if self.jobs == 0:
            raise InputError("jobs must be 1 or more, or -1 for every core")
        require_known([self.method], ("levenberg-marquardt", "adam"), "method")
        if self.method == "adam":
            return  # it checks its own options and size
        for name in ("epochs", "loss", "device"):
            if getattr(self, name) is not None:
                raise InputError(f"{name} is an option of the method 'adam' only")
        n = self.states or p
        features = feature_count(n + m, self.degree or 1)
        widths = (n + m + 1, *(self.hidden or ()))
        size = n * (features + sum(widths[1:][-1:]))
        size += sum(a * b for a, b in pairwise(widths))
        if size > MOST_PARAMETERS:
            raise InputError(
                f"degree {self.degree or 1} in {n + m} variables gives {features:,} features, and "
                f"the model {size:,} parameters; the limit is {MOST_PARAMETERS:,}, and "
                f"{MOST_ADAM_PARAMETERS:,} with the method 'adam'"
            )
