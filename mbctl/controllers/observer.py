"""The estimator, and the rival accounts of the plant that are tried against it.

Twice the readings alone cannot say what is going on. At the start, the plant may be at rest under
an unknown load, or in motion. And a readback that stops following may mean a stuck actuator, or a
failed readback. In each case a second Kalman filter runs on the other account, and the one that
predicts the outputs better takes the lead: a sequential likelihood-ratio test.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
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
from mbctl.models.sampled import Sampled

# Logs of likelihood ratios. No more than the second is kept, so that any account can be overturned.
_DECISIVE, _CERTAIN = 7.0, 50.0
_BIASED = 0.4  # deviations of mean error, at which both accounts are taken to be missing a load
_START = -1  # the key of the start's rival; an input's rival has that input's position
_START_SAMPLES = 100  # accounts of the start that agree for so long need no decision
_PAUSE = 100  # samples for which a stuck input is left in peace, each time that is confirmed


@dataclass
class _Rival(Remembers):
    belief: Belief
    evidence: float = 0.0  # the log-likelihood ratio in its favour
    pause: int = 0  # samples until it is put to the test again

    remembered = ("belief", "evidence", "pause")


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
        self._age += 1
        for key in [*self._rivals]:
            if key not in suspects and (key != _START or self._age > _START_SAMPLES):
                del self._rivals[key]
        for j in sorted(suspects.keys() - self._rivals.keys()):
            self._rivals[j] = _Rival(deepcopy(self.filter.belief))

        estimate, leader = self.track(acted, drivers, outputs), self.filter.belief
        for key, rival in self._rivals.items():
            before, now = acted.copy(), drivers.copy()
            if key != _START:
                before[key] = now[key] = suspects[key].elsewhere
            sound = self.filter.absorb(rival.belief, True, before, now, outputs)
            gains = rival.belief.log_likelihoods - leader.log_likelihoods
            if key != _START:
                # While a new load makes both accounts miss, the one that misses less is only lucky.
                least_bias = np.minimum(np.abs(rival.belief.bias), np.abs(leader.bias))
                gains /= 1 + (least_bias / _BIASED) ** 4
            rival.evidence = max(rival.evidence + float(gains.sum()), -_CERTAIN)
            rival.pause = max(rival.pause - 1, 0)
            if not sound:
                rival.belief, rival.evidence = deepcopy(leader), -_CERTAIN
        return self._judge(estimate, suspects)

    def probing(self, estimate: Floats, stuck: Iterable[int]) -> Floats:
        """The estimate to command the `stuck` inputs by.

        A load can make an input that acts look stuck, and only further moves of it can show that.
        So between pauses it is commanded as if it acted, until the outputs confirm the verdict.
        """
        for j in stuck:
            if (rival := self._rivals.get(j)) and not rival.pause:
                estimate = estimate + rival.belief.estimate - self.filter.belief.estimate
        return estimate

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
            if not (wins or evidence <= -_DECISIVE):
                continue
            if not suspect:
                del self._rivals[key]
                continue
            verdicts[key] = suspect.stuck != wins
            if suspect.stuck and evidence <= -_CERTAIN:
                self._rivals[key].evidence, self._rivals[key].pause = _DECISIVE - _CERTAIN, _PAUSE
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
