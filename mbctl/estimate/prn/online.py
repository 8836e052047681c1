"""PRN-NCDE as a controller's estimator, on a window that ends now."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.estimate.kalman import KalmanFilter
from mbctl.estimate.prn.network import Network
from mbctl.estimate.prn.sequences import Sequences
from mbctl.kernel.machine import linearise
from mbctl.memory import Remembers
from mbctl.models.model import Model
from mbctl.system.delays import Taps, read_taps
from mbctl.system.sampled import Sampled


class WindowTracker(Remembers):
    """The network gives the outputs now, and the reference's state is moved to agree with them.

    The reference is the controller's model under the Kalman filter, which is the smoother's causal
    half. A form with no correction for drift hides the readings from the filter.
    """

    remembered = ("_filter", "_drivers", "_reference", "_residuals", "_samples")

    def __init__(
        self, sampled: Sampled, trained_on: Model, network: Network, gains: Floats
    ) -> None:
        self._model = model = sampled.model
        self._network, self._gains, self._form = network, gains, network.form
        self._filter = KalmanFilter().start(sampled)
        self.filter = self._filter if self._form.corrected else None
        self._level, self._pace = trained_on.output_spread.centre, sampled.dt / trained_on.dt
        _, m, p = model.sizes
        self._taps = Taps.of(model.driver_delays, trained_on.dt, model.channels, m)
        late = Taps.of(model.output_delays, trained_on.dt, np.arange(p), p)
        self._output_lags = np.round(late.whole + late.fraction).astype(np.int64)
        rows = self._form.window + 1 + max([*self._taps.lengths, *self._output_lags])
        # One row a node of the trained network, the newest last.
        self._drivers = np.zeros((rows, m))
        self._reference, self._residuals = np.zeros((rows, p)), np.full((rows, p), np.nan)
        self._samples = 0

    def update(self, previous: Floats, drivers: Floats, outputs: Floats) -> Floats:
        model, (n, _, p) = self._model, self._model.sizes
        shown = outputs if self._form.corrected else np.full(p, np.nan)
        estimate = self._filter.update(previous, drivers, shown).copy()

        nodes = round(self._samples * self._pace) - round((self._samples - 1) * self._pace)
        nodes = min(nodes, len(self._drivers)) if self._samples else len(self._drivers)
        self._samples += 1
        self._drivers[-1] = previous
        _append(self._drivers, previous, nodes)
        self._drivers[-1] = drivers
        window = np.arange(-self._form.window - 1, 0)
        arrived = np.empty((len(window), len(model.channels)))
        read_taps(self._taps, self._drivers[::-1], 0, arrived[::-1])
        point = np.concatenate([estimate[0], arrived[-1]])[None]
        (expected,), (jacobian,) = linearise(model.output_tape, point, n)
        _append(self._reference, expected if self._form.reference else self._level, nodes)
        _append(self._residuals, np.full(p, np.nan), nodes)
        read = np.flatnonzero(np.isfinite(outputs) & ~self._filter.belief.doubted)
        sources = -1 - self._output_lags[read], read
        self._residuals[sources] = outputs[read] - self._reference[sources]

        sequences = Sequences(
            drivers=arrived[None],
            reference=self._reference[None, window],
            residuals=self._residuals[None, window],
        )
        offsets = self._network.offsets(sequences, np.zeros((1, self._form.sizes.latent)))
        change = self._reference[-1] + self._gains * offsets[0, 0, -1] - expected
        scale, output_scale = model.state_spread.scale, model.output_spread.scale
        seen = jacobian * scale / output_scale[:, None]
        if np.isfinite(change).all() and np.isfinite(seen).all():
            estimate[0] += scale * np.linalg.lstsq(seen, change / output_scale, rcond=1e-3)[0]
        return estimate


def _append(history: Floats, row: Floats, count: int) -> None:
    """Add `row` at the end `count` times, and drop as many of the oldest."""
    kept = len(history) - count
    history[:kept], history[kept:] = history[count:], row
