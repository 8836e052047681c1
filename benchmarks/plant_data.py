"""Fit every public plant record with the one default call, and score the free run on its tests."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from plant_sets import arx_rmse, read_sets

import mbctl


def measure(plant, seed):
    roles = {"inputs": plant.inputs, "outputs": plant.outputs, "time": "time_s"}
    log, start = mbctl.read_log(plant.train, **roles), time.process_time()
    model = mbctl.fit(log, seed=seed, jobs=1)  # the same model on any number of cores
    result = {"cpu_seconds": round(time.process_time() - start, 1), "rmse": {}, "coverage": {}}
    for name, frame in plant.tests.items():
        test, warmup = mbctl.read_log(frame, **roles), plant.warmup
        result["rmse"][name] = list(mbctl.evaluate(model, test, warmup=warmup).rmse.values())
        logs = test, *model.bands(test, warmup=warmup)
        readings, lower, upper = (each.to_frame()[plant.outputs][warmup:] for each in logs)
        result["coverage"][name] = (
            ((lower <= readings) & (readings <= upper)).mean().round(3).tolist()
        )
    return result | {"choices": model.report.choices, "warnings": model.report.warnings}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(__file__).parent / "results" / "plant-data.json",
        help="runs that it holds already are not repeated",
    )
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    sets = read_sets(arguments.data)
    for name in arguments.sets or sets:
        plant = sets[name]
        if name not in results:
            results[name] = {
                "arx": {k: arx_rmse(plant, test) for k, test in plant.tests.items()},
                "runs": [],
            }
        runs = results[name]["runs"]
        for seed in range(len(runs), arguments.seeds):
            runs.append(measure(plant, seed))
            arguments.results.write_text(json.dumps(results, indent=1) + "\n")
        for test, arx in results[name]["arx"].items():
            rmse, coverage = (
                np.median([run[key][test] for run in runs], 0) for key in ("rmse", "coverage")
            )
            print(f"{name} {test}: RMSE {rmse}, ARX {np.array(arx)}, 90 % bands cover {coverage}")
        print(f"{name}: {[run['cpu_seconds'] for run in runs]} CPU s", flush=True)


if __name__ == "__main__":
    main()
