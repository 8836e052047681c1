"""Fit a model in each way, control with it, and print a digest of each result.

test_repeatable.py runs this in new processes, with the jobs and the threads as arguments.
"""

import hashlib
import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from plants import as_log, linear_frame, linear_model
from threadpoolctl import threadpool_limits

import mbctl
from mbctl.envs.furnace import FurnaceEnv
from mbctl.envs.scenario import Scenario
from mbctl.experiments.furnace import SPEC, experiment
from mbctl.identify.select import validation


def saved(model):
    model.save("saved.mbctl")
    return Path("saved.mbctl").read_bytes()


def numbers(log):
    return np.vstack([episode.values for episode in log.episodes]).tobytes()


def closed_loop(model, estimator=None):
    mpc = mbctl.MPC(model, targets=SPEC.targets, limits=SPEC.limits, estimator=estimator)
    return numbers(mbctl.run(FurnaceEnv(Scenario(duration=60)), mpc, seed=3).log)


def results(jobs):
    rollouts = mbctl.collect(gym.make("Pendulum-v1"), episodes=20, steps=100, seed=0)
    yield "clean rollouts", saved(mbctl.fit(rollouts, seed=3, jobs=jobs))
    yield "adam", saved(mbctl.fit(rollouts, seed=3, method="adam", epochs=2, jobs=jobs))

    log, twin = experiment(Scenario(), 0, episodes=1), mbctl.load("furnace")
    yield "grey box", saved(mbctl.fit(log, twin, estimate=["air_demand"], seed=3, jobs=jobs))
    structure = {"states": 2, "hidden": 4, "regularisation": 0.1, "members": 3, "tolerance": 0.2}
    model = mbctl.fit(log, seed=3, jobs=jobs, **structure)
    yield "ensemble", saved(model)
    yield "closed loop", closed_loop(model)

    # BLAS shares out a sum only if it has over 10,000 terms.
    long = as_log(linear_frame([[-0.1]], [[0.1]], 12_000, seed=0, noise=0.1))
    yield (
        "smoother",
        numbers(mbctl.reconstruct(long, linear_model([[-0.1]], [[0.12]])).with_bands()),
    )
    reconstructor = mbctl.fit_reconstructor(log, model, iterations=3, seed=3)
    yield "reconstructor", saved(reconstructor)
    yield "reconstruction", numbers(mbctl.reconstruct(log, reconstructor).with_bands())
    yield "closed loop on the reconstructor", closed_loop(model, reconstructor)


if __name__ == "__main__":
    jobs, threads = map(int, sys.argv[1:])
    validation._WORKER_START = 0.0  # fits this small would stay in one process
    torch.set_num_threads(threads)
    with threadpool_limits(threads):  # the environment cannot ask for more threads than cores
        digests = {name: hashlib.sha256(result).hexdigest()[:16] for name, result in results(jobs)}
    print(json.dumps(digests))
