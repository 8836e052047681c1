"""One deepSI SUBNET fit, in its own environment: arguments are a .npz record and JSON settings."""

import json
import sys
import time

import deepSI
import numpy as np
import torch

record, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
torch.manual_seed(settings["seed"])
whole, test = (
    deepSI.Input_output_data(u=record[f"{part}u"][:, 0], y=record[f"{part}y"][:, 0])
    for part in ("", "test_")
)
cut = len(whole) - min(len(whole) // 5, 2000)

start = time.perf_counter()
inputs, outputs, norm = deepSI.get_nu_ny_and_auto_norm(whole)
lags = settings["lags"]
model = deepSI.SUBNET(
    inputs,
    outputs,
    norm,
    nx=settings["states"],
    nb=lags,
    na=lags,
    feedthrough=settings["feedthrough"],
)
deepSI.fit(
    model,
    whole[:cut],
    whole[cut:],
    n_its=settings["iterations"],
    T=settings["length"],
    batch_size=64,
    val_freq=100,
)
seconds = time.perf_counter() - start

# Its encoder reads the last rows of the warm-up.
skipped = settings["warmup"] - lags
errors = (model.simulate(test[skipped:]).y - test[skipped:].y)[lags:]
print("\n" + json.dumps({"seconds": seconds, "rmse": float(np.sqrt(np.mean(errors**2)))}))
