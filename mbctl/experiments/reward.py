"""A task's reward and its ending, learned from episodes as the formulas `cost` and `until`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from mbctl.arrays import Floats
from mbctl.errors import InputError
from mbctl.experiments.episode import Played
from mbctl.kernel.ops import NUMPY
from mbctl.logs.signals import Signals
from mbctl.models.fenode import Term, all_terms, feature_count, monomials
from mbctl.system.spread import Spread

_MOST_TERMS = 70  # every sampled plan pays for each at each step
_RIDGE = 1e-2


@dataclass(frozen=True, kw_only=True)
class Reward:
    """`each_step` is the reward, `ending` the chance that a step ends the task, and `bonus` what
    that step earns besides. The first two are formulas of the signals.
    """

    each_step: str
    ending: str | None
    bonus: float

    @classmethod
    def of(cls, played: Sequence[Played], signals: Signals) -> "Reward":
        rewards = np.concatenate([each.rewards for each in played])
        ended = np.concatenate(
            [np.r_[np.zeros(len(each.rewards) - 1, bool), each.terminated] for each in played]
        )
        drivers = np.vstack([each.episode.drivers[:-1] for each in played])
        before, after = (
            np.hstack([drivers, np.vstack([each.episode.outputs[rows] for each in played])])
            for rows in (slice(-1), slice(1, None))
        )
        whole = np.isfinite(before + after).all(1) & np.isfinite(rewards)
        if (whole & ~ended).sum() < _MOST_TERMS:
            raise InputError("too few steps have every reading to learn the reward: give a cost")
        before, after, rewards, ended = before[whole], after[whole], rewards[whole], ended[whole]

        # A task may reward the state that a step leaves or the one that it reaches.
        basis = _Basis(signals.names, after, highest=4)
        fits = [
            _regressed(basis.features(rows[~ended]), rewards[~ended]) for rows in (before, after)
        ]
        weights = min(fits, key=lambda fit: fit[1])[0]
        low, high = rewards[~ended].min(), rewards[~ended].max()
        room = 0.2 * (high - low)  # beyond which a plan would only exploit the polynomial
        each_step = (
            f"min(max({basis.formula(weights, 1e-4 * room)}, {low - room:.6g}), {high + room:.6g})"
        )
        if not ended.any():
            return cls(each_step=each_step, ending=None, bonus=0.0)
        usual = np.clip(basis.features(after[ended]) @ weights, low, high)
        outputs = after[:, len(signals.drivers) :]
        basis = _Basis(signals.outputs, outputs, highest=2)
        odds = basis.formula(-_classified(basis.features(outputs), ended), 0.0)
        return cls(
            each_step=each_step,
            ending=f"1 / (1 + exp(min({odds}, 50)))",
            bonus=float(np.mean(rewards[ended] - usual)),
        )

    def formulas(self, horizon: int) -> dict[str, str]:
        """Later stages count a little less, or a receding horizon would put its goal off."""
        ending = self.ending or "0"
        return {
            "cost": f"-{self.each_step} - {self.bonus:.6g} * {ending}",
            "until": f"{ending} + {0.2 / horizon:.3g}",
        }


class _Basis:
    """Monomials of scaled signals, as numbers and as text."""

    def __init__(self, names: tuple[str, ...], rows: Floats, highest: int) -> None:
        self._spread = spread = Spread.of(rows)
        fitting = (d for d in range(2, highest + 1) if feature_count(len(names), d) <= _MOST_TERMS)
        squares = tuple((i, i) for i in range(len(names)))
        degree = max(fitting, default=1)
        self._terms: tuple[Term, ...] = all_terms(len(names), degree) + squares * (degree == 1)
        self._texts = [
            f"(({name!r} - {centre:.9g}) / {scale:.9g})"
            for name, centre, scale in zip(names, spread.centre, spread.scale, strict=True)
        ]

    def features(self, rows: Floats) -> Floats:
        scaled = (rows - self._spread.centre) / self._spread.scale
        return np.asarray(monomials(NUMPY, scaled, len(self._texts), self._terms))

    def formula(self, weights: Floats, least: float) -> str:
        return " + ".join(
            " * ".join([f"{weight:.6g}", *(self._texts[i] for i in term)])
            for weight, term in zip(weights, self._terms, strict=True)
            if abs(weight) > least + 1e-9 or not term
        )


def _regressed(features: Floats, rewards: Floats) -> tuple[Floats, float]:
    level = rewards.mean()
    normal = features.T @ features + _RIDGE * np.eye(features.shape[1])
    weights = np.linalg.solve(normal, features.T @ (rewards - level))
    weights[0] += level
    return weights, float(np.var(features @ weights - rewards))


def _classified(features: Floats, ended: np.ndarray) -> Floats:
    """Logistic regression."""

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds = features @ weights
        value = np.logaddexp(0, odds).sum() - odds[ended].sum() + _RIDGE * weights @ weights / 2
        return value, features.T @ (expit(odds) - ended) + _RIDGE * weights

    return np.asarray(minimize(loss, np.zeros(features.shape[1]), jac=True, method="BFGS").x)
