"""A first linear model in continuous time, by least squares on low-pass filtered signals.

With F = rate / (s + rate), output i is regressed as y_i = sum over k = 1 .. order_i of
F^k (a_ik y + b_ik u + c_ik). That is an observer form whose first states are the outputs, it needs
no derivatives, and a slow F suits an oversampled or noisy log.
"""

from __future__ import annotations

import numpy as np
import scipy

from mbctl.arrays import Floats, Ints
from mbctl.identify.prepare.data import Data
from mbctl.models.model import Model


class Regression:
    def __init__(self, data: Data, rate: float) -> None:
        """`rate` is that of the filter, per sample."""
        self.data, self.rate = data, rate
        y, self._u, self._age = data.scaled.outputs, data.scaled.drivers, data.timeline.age
        lengths = data.everything.lengths
        self._left = lengths.repeat(lengths) - 1 - self._age  # rows to the episode's end
        self._read = ~np.isnan(y)
        places = np.arange(len(y))
        self._y = np.column_stack(
            [
                np.interp(places, places[read], column[read]) if read.any() else np.zeros(len(y))
                for column, read in zip(y.T, self._read.T, strict=True)
            ]
        )
        # The filters run across the joins of episodes, so rows just after one are left out.
        self._read &= (self._age >= min(5 / rate, data.everything.longest / 3))[:, None]

    def model(self, orders: Ints, delays: Ints) -> Model:
        """The model with `orders[i]` states for output i. `delays` are whole samples: the
        outputs', then the drivers'.
        """
        p, depth = len(orders), int(orders.max())
        table = self._table(depth)
        filtered = table.copy()
        for signal, delay in enumerate(delays):
            self._shift(filtered, table, signal, delay)
        states = [(k, i) for k in range(depth) for i in range(p) if k < orders[i]]
        place = {state: j for j, state in enumerate(states)}
        n = len(place)
        weights = np.zeros((n, 1 + n + len(delays) - p))
        columns = [0, *range(1, 1 + p), *range(1 + n, weights.shape[1])]
        for i, order in enumerate(orders):
            solution = self._solve(filtered[:, : order + 1], i).reshape(order, -1)
            for k in range(order):
                weights[place[k, i], columns] = solution[k]
                weights[place[k, i], 1 + place[k, i]] -= 1
                if k + 1 < order:
                    weights[place[k, i], 1 + place[k + 1, i]] += 1
        model = self.data.linear_model(weights, np.full(n, self.rate / self.data.dt))
        outputs, drivers = np.split(delays * self.data.dt, [p])
        return model.with_numbers(driver_delays=drivers, output_delays=outputs)

    def _table(self, depth: int) -> Floats:
        """(rows, 1 + depth, 1 + outputs + drivers): F^k of (1, y, u), for k = 0 .. depth."""
        lfilter = scipy.signal.lfilter  # slow to import, and clean rollouts never come here
        kept = np.exp(-self.rate)
        ramp = 1 - (1 - kept) / self.rate  # exact for a signal that is linear between samples
        smooth = [ramp, 1 - kept - ramp], [1, -kept]
        stepped = lfilter([0, 1 - kept], smooth[1], self._u, 0)
        levels = [np.hstack([self._y, self._u]), np.hstack([lfilter(*smooth, self._y, 0), stepped])]
        while len(levels) <= depth:
            levels.append(lfilter(*smooth, levels[-1], 0))
        return np.insert(np.stack(levels, 1), 0, 1.0, 2)

    def _shift(self, filtered: Floats, table: Floats, signal: int, delay: int) -> None:
        """A driver acts late, and an output shows late what it was."""
        rows = np.arange(len(table))
        if signal < self._y.shape[1]:
            source = rows + np.minimum(delay, self._left)
        else:
            source = rows - np.minimum(delay, self._age)
        filtered[:, :, 1 + signal] = table[source, :, 1 + signal]

    def _solve(self, filtered: Floats, output: int) -> Floats:
        rows = filtered[self._read[:, output]]
        x, y = rows[:, 1:].reshape(len(rows), filtered[0, 1:].size), rows[:, 0, 1 + output]
        normal = x.T @ x
        normal += (1e-10 * np.trace(normal) / len(normal) + 1e-12) * np.eye(len(normal))
        return np.linalg.solve(normal, x.T @ y).astype(float)
