"""CPU time and peak memory of the default fit against the log's length, each in a new process."""

import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import mbctl


def measure(rows):
    """Two lags behind a valve whose flow is not linear in its opening, read with noise."""
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, rows // 20 + 1).repeat(20)[:rows]
    y = lfilter([0, 0, 0.02], [1, -1.7, 0.72], u + 0.4 * u * np.abs(u))
    frame = pd.DataFrame({"time": np.arange(rows), "u": u, "y": y + rng.normal(0, 0.02, rows)})
    log, start = mbctl.read_log(frame, inputs=["u"], outputs=["y"]), time.process_time()
    model = mbctl.fit(log, jobs=1)  # one process, so that its peak is all the memory there is
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    error = np.sqrt(np.mean((model.simulate(log).to_frame().y - y) ** 2))
    print(f"{rows:>9,} rows {seconds:6.1f} CPU s {peak / 1024:6.0f} MB, true RMSE {error:.2g}")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(int(sys.argv[1]))
    else:
        for rows in (1000, 10_000, 100_000, 1_000_000):
            subprocess.run([sys.executable, __file__, str(rows)], check=True)
