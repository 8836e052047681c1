"""The furnace's reconstruction scenarios: working conditions, read sparsely and with noise."""

from dataclasses import dataclass, replace

import numpy as np

from mbctl.arrays import Floats
from mbctl.envs.scenario import QUALITY
from mbctl.logs.log import Episode, Log
from mbctl.models.furnace import air_for, furnace
from mbctl.models.model import Model

SECONDS = 500
DRIFT = 0.02  # at most, in each working condition
_LEVEL, _AIR_LAG = 100, 40  # seconds


@dataclass(frozen=True, kw_only=True)
class Case:
    """How the plant is read, and what else is wrong. Variances are in the outputs' own units."""

    label: str
    readings: int = 60  # of each output in an episode
    variances: tuple[float, ...] = (5e-4, 1e-2, 2e-2, 5e-3)
    outliers: float = 0.0  # the share of readings that are 5 to 20 standard deviations off
    volume: float = 1.0  # the plant's over the twin's, which scales its time constants


CASES = {
    "n60": Case(label="N = 60"),
    "n40": Case(label="N = 40", readings=40),
    "n20": Case(label="N = 20", readings=20),
    "r1": Case(label="noise 1", variances=(1e-3, 0.05, 0.1, 0.02)),
    "r2": Case(label="noise 2", variances=(2e-3, 0.1, 0.2, 0.04)),
    "r3": Case(label="noise 3", variances=(3e-3, 0.15, 0.3, 0.06)),
    "outliers": Case(label="5 % outliers", outliers=0.05),
    "slow": Case(label="wrong time constant", volume=1.3),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """The same episodes as they were read and as they really were, one row a second."""

    readings: Log
    truth: Log

    def rmse(self, estimate: Log) -> float:
        """Over all outputs, each scaled to [-1, 1] by the truth's range."""
        truth, found = (
            np.vstack([episode.outputs for episode in log.episodes])
            for log in (self.truth, estimate)
        )
        return float(np.sqrt(np.mean((2 * (found - truth) / np.ptp(truth, axis=0)) ** 2)))


def record(
    case: Case, *, drifted: bool, conditions: int = 30, samplings: int = 1, seed: int = 0
) -> Record:
    """Each of `conditions` random working conditions, read `samplings` times over."""
    twin, (rng, sensors) = furnace(), np.random.default_rng(seed).spawn(2)
    truth = []
    for _ in range(conditions):
        plant = plant_of(case, 1 + drifted * rng.uniform(-DRIFT, DRIFT, len(QUALITY)))
        truth += [from_rest(plant, _working_condition(rng))] * samplings
    truth = [replace(episode, label=label) for label, episode in enumerate(truth)]
    readings = [replace(each, outputs=_read(each.outputs, case, sensors)) for each in truth]
    return Record(
        readings=Log(signals=twin.signals, episodes=tuple(readings)),
        truth=Log(signals=twin.signals, episodes=tuple(truth)),
    )


def plant_of(case: Case, factors: Floats) -> Model:
    """The twin with the case's volume, and with `factors` on the coal's quality."""
    nominal = furnace().named_parameters
    quality = {name: nominal[name] * f for name, f in zip(QUALITY, factors, strict=True)}
    return furnace().with_parameters(volume=case.volume * nominal["volume"], **quality)


def from_rest(plant: Model, episode: Episode) -> Episode:
    """`episode` with the outputs of `plant`, which begins at its steady state."""
    return plant.simulate(Log(signals=plant.signals, episodes=(episode,)), warmup=0).episodes[0]


def _working_condition(rng: np.random.Generator) -> Episode:
    """The air follows five levels of coal, at a ratio that changes soon after each of them."""
    count, time = SECONDS // _LEVEL, np.arange(SECONDS + 1)
    levels = [rng.uniform(60, 78)]
    while len(levels) < count:
        levels.append(float(np.clip(levels[-1] + rng.uniform(-2, 2), 58, 80)))
    coal = np.array(levels)[np.minimum(time // _LEVEL, count - 1)]
    aims = rng.uniform(2.6, 3.8, count)[np.maximum(time - _AIR_LAG, 0) // _LEVEL]
    return Episode(
        time=time.astype(float),
        drivers=np.column_stack([air_for(coal, aims), coal]),
        outputs=np.full((len(time), len(furnace().signals.outputs)), np.nan),
    )


def _read(outputs: Floats, case: Case, rng: np.random.Generator) -> Floats:
    noise, shape = rng.normal(size=outputs.shape), outputs.shape
    wild = rng.choice([-1, 1], shape) * rng.uniform(5, 20, shape)
    noise = np.where(rng.random(shape) < case.outliers, wild, noise) * np.sqrt(case.variances)
    return np.where(rng.random(shape).argsort(0) < case.readings, outputs + noise, np.nan)
