"""Furnace MPC on a learned model, with PRN-NCDE and with the Kalman filter, beside tuned PI."""

import argparse
import time

import numpy as np

import mbctl
from mbctl.envs.furnace import AIR_RATE, FurnaceEnv
from mbctl.envs.scenario import Scenario
from mbctl.experiments.furnace import Outcome, experiment, tuned_pi
from mbctl.models.furnace import AIR_RANGE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=2)
    episodes, scenario = parser.parse_args().episodes, Scenario()
    log = experiment(scenario, seed=0)
    model = mbctl.fit(log, jobs=1)
    estimators = {"PRN-NCDE": mbctl.fit_reconstructor(log, model), "Kalman filter": None}
    controllers = {
        f"MPC, {name}": mbctl.MPC(
            model,
            targets={"o2": 3.2},
            limits={"air": AIR_RANGE, "o2": (2.6, 3.8)},
            rate_limits={"air": AIR_RATE},
            estimator=estimator,
        )
        for name, estimator in estimators.items()
    } | {"Tuned PI": tuned_pi(scenario, ratio=False)}
    for name, controller in controllers.items():
        begun = time.process_time()
        result = mbctl.run(FurnaceEnv(scenario), controller, episodes=episodes, seed=1)
        cpu = 1e3 * (time.process_time() - begun) / len(result.timings)
        print(
            f"{name}: error {Outcome.of(result).error:.4f} % O2, median step "
            f"{1e3 * np.median(result.timings):.3g} ms, mean CPU time with the plant {cpu:.3g} ms"
        )


if __name__ == "__main__":
    main()
