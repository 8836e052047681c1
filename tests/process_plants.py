"""Random process plants, and the logs that real sites record from them. The truth is known.

A plant is a matrix of paths, each with its own gain, lags, zero and dead time, in samples. Signals
are drawn in scaled units, in which inputs move by about 1, and then get offsets and scales.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.signal import fftconvolve, lfilter

import mbctl

KINDS = {
    "clean": "a step test with white sensor noise",
    "drift": "the same with slow unmeasured drift",
    "upsets": "the same with unmeasured load steps",
    "feedback": "under PI control with drift; only the set points move",
    "level": "the first output integrates, has an unmeasured outflow, and is under P control",
    "blind": "under PI control with drift and no set-point move: the log cannot tell the plant",
}
ROWS, DT, NOISE, SPAN = 2000, 30.0, 0.03, 300  # SPAN: samples of step response that are scored
GAIN, LAG, SECOND_LAG, ZERO, DEAD = range(5)


def step_response(path, integrates, rows):
    gain, lag, second, zero, dead = path
    t = np.maximum(np.arange(rows) - dead, 0)
    if integrates:
        return gain * (t - lag * (1 - np.exp(-t / lag))) / 50
    second = max(second, 1e-6) * (1 + 1e-7)
    decay = (lag - zero) * np.exp(-t / lag) - (second - zero) * np.exp(-t / second)
    return gain * (1 - decay / (lag - second))


@dataclass
class Case:
    kind: str
    paths: np.ndarray  # (outputs, drivers, 5); the last driver is a measured disturbance
    u: np.ndarray  # (rows, drivers), scaled
    y: np.ndarray  # (rows, outputs), scaled
    offset: np.ndarray  # drivers, then outputs
    scale: np.ndarray

    @property
    def roles(self):
        n = len(self.paths)
        return {
            "inputs": [f"u{j}" for j in range(n)],
            "disturbances": ["d"],
            "outputs": [f"y{i}" for i in range(n)],
        }

    @property
    def names(self):
        return [name for role in self.roles.values() for name in role]

    def frame(self, u=None, y=None):
        values = (
            np.c_[self.u if u is None else u, self.y if y is None else y] * self.scale + self.offset
        )
        return pd.DataFrame(values, columns=self.names).assign(time=DT * np.arange(len(values)))

    def responses(self, rows=SPAN, paths=None):
        """(rows, outputs, drivers), scaled."""
        paths = self.paths if paths is None else paths
        each = [
            [step_response(p, self.kind == "level" and i == 0, rows) for p in row]
            for i, row in enumerate(paths)
        ]
        return np.array(each).transpose(2, 0, 1)

    def error(self, responses):
        """RMS error of all step responses, as a share of their RMS."""
        truth = self.responses()
        return float(np.sqrt(np.mean((responses - truth) ** 2) / np.mean(truth**2)))


def _path(rng, own):
    if not own and rng.random() < 0.25:
        return [0, 10, 0, 0, 0]
    lag, shape = rng.uniform(8, 40), rng.random()
    second = lag * rng.uniform(0.2, 0.6) if shape < 0.4 else 0
    zero = -lag * rng.uniform(0.2, 0.5) if shape < 0.12 and not own else 0
    gain = rng.choice([-1, 1]) * (rng.uniform(0.8, 1.2) if own else rng.uniform(0.2, 0.6))
    return [gain, lag, second, zero, rng.uniform(0, 10 if own else 25)]


def _steps(rng, shortest, longest):
    holds = rng.integers(shortest, longest, ROWS // shortest + 1)
    levels = rng.uniform(0.3, 1, len(holds)) * (-1) ** np.arange(len(holds))
    return np.repeat(np.r_[0, levels], np.r_[10, holds])[:ROWS]


def _unmeasured(rng, kind, outputs):
    white = rng.normal(size=(ROWS, outputs))
    if kind == "upsets":
        return lfilter(
            [0.1],
            [1, -0.9],
            np.cumsum(0.3 * white * (rng.random(white.shape) < 1 / 300), 0),
            axis=0,
        )
    drift = lfilter([0.15 * np.sqrt(1 - 0.995**2)], [1, -0.995], white, axis=0) * (kind != "clean")
    if kind == "level":
        drift[:, 0] = np.cumsum(drift[:, 0]) / 50
    return drift


def draw(kind, seed):
    """One, two or three loops, by the seed."""
    rng, n = np.random.default_rng([seed, list(KINDS).index(kind)]), 1 + seed % 3
    paths = np.array([[_path(rng, i == j) for j in range(n + 1)] for i in range(n)], float)
    if kind == "level":
        paths[0, :, LAG], paths[0, :, SECOND_LAG : ZERO + 1] = paths[0, :, LAG] / 4, 0
    scale = 10 ** rng.uniform(-2, 2, 2 * n + 1)
    u = np.column_stack([_steps(rng, 15, 100) for _ in range(n + 1)])
    case = Case(kind, paths, u, np.zeros((ROWS, n)), scale * rng.uniform(-30, 30, 2 * n + 1), scale)
    own = paths[np.arange(n), np.arange(n)]
    loose = own[:, LAG] + own[:, SECOND_LAG] + 2 * own[:, DEAD]
    kc, reset = own[:, LAG] / (own[:, GAIN] * loose), own[:, LAG].copy()
    closed = np.full(n, kind in ("feedback", "blind"))
    if kind == "level":
        closed[0], kc[0], reset[0] = (
            True,
            25 / (own[0, GAIN] * loose[0] + 10 * np.sign(own[0, GAIN])),
            np.inf,
        )
    targets = np.column_stack([_steps(rng, 150, 400) for _ in range(n)]) * (kind != "blind")
    if kind == "blind":
        u[:, n] *= 0.02
    coming = _unmeasured(rng, kind, n) + NOISE * rng.normal(size=(ROWS, n))
    responses, integral, last = case.responses(ROWS), np.zeros(n), np.zeros(n + 1)
    for k in range(ROWS):
        case.y[k] = coming[k]
        error = targets[k] - case.y[k]
        integral += error / reset
        u[k, :n] = np.where(closed, kc * (error + integral), u[k, :n])
        coming[k:] += responses[: ROWS - k] @ (u[k] - last)
        last = u[k]
    return case


def innovations(case, i, paths, noise):
    """One-step prediction errors of output i, with an ARMA(2, 1) disturbance and a free level."""
    integrates, moves = case.kind == "level" and i == 0, np.diff(case.u, axis=0, prepend=0)
    responses = np.column_stack([step_response(p, integrates, ROWS) for p in paths])
    left = case.y[:, i] - fftconvolve(moves, responses, axes=0)[:ROWS].sum(1) - noise[3]
    return lfilter(np.poly(noise[:2]), [1, -noise[2], -noise[4]], left)


def told(case):
    """Step responses by maximum likelihood, told the structure and started at the truth."""
    found = case.paths.copy()
    for i, paths in enumerate(found):
        free = (paths != 0) & (paths[:, [GAIN]] != 0)
        least = np.tile([-np.inf, 0.1, 0.01, -np.inf, 0], (len(paths), 1))[free]

        def errors(theta, i=i, paths=paths, free=free):
            paths[free] = theta[5:]
            return innovations(case, i, paths, theta[:5])

        bounds = (
            np.r_[0, 0, -1, -np.inf, -1, least],
            np.r_[1, 1, 2, np.inf, 1, np.full(len(least), np.inf)],
        )
        truth = paths[free].copy()
        starts = [0.1, 0.01, 0.1, 0, 0], [0.99, 0.1, 0.5, 0, 0], [0.999, 0.99, 1.6, 0, -0.65]
        fits = [
            least_squares(errors, np.r_[start, truth], bounds=bounds, max_nfev=60)
            for start in starts
        ]
        errors(min(fits, key=lambda fit: fit.cost).x)
    return case.responses(paths=found)


def step_responses(model, case):
    """A model's, as `Case.responses` has them: by free runs with a step of 0.5, and without."""
    n, warmup = len(case.paths), 60

    def run(step):
        u = np.r_[np.zeros((warmup, n + 1)), np.tile(step, (SPAN, 1))]
        y = np.r_[np.zeros((warmup, n)), np.full((SPAN, n), np.nan)]
        log = mbctl.read_log(case.frame(u, y), as_is=True, **case.roles)
        predicted = model.simulate(log, warmup=warmup).to_frame()[case.roles["outputs"]]
        return predicted.to_numpy()[warmup:] / case.scale[n + 1 :]

    still = run(np.zeros(n + 1))
    return np.stack([2 * (run(step) - still) for step in 0.5 * np.eye(n + 1)], -1)


def covered(model, case):
    """For each path, whether its interval holds the true gain."""
    held = []
    for each in model.report.responses:
        i, j = int(each.output[1:]), case.names.index(each.driver)
        gain = case.paths[i, j, GAIN] * case.scale[case.names.index(each.output)] / case.scale[j]
        gain /= 50 * DT if case.kind == "level" and i == 0 else 1
        low, high = each.gain_interval or (np.nan, np.nan)
        held.append(bool(low <= gain <= high))
    return held
