"""The public plant records, their splits, and the linear ARX baseline.

docs/benchmarks/plant-data.md says where to get each set and how to lay out the folder.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class PlantSet:
    train: pd.DataFrame
    tests: dict[str, pd.DataFrame]
    inputs: list[str]
    outputs: list[str]
    warmup: int


def read_sets(folder: Path) -> dict[str, PlantSet]:
    def read(name):
        return pd.read_csv(folder / f"{name}.csv")

    def official(name, warmup, tests=("test",)):
        return PlantSet(
            read(f"{name}/train"), {t: read(f"{name}/{t}") for t in tests}, ["u"], ["y"], warmup
        )

    def split(name, rows, warmup):
        frame = read(f"{name}/data")
        inputs, outputs = ([c for c in frame if c.startswith(role)] for role in ("u_", "y_"))
        return PlantSet(frame[:rows], {"test": frame[rows:]}, inputs, outputs, warmup)

    arrows = "test_multisine", "test_arrow_full", "test_arrow_no_extrapolation"
    heaters = read("tclab/mimo_steps_1s"), {"test": read("tclab/mimo_random_steps_3s")}
    return {
        "cascaded_tanks": official("cascaded_tanks", 50),
        "silverbox": official("silverbox", 50, arrows),
        "emps": official("emps", 20),
        "steamgen": split("steamgen", 7200, 50),
        "gas_furnace": split("gas_furnace", 200, 10),
        "tclab": PlantSet(*heaters, ["Q1", "Q2"], ["T1", "T2"], 10),  # it has no official split
    }


def arx_rmse(plant: PlantSet, test: pd.DataFrame) -> list[float]:
    """Free-run error of the ARX model whose order does best on the training record's last fifth."""
    u, y = plant.train[plant.inputs].to_numpy(), plant.train[plant.outputs].to_numpy()
    cut, warmup = 4 * len(y) // 5, plant.warmup

    def held_out(order):
        predicted = _arx_run(_arx_fit(u[:cut], y[:cut], order), u[cut:], y[cut:], order, warmup)
        return np.fmin((((predicted - y[cut:]) / y.std(0)) ** 2).mean(), np.inf)

    with np.errstate(all="ignore"):
        order = min(range(1, min(warmup, 12) + 1), key=held_out)
    # An ARX model runs only at its own sample time.
    dt, time = np.median(np.diff(plant.train.time_s)), test.time_s.to_numpy()
    ratio = round(np.median(np.diff(time)) / dt)
    new_u, new_y = (
        test[names].to_numpy().repeat(ratio, 0) for names in (plant.inputs, plant.outputs)
    )
    rows = np.arange(len(new_y)) / ratio
    new_y = np.column_stack([np.interp(rows, rows[::ratio], column[::ratio]) for column in new_y.T])
    predicted = _arx_run(_arx_fit(u, y, order), new_u, new_y, order, (warmup - 1) * ratio + 1)
    return np.sqrt(((predicted - new_y)[::ratio][warmup:] ** 2).mean(0)).tolist()


def _regressor(u, y, k, order):
    return np.concatenate([[1.0], u[k - order : k + 1].ravel(), y[k - order : k].ravel()])


def _arx_fit(u, y, order):
    return np.linalg.lstsq([_regressor(u, y, k, order) for k in range(order, len(y))], y[order:])[0]


def _arx_run(weights, u, y, order, warmup):
    y = y.copy()
    for k in range(warmup, len(y)):
        y[k] = _regressor(u, y, k, order) @ weights
    return y
