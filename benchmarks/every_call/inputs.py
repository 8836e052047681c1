"""A small and a large input of each kind."""

from __future__ import annotations

import functools
from pathlib import Path

import numpy as np

import mbctl

ROWS = {"small": 2_000, "large": 1_000_000}
ROLLOUTS = {"small": 20, "large": 2_000}  # of 100 steps
ROLES = {"inputs": ["feed", "coolant"], "disturbances": ["inlet"], "outputs": ["product", "heat"]}


def reactor() -> mbctl.Model:
    """A cooled reactor whose jacket is not measured."""

    def field(x, u, p):
        reaction = p.rate * (1 - x.product) * np.exp((x.heat - 60) / 25)
        cooling = p.transfer * (x.heat - x.jacket)
        return {
            "product": reaction - u.feed * x.product / 100,
            "heat": u.feed * (u.inlet - x.heat) / 100 + 60 * reaction - cooling,
            "jacket": 2 * cooling + u.coolant * (20 - x.jacket) / 50,
        }

    return mbctl.physical_model(
        dt=2.0,
        field=field,
        states={"product": (0.2, 0.7), "heat": (45, 70), "jacket": (30, 55)},
        inputs={"feed": (1.5, 3), "coolant": (1, 4)},
        disturbances={"inlet": (45, 55)},
        outputs=["product", "heat"],
        parameters={"rate": 0.02, "transfer": 0.02},
    )


def springs() -> mbctl.Model:
    """Two masses on stiffening springs, with every state measured."""

    def field(x, u, p):
        pull = (x.b - x.a) * (1 + (x.b - x.a) ** 2)
        return {
            "a": x.v,
            "b": x.w,
            "v": pull - np.sin(x.a) - x.v / 5,
            "w": u.force - pull - x.w / 5,
        }

    states = dict.fromkeys("abvw", (-1, 1))
    return mbctl.physical_model(
        dt=0.1, field=field, states=states, inputs={"force": (-1, 1)}, outputs=list(states)
    )


def log_of(plant: mbctl.Model, episodes: int, rows: int, noise: float) -> mbctl.Log:
    rng, spread, outputs = np.random.default_rng(rows), plant.driver_spread, plant.output_spread
    made = []
    for label in range(episodes):
        levels = rng.uniform(spread.lower, spread.upper, (rows // 20 + 1, len(spread.lower)))
        first = np.tile(rng.uniform(outputs.lower, outputs.upper), (rows, 1))
        time, drivers = plant.dt * np.arange(rows), levels.repeat(20, 0)[:rows]
        made.append(mbctl.Episode(time=time, drivers=drivers, outputs=first, label=label))
    log = plant.simulate(mbctl.Log(signals=plant.signals, episodes=tuple(made)), warmup=1)
    for episode in log.episodes:
        episode.outputs[:] += noise * outputs.scale * rng.normal(size=episode.outputs.shape)
    return log


class Inputs:
    """Files in the current folder, and what they hold."""

    def __init__(self, size: str) -> None:
        self.size, self.large = size, size == "large"

    def prepare(self) -> None:
        for name, make in {
            f"{self.size}.csv": lambda: log_of(reactor(), 1, ROWS[self.size], 0.03),
            f"{self.size}-rollouts.csv": lambda: log_of(springs(), ROLLOUTS[self.size], 101, 0),
        }.items():
            if not Path(name).exists():
                mbctl.write_log(make(), name)
        if not Path("small.mbctl").exists():
            mbctl.fit(self.log).save("small.mbctl")
            mbctl.fit_reconstructor(self.log, self.model).save("small.prn")
            mbctl.fit(self.rollouts, method="adam", degree=3, hidden=[128, 128], epochs=20).save(
                "large.mbctl"
            )

    @functools.cached_property
    def log(self) -> mbctl.Log:
        return mbctl.read_log(f"{self.size}.csv", **ROLES)

    @functools.cached_property
    def rollouts(self) -> mbctl.Log:
        return mbctl.read_log(f"{self.size}-rollouts.csv", inputs=["force"], outputs=list("abvw"))

    @functools.cached_property
    def model(self) -> mbctl.Model:
        """The default fit of the small log."""
        return mbctl.load("small.mbctl")

    @functools.cached_property
    def sized_model(self) -> mbctl.Model:
        """For calls that take no log: that fit, or a network of 128 x 128 units."""
        return mbctl.load(f"{self.size}.mbctl")
