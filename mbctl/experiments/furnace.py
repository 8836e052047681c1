"""The furnace study: identify it from a random experiment, and compare MPC with tuned PI."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from mbctl.controllers.pi import PI
from mbctl.controllers.spec import Spec
from mbctl.envs.furnace import AIR_RATE, FurnaceEnv
from mbctl.envs.scenario import Scenario
from mbctl.experiments.collect import collect
from mbctl.experiments.run import Result, run
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.models.furnace import AIR_RANGE, air_for, furnace
from mbctl.models.model import Model
from mbctl.models.physical import Physical

SPEC = Spec(
    horizon=50,
    targets={"o2": 3.2},
    limits={"air": AIR_RANGE, "o2": (2.6, 3.8)},
    rate_limits={"air": AIR_RATE},
)


def experiment(scenario: Scenario, seed: int, episodes: int = 4) -> Log:
    """Random load and air-to-coal ratio, read through the scenario's sensors."""
    return collect(FurnaceEnv(scenario), episodes=episodes, steps=scenario.duration, seed=seed)


def true_model(scenario: Scenario) -> Model:
    """The twin with the scenario's analyser as its one sensor: the best that a fit could give."""
    twin, analyser = furnace(), scenario.sensors["o2"]
    assert isinstance(twin.equations, Physical)
    return replace(
        twin,
        signals=msgspec.structs.replace(twin.signals, outputs=("o2",)),
        equations=msgspec.structs.replace(twin.equations, readings=twin.equations.readings[-1:]),
        output_spread=twin.output_spread[-1:],
        output_delays=np.array([analyser.dead_time]),
        noise=np.array([analyser.variance**0.5]),
    )


@dataclass(frozen=True)
class Outcome:
    """Means over the episodes of a `Result`, by the true oxygen."""

    error: float  # mean absolute, % O2
    travel: float  # of the air, m3/s
    broken: int  # commands outside the air's limits or its rate limit

    @classmethod
    def of(cls, result: Result) -> "Outcome":
        asked = np.array([episode.outputs[:, 0] for episode in result.commands.episodes])
        moves = np.abs(np.diff(asked))
        outside = (asked < AIR_RANGE[0]) | (asked > AIR_RANGE[1])
        return cls(
            error=float(-result.returns.mean() / asked.shape[1]),
            travel=float(moves.sum(1).mean()),
            broken=int(outside.sum() + (moves > AIR_RATE + 1e-9).sum()),
        )


def _ratio(reading: Mapping[str, float], target: float) -> float:
    return float(air_for(reading["coal"], target))


def tuned_pi(scenario: Scenario, *, ratio: bool, seed: int = 0) -> PI:
    """PI with the gains that do best on this very scenario, with or without the ratio feed-forward.

    The search walks a grid of gains and integral times, then a finer one, while a neighbour is
    better. The feed-forward knows the nominal coal's exact air demand.
    """
    env = FurnaceEnv(scenario)
    make = partial(
        PI,
        signals=Signals(inputs=("air",), disturbances=("coal",), outputs=("o2",)),
        dt=1.0,
        target=scenario.target[0][1],
        limits=AIR_RANGE,
        rate_limit=AIR_RATE,
        feed_forward=_ratio if ratio else lambda reading, target: 0.0,
    )

    def controller(point: tuple[int, ...]) -> PI:
        return make(gain=30 * 2 ** (point[0] / 4), integral_time=40 * 2 ** (point[1] / 4))

    errors: dict[tuple[int, ...], float] = {}
    best: tuple[int, ...] = (0, 0)
    for spacing in (4, 2, 1):
        centre = None
        while best != centre and len(errors) < 200:
            centre = best
            for point in itertools.product(*((c - spacing, c, c + spacing) for c in centre)):
                if point not in errors:
                    errors[point] = Outcome.of(run(env, controller(point), seed=seed)).error
            best = min(errors, key=errors.__getitem__)
    return controller(best)
