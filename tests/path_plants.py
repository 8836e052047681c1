"""Plants with a dead time for each path, and a closed loop on their step responses."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
from plants import random_model
from scipy import signal

import mbctl


@dataclass
class PathPlant:
    """`paths` are as `linear_model` takes them, with a sample a second. It rests at 0."""

    paths: dict
    integrating: tuple = ()

    @classmethod
    def drawn(cls, seed, outputs, inputs, longest=8):
        rng = np.random.default_rng(seed)
        paths = {
            (driver, f"y{i}"): {
                "gain": rng.choice([-1, 1]) * (rng.uniform(0.2, 0.5) + (i == j)),
                "lags": rng.uniform(3, 20, rng.integers(1, 3)).tolist(),
                "dead_time": rng.uniform(0, longest),
            }
            for i in range(outputs)
            for j, driver in enumerate([*(f"u{j}" for j in range(inputs)), "d0"])
        }
        return cls(paths)

    def names(self, letter):
        return sorted({name for pair in self.paths for name in pair if name[0] == letter})

    def model(self):
        roles = {"inputs": "u", "disturbances": "d", "outputs": "y"}
        ranges = {role: dict.fromkeys(self.names(c), (-2, 2)) for role, c in roles.items()}
        model = mbctl.linear_model(self.paths, dt=1, integrating=self.integrating, **ranges)
        return replace(model, noise=np.full(len(self.names("y")), 0.02))

    def responses(self, samples):
        """(samples, outputs, drivers). A dead time between samples mixes the two around it."""
        drivers, outputs = self.names("u") + self.names("d"), self.names("y")
        found, time = np.zeros((samples, len(outputs), len(drivers))), np.arange(samples)
        for (driver, output), path in self.paths.items():
            denominator = [1, 0] if output in self.integrating else [1]
            for lag in path["lags"]:
                denominator = np.polymul(denominator, [lag, 1])
            _, values = signal.step(([path["gain"]], denominator), T=1.0 * time)
            late = np.interp(time - path["dead_time"], time, values)
            found[:, outputs.index(output), drivers.index(driver)] = late
        return found

    def close(
        self,
        mpc,
        samples,
        *,
        noise=0.0,
        load=lambda k: 0.0,  # added to the inputs
        disturbance=lambda k: 0.0,
        actuator=lambda k, position, command: command,
        step=lambda k, mpc, reading: mpc.step(reading),
    ):
        """Returns the true outputs `y`, the `commands` and the `moves`, a row a sample."""
        inputs, disturbances, outputs = map(self.names, "udy")
        responses, rng = self.responses(samples), np.random.default_rng(0)
        y, position = np.zeros((samples, len(outputs))), np.zeros(len(inputs))
        last, commands, moves = 0.0, [], []
        for k in range(samples):
            d = np.full(len(disturbances), disturbance(k))
            values = np.r_[position, d, y[k] + noise * rng.normal(size=len(outputs))]
            reading = dict(zip(inputs + disturbances + outputs, values.tolist(), strict=True))
            moves.append(step(k, mpc, reading))
            commands.append(np.array([moves[-1].inputs[name] for name in inputs]))
            position = actuator(k, position, commands[-1])
            acting = np.r_[position + load(k), d]
            y[k:] += responses[: samples - k] @ (acting - last)
            last = acting
        return SimpleNamespace(y=y, commands=np.array(commands), moves=moves)


def bent_model(seed, outputs, inputs):
    """A nonlinear model in which each input has two channels, and a disturbance has one."""
    channels = np.r_[:inputs, : inputs + 1]
    model = random_model(seed, drivers=len(channels), outputs=outputs, degree=2, hidden=(4,))
    names = tuple(f"u{j}" for j in range(inputs))
    return replace(
        model,
        signals=mbctl.Signals(inputs=names, disturbances=("d0",), outputs=model.signals.outputs),
        driver_spread=model.driver_spread[: inputs + 1],
        channels=channels,
        play=np.zeros(inputs + 1),
        driver_delays=np.random.default_rng(seed).uniform(0, 1, len(channels)),
    )
