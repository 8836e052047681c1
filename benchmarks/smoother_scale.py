"""Time and peak memory of `reconstruct` on one long episode of the drifting furnace."""

import argparse
import resource
import time
from dataclasses import replace

import numpy as np

import mbctl
from mbctl.envs.reconstruction import CASES, from_rest
from mbctl.models.furnace import air_for


def long_log(rows: int, share: float) -> tuple[mbctl.Log, np.ndarray]:
    """The readings, and the true outputs. The coal's air demand changes every 20,000 s."""
    twin, rng = mbctl.load("furnace"), np.random.default_rng(0)
    coal, aim = (
        rng.uniform(*ends, rows // hold + 1).repeat(hold)[:rows]
        for ends, hold in (((62, 76), 100), ((2.6, 3.8), 140))
    )
    drivers, truth = np.column_stack([air_for(coal, aim), coal]), np.empty((rows, 4))
    for first in range(0, rows, 20_000):
        demand = twin.named_parameters["air_demand"] * (1 + 0.02 * np.sin(first / 1e5))
        own = slice(max(first - 1000, 0), first + 20_000)
        u = drivers[own]
        episode = mbctl.Episode(
            time=np.arange(len(u), dtype=float), drivers=u, outputs=u[:, [0] * 4]
        )
        run = from_rest(twin.with_parameters(air_demand=demand), episode)
        truth[first : own.stop] = run.outputs[first - own.start :]
    readings = truth + rng.normal(size=truth.shape) * np.sqrt(CASES["n60"].variances)
    readings[rng.random(truth.shape) >= share] = np.nan
    episode = mbctl.Episode(time=np.arange(rows, dtype=float), drivers=drivers, outputs=readings)
    return mbctl.Log(signals=twin.signals, episodes=(episode,)), truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--share", type=float, default=1.0, help="of the cells that hold a reading")
    options = parser.parse_args()
    twin, (log, truth) = mbctl.load("furnace"), long_log(options.rows, options.share)
    mbctl.reconstruct(replace(log, episodes=(log.episodes[0][:200],)), twin)  # compiles
    wall, cpu = time.perf_counter(), time.process_time()
    (episode,) = mbctl.reconstruct(log, twin).episodes
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    error = np.sqrt(np.mean((2 * (episode.outputs - truth) / np.ptp(truth, axis=0)) ** 2))
    print(f"{wall:.1f} s ({cpu:.1f} s of CPU), peak {peak:.2f} GB, scaled RMSE {error:.4f}")


if __name__ == "__main__":
    main()
