"""One fit of a given structure beside jax-sysid and deepSI, on the tanks and Silverbox, in one run.

Each peer has its own environment: pass the Python of one with `pip install jax-sysid`, and of one
with `pip install deepSI`. No time includes imports.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from plant_sets import read_sets

import mbctl

HERE = Path(__file__).parent
STRUCTURE = {"states": 2, "hidden": 8}
# The peers' settings are lightly tuned: see docs/benchmarks/plant-data.md.
CASES = {
    "cascaded_tanks": {
        "feedthrough": False,
        "regularisation": 0.1,
        "jax_sysid": {"decay": 1e-4, "adam": 1000, "lbfgs": 1000},
        "deepsi": {"lags": 10, "length": 60, "iterations": 500},
    },
    "silverbox": {
        "feedthrough": True,
        "regularisation": 0.01,
        "jax_sysid": {"decay": 1e-8, "adam": 100, "lbfgs": 300},
        "deepsi": {"lags": 20, "length": 30, "iterations": 1000},
    },
}


def ours(plant, test, seed, **given):
    log, test = (
        mbctl.read_log(f, inputs=["u"], outputs=["y"], time="time_s") for f in (plant.train, test)
    )
    start = time.perf_counter()
    model = mbctl.fit(log, seed=seed, degree=1, members=1, **STRUCTURE, **given)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "rmse": mbctl.evaluate(model, test, warmup=plant.warmup).rmse["y"]}


def peer(name, python, plant, test, settings):
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder) / "record.npz"
        parts = {"": plant.train, "test_": test}
        np.savez(record, **{f"{k}{c}": frame[[c]] for k, frame in parts.items() for c in "uy"})
        command = [python, HERE / "peers" / f"fit_{name}.py", record, json.dumps(settings)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jax-sysid", metavar="PYTHON")
    parser.add_argument("--deepsi", metavar="PYTHON")
    parser.add_argument("--sets", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--results", type=Path, default=HERE / "results" / "fit-peers.json")
    arguments = parser.parse_args()
    sets, results = read_sets(arguments.data), {}
    for name in arguments.sets:
        plant, case, runs = sets[name], CASES[name], results.setdefault(name, {})
        test, feedthrough = next(iter(plant.tests.values())), case["feedthrough"]
        shared = STRUCTURE | {"feedthrough": feedthrough, "warmup": plant.warmup}
        for seed in range(arguments.seeds):
            # The peers are told their weight decay, and have no dead time to look for.
            told = {"regularisation": case["regularisation"], "dead_time": {}}
            for tool, given in {"mbctl, searching": {}, "mbctl": told}.items():
                result = ours(plant, test, seed, feedthrough=feedthrough, **given)
                runs.setdefault(tool, []).append(result)
            for tool in ("jax_sysid", "deepsi"):
                if python := getattr(arguments, tool):
                    settings = shared | case[tool] | {"seed": seed}
                    runs.setdefault(tool, []).append(peer(tool, python, plant, test, settings))
        for tool, each in runs.items():
            seconds, rmse = (np.median([run[key] for run in each]) for key in ("seconds", "rmse"))
            print(f"{name} {tool}: {seconds:.1f} s, RMSE {rmse:.3g}", flush=True)
        arguments.results.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
