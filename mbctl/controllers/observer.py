"""The estimator, and the rival accounts of the plant that are tried against it.

Twice the readings alone cannot say what is going on. At the start, the plant may be at rest under
an unknown load, or in motion. And a readback that stops following may mean a stuck actuator, or a
failed readback. In each case a second Kalman filter runs on the other account, and the one that
predicts the outputs better takes the lead: a sequential likelihood-ratio test.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.safety.actuators import Suspect
from mbctl.estimate.kalman import KalmanFilter, KalmanTracker
from mbctl.estimate.kalman_step import Belief
from mbctl.estimate.protocol import Estimator
from mbctl.memory import Remembers, filled, plain
from mbctl.system.sampled import Sampled

# Logs of likelihood ratios. No more than the second is kept, so that any account can be overturned.
_DECISIVE, _CERTAIN = 7.0, 50.0
_BIASED = 0.4  # deviations of mean error, at which both accounts are taken to be missing a load
_FREEDOM = 4.0  # of the Student's t that scores an innovation, so that no one reading decides
_START = -1  # the key of the start's rival; an input's rival has that input's position
_START_SAMPLES = 100  # accounts of the start that agree for so long need no decision


@dataclass
class _Rival(Remembers):
    belief: Belief
    evidence: float = 0.0  # the log-likelihood ratio in its favour
    acts: bool = False  # its input follows the command, which the leader takes for stuck

    remembered = ("belief", "evidence", "acts")


class Observer(Remembers):
    """`filter` is the estimator's own Kalman filter, or else one that runs beside it."""

    remembered = ("tracker", "_beside", "_age")

    def __init__(self, estimator: Estimator, sampled: Sampled) -> None:
        self.tracker = estimator.start(sampled)
        own = getattr(self.tracker, "filter", None)
        self.filter = own if isinstance(own, KalmanTracker) else KalmanFilter().start(sampled)
        self._beside = None if self.filter is own else self.filter
        self._rivals: dict[int, _Rival] = {}
        self._age = 0

    @property
    def in_doubt(self) -> bool:
        return bool(self._rivals)

    def state(self) -> dict[str, Any]:
        return super().state() | {"rivals": {str(k): plain(v) for k, v in self._rivals.items()}}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._rivals = {
            int(key): filled(_Rival(self.filter.new_belief()), rival)
            for key, rival in saved["rivals"].items()
        }

    def start(self, drivers: Floats, outputs: Floats, rest: Floats | None, likely: bool) -> Floats:
        """Take a first sample, and return the estimate as `Tracker.update` does.

        `rest` are the outputs of the plant if it is at rest, and None rules that out. If that is
        `likely`, it is believed until the readings speak against it.
        """
        self._rivals, self._age = {}, 0
        self.filter.restart()
        estimate = self.track(drivers, drivers, outputs)
        if rest is not None and (belief := self.filter.at_rest(drivers, outputs, rest)):
            self._rivals[_START] = _Rival(belief)
            if likely:
                estimate = self._swap(_START, estimate)
        return estimate

    def weigh(
        self, acted: Floats, drivers: Floats, outputs: Floats, suspects: Mapping[int, Suspect]
    ) -> tuple[Floats, dict[int, bool]]:
        """Take a later sample into every account.

        Returns the estimate, and whether each suspect that has been judged by now is stuck.
        """
        self._update_rivals(suspects.keys())
        estimate, leader = self.track(acted, drivers, outputs), self.filter.belief
        for key, rival in self._rivals.items():
            before, now = acted.copy(), drivers.copy()
            if key != _START:
                before[key] = now[key] = suspects[key].elsewhere
            sound = self.filter.absorb(rival.belief, True, before, now, outputs)
            gains = _log_likelihoods(rival.belief) - _log_likelihoods(leader)
            if key != _START:
                # While a new load makes both accounts miss, the one that misses less is only lucky.
                least_bias = np.minimum(np.abs(rival.belief.bias), np.abs(leader.bias))
                gains /= 1 + (least_bias / _BIASED) ** 4
            rival.evidence = max(rival.evidence + float(gains.sum()), -_CERTAIN)
            if not sound:
                rival.belief, rival.evidence = deepcopy(leader), -_CERTAIN
        return self._judge(estimate, suspects)

    def if_acting(self, estimate: Floats, stuck: Iterable[int]) -> Floats:
        """What `estimate` would be if the `stuck` inputs had followed their commands after all."""
        for j in stuck:
            if rival := self._rivals.get(j):
                estimate = estimate + rival.belief.estimate - self.filter.belief.estimate
        return estimate

    def _update_rivals(self, suspects: Set[int]) -> None:
        self._age += 1
        if self._age > _START_SAMPLES:
            self._rivals.pop(_START, None)
        for j in sorted(self._rivals.keys() - suspects - {_START}):
            # A valve that comes free and a readback that recovers look alike, so the two accounts
            # of where that leaves the plant are tried like those of a start.
            if (rival := self._rivals.pop(j)).acts:
                self._rivals[_START], self._age = _Rival(rival.belief), 0
        for j in sorted(suspects - self._rivals.keys()):
            self._rivals[j] = _Rival(deepcopy(self.filter.belief))

    def _judge(
        self, estimate: Floats, suspects: Mapping[int, Suspect]
    ) -> tuple[Floats, dict[int, bool]]:
        # Several rivals may explain the same errors, so only the best can win.
        ranked = sorted(self._rivals, key=lambda key: (-self._rivals[key].evidence, key))
        verdicts = {}
        for key in ranked:
            evidence, suspect = self._rivals[key].evidence, suspects.get(key)
            if suspect and not suspect.named:
                continue
            if wins := evidence >= _DECISIVE and key == ranked[0]:
                estimate = self._swap(key, estimate)
                self._rivals[key].evidence = -_DECISIVE
            if wins or evidence <= -_DECISIVE:
                if suspect:
                    verdicts[key] = self._rivals[key].acts = suspect.stuck != wins
                else:
                    del self._rivals[key]
        return estimate, verdicts

    def track(self, acted: Floats, drivers: Floats, outputs: Floats) -> Floats:
        """Take a later sample into the leading account, which is enough when none is in doubt."""
        if not self._beside:
            return self.tracker.update(acted, drivers, outputs)
        self._beside.update(acted, drivers, outputs)
        estimate = self.tracker.update(acted, drivers, outputs)
        doubted = self._beside.belief.doubted
        doubted[:] = np.isin(np.arange(len(doubted)), getattr(self.tracker, "doubted", ()))
        return estimate

    def _swap(self, key: int, estimate: Floats) -> Floats:
        """Let a rival lead. Returns the estimate that then holds."""
        leader, winner = self.filter.belief, self._rivals.pop(key).belief
        for other in self._rivals.values():
            # Each keeps its own difference from the leader. What spoke for it is now explained.
            other.belief.mean[:] += winner.mean - leader.mean
            other.belief.history[:] += winner.history - leader.history
            other.evidence = min(other.evidence, 0.0)
        self.filter.belief, self._rivals[key] = winner, _Rival(leader)
        return estimate if self._beside else winner.estimate


def _log_likelihoods(belief: Belief) -> Floats:
    """Of each output's last reading, but for a constant; 0 where there was none."""
    tails = (_FREEDOM + 1) * np.log1p(belief.innovations**2 / belief.variances / _FREEDOM)
    return np.where(np.isfinite(tails), -(tails + np.log(belief.variances)) / 2, 0.0)
