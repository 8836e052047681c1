"""The simple reconstructions that every table of the PRN-NCDE study shows, and the floor."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from mbctl.arrays import Floats
from mbctl.envs.reconstruction import Case, from_rest, plant_of
from mbctl.envs.scenario import QUALITY
from mbctl.logs.log import Episode, Log
from mbctl.models.furnace import furnace


def interpolation(episode: Episode, case: Case) -> Floats:
    time = episode.time
    columns = (np.interp(time, time[~np.isnan(y)], y[~np.isnan(y)]) for y in episode.outputs.T)
    return np.column_stack(list(columns))


def twin(episode: Episode, case: Case) -> Floats:
    return from_rest(furnace(), episode).outputs


def twin_and_mean(episode: Episode, case: Case) -> Floats:
    alone = twin(episode, case)
    return np.asarray(alone + np.nanmean(episode.outputs - alone, 0))


def floor(episode: Episode, case: Case) -> Floats:
    """Least squares for the two constants that drift, told all else: even the noise and volume."""
    read = ~np.isnan(episode.outputs)

    def outputs(factors: Floats) -> Floats:
        return from_rest(plant_of(case, factors), episode).outputs

    def errors(factors: Floats) -> Floats:
        return np.asarray(((outputs(factors) - episode.outputs) / np.sqrt(case.variances))[read])

    loss = "cauchy" if case.outliers else "linear"
    return outputs(least_squares(errors, np.ones(len(QUALITY)), loss=loss, f_scale=3, ftol=1e-4).x)


def apply(method: Callable[[Episode, Case], Floats], log: Log, case: Case) -> Log:
    episodes = (replace(episode, outputs=method(episode, case)) for episode in log.episodes)
    return replace(log, episodes=tuple(episodes))
