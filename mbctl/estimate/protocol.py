"""What a controller needs of an estimator."""

from typing import Protocol, runtime_checkable

from mbctl.arrays import Floats
from mbctl.system.sampled import Sampled


class Tracker(Protocol):
    """One run of an estimator. It sees each sample once, in order.

    It may also have:

    - `state()` and `restore(saved)`, in plain data. Without them, a restored controller starts it
      anew.
    - `filter`: the `KalmanTracker` that `update` gives each sample to. The controller starts that
      filter at rest, and corrects it when an input turns out to be stuck.
    - `doubted`: the outputs, by position, whose last reading it left out. This counts only where
      there is no `filter`.
    """

    def update(self, previous: Floats, drivers: Floats, outputs: Floats) -> Floats:
        """Return (2, states): the state now, and the drift that is added to each step from it.

        `previous` are the drivers of the period that just ended and `drivers` the best guess of
        those of the next, both before any dead time. An output with no reading is NaN.
        """


@runtime_checkable
class Estimator(Protocol):
    def start(self, sampled: Sampled) -> Tracker:
        """Begin a run with nothing known."""
