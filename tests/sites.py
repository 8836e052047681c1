"""Random process plants with exact models, and a closed loop with hooks for what goes wrong."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
from plants import discretised, linear_model

NOISE = 0.04  # the models' data span -2 to 2, with a scale of 1


@dataclass
class Site:
    """x' = a x + b (inputs, one disturbance), each after its dead time. The outputs are x."""

    a: np.ndarray
    b: np.ndarray
    delays: np.ndarray

    @classmethod
    def drawn(cls, seed, outputs=1, inputs=1):
        rng = np.random.default_rng(seed)
        shape, lags = (outputs, inputs + 1), rng.uniform(6, 25, (outputs, 1))
        gains = rng.choice([-1, 1], shape) * (rng.uniform(0.3, 0.6, shape) + 0.6 * np.eye(*shape))
        return cls(-np.diagflat(1 / lags), gains / lags, rng.integers(0, 8, inputs + 1))

    def model(self, **fields):
        fields = {"noise": np.full(len(self.a), NOISE), "driver_delays": 1.0 * self.delays} | fields
        return linear_model(self.a, self.b, outputs=len(self.a), disturbances=1, **fields)

    def integrating(self):
        return replace(self, a=0 * self.a, b=self.b / 3)


def close(
    site,
    mpc,
    samples,
    *,
    rest=0.0,  # where the inputs hold all outputs at 0: other than 0 under a load
    noise=NOISE,
    load=lambda k: 0.0,  # added to the outputs
    disturbance=lambda k: 0.0,
    gain=1.0,
    actuator=lambda k, position, command: command,
    readback=lambda k, position: position,
    sensor=lambda k, outputs: outputs,
    step=lambda k, mpc, reading: mpc.step(reading),
):
    """Returns the true outputs `y`, the `commands` and the `moves`, a row a sample."""
    (a, b), rng = discretised(site.a, site.b, 1.0), np.random.default_rng(0)
    signals = site.model().signals
    x, position = np.zeros(len(a)), rest + np.zeros(len(signals.inputs))
    past, ys, commands, moves = np.zeros((samples + 8, b.shape[1])), [], [], []
    for k in range(samples):
        ys.append(x + load(k))
        outputs = sensor(k, ys[-1] + noise * rng.normal(size=len(x)))
        values = np.r_[readback(k, position) + 0 * position, disturbance(k), outputs]
        moves.append(step(k, mpc, dict(zip(signals.names, values.tolist(), strict=True))))
        commands.append(np.array(list(moves[-1].inputs.values())))
        position = actuator(k, position, commands[-1])
        past[k] = np.r_[gain * (position - rest), disturbance(k)]
        x = a @ x + b @ past[k - site.delays, np.arange(b.shape[1])]
    return SimpleNamespace(y=np.array(ys), commands=np.array(commands), moves=moves)


def swings(k):
    return 0.8 * np.sign(np.sin(k / 40))


def events(moves):
    """Each (kind, signal) that any of them has."""
    return {(event.kind, event.signal) for move in moves for event in move.events}


def on_target(site, **options):
    signals = site.model().signals
    return {"targets": dict.fromkeys(signals.outputs, 0.0)} | options


def confined(site, width=2.0, rate=0.1):
    inputs = site.model().signals.inputs
    limits = dict.fromkeys(inputs, (-width, width))
    return on_target(site, limits=limits, rate_limits=dict.fromkeys(inputs, rate))
