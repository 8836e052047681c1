"""Files as a release wrote them, which every later release must open whole.

`python tests/stored_files.py` adds the folder of a new file format. Never change an existing one.
"""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
from plants import as_log, linear_frame

import mbctl
from mbctl.estimate.prn.form import FORMS, Sizes
from mbctl.models.storage import FORMAT

ALL_SENSORS = Path(__file__).parents[1] / "envs/furnace-all-sensors.toml"
STORED = Path(__file__).parent / "stored"


def read(path, loaded):
    roles = {role: getattr(loaded.signals, role) for role in ("inputs", "disturbances", "outputs")}
    return mbctl.read_log(path, **roles)


def prediction(loaded, log):
    if isinstance(loaded, mbctl.Model):
        return loaded.simulate(log, warmup=10).to_frame()
    return mbctl.reconstruct(log, loaded).to_frame()


def _each_kind():
    frame = linear_frame([[-0.3, 0.3], [0, -0.2]], [[0, 0.1], [0.2, 0]], 300, seed=0, noise=0.01)
    plant = as_log(frame.rename(columns={"u1": "d0"}).assign(y0=np.tanh(2 * frame.y0)))
    given = {"states": 2, "dead_time": {}, "members": 1, "jobs": 1}
    late = {"dead_time": {"u0": 1.5, "y0": 1.0}, "feedthrough": True}
    yield "linear", mbctl.fit(plant, degree=1, hidden=0, **given | late), plant
    yield "network", mbctl.fit(plant, degree=2, hidden=3, **given), plant
    yield "ensemble", mbctl.fit(plant, degree=1, hidden=2, **given | {"members": 3}), plant

    drift = np.random.default_rng(0).normal(0, 0.01, len(frame)).cumsum()
    loaded = as_log(frame.assign(y0=frame.y0 + drift))
    fitted = mbctl.fit(loaded, degree=1, hidden=0, jobs=1)
    yield "fitted-paths", replace(fitted, play=np.array([0.1, 0.0])), loaded

    rollouts = mbctl.collect(gym.make("Pendulum-v1"), episodes=10, steps=60)
    yield "polynomial", mbctl.fit(rollouts, tolerance=0.01, jobs=1), rollouts
    yield "adam", mbctl.fit(rollouts, method="adam", hidden=[5, 4], epochs=2), rollouts
    discrete = mbctl.collect(gym.make("MountainCar-v0"), episodes=4, steps=60)
    yield "discrete", mbctl.fit(discrete, tolerance=0.01, jobs=1), discrete

    guess = mbctl.physical_model(
        dt=1.0,
        field=lambda x, u, p: {"y0": p.gain * np.tanh(u.u0 + u.d0 / 2) - x.y0 / p.lag},
        states={"y0": (-1, 1)},
        inputs={"u0": (-1, 1)},
        disturbances={"d0": (-1, 1)},
        outputs=["y0"],
        parameters={"gain": 0.2, "lag": 5.0},
        units={"y0": "°C"},
    )
    yield "grey-box", mbctl.fit(plant, guess, hidden=2, jobs=1), plant
    furnace = mbctl.collect(
        gym.make("mbctl/Furnace-v0", scenario=ALL_SENSORS), episodes=1, steps=40
    )
    yield "physical", mbctl.load("furnace"), furnace
    paths = {
        ("u0", "y0"): {"gain": 1.0, "lags": [5, 3], "dead_time": 1.5, "lead": -2},
        ("d0", "y0"): {"gain": 0.3, "lags": [3]},
        ("u0", "level"): {"gain": 0.01, "dead_time": 4},
    }
    ranges = {"inputs": {"u0": (-1, 1)}, "disturbances": {"d0": (-1, 1)}}
    outputs = {"y0": (-1, 1), "level": (0, 2)}
    known = mbctl.linear_model(paths, dt=1, outputs=outputs, integrating=["level"], **ranges)
    yield "paths", known, known.simulate(plant, warmup=10)
    tiny = Sizes(heads=2, lstm=4, dense=4, latent=2, field=(4,))
    for name in ("prn-ncde", "prn-ncde-published", "rnn-node"):
        form = FORMS[name].changed(sizes=tiny, window=20, knots=5)
        yield name, mbctl.fit_reconstructor(plant, guess, form=form, iterations=30), plant


if __name__ == "__main__":
    (folder := STORED / f"format-{FORMAT}").mkdir()
    for name, content, log in _each_kind():
        content.save(folder / f"{name}.mbctl")
        first = log.with_roles(content.signals).to_frame()[["time", *content.signals.names]][:30]
        first.to_csv(path := folder / f"{name}.log.csv", index=False)
        prediction(content, read(path, content)).to_csv(
            folder / f"{name}.predicted.csv", index=False
        )
