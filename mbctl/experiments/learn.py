"""Learning while controlling: collect, fit, control, refit."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from mbctl.controllers.mpc import MPC
from mbctl.controllers.spec import Spec
from mbctl.envs.task import Task
from mbctl.errors import InputError, require_seed
from mbctl.experiments.collect import play_at_random
from mbctl.experiments.episode import Played
from mbctl.experiments.reward import Reward
from mbctl.experiments.run import run
from mbctl.identify.fit import fit
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.models.model import Model
from mbctl.progress import Progress, silent
from mbctl.system.spread import Spread

_RANDOM_EPISODE, _ROAMING_EPISODE = 200, 400  # steps
_HORIZON, _LONGEST_HORIZON = 50, 200
_FURTHER = 3.0  # how far beyond the data a roaming plan aims


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Learned:
    """The model and the settings of the best round, with all that was recorded."""

    model: Model
    spec: Spec
    log: Log
    returns: list[float]  # the mean of each round

    @property
    def steps(self) -> int:
        return len(self.log) - len(self.log.episodes)

    def controller(self) -> MPC:
        return self.spec.build(self.model, lambda: self.log)

    def __repr__(self) -> str:
        rounds = ", ".join(f"{each:.4g}" for each in self.returns)
        return f"mean returns by round: {rounds}; {self.steps:,} steps in all"


def learn(
    env: gym.Env[Any, Any],
    spec: Spec | None = None,
    *,
    rounds: int = 4,
    episodes: int = 3,
    steps: int = 1000,
    random_steps: int = 2000,
    seed: int = 0,
    jobs: int = -1,
    progress: Progress = silent,
    **settings: Any,
) -> Learned:
    """Fit on `random_steps`, then in each round control `episodes` of up to `steps` and refit.

    `spec` and `settings` are the keywords of `MPC`. With no target and no cost, the task's reward
    and its ending are learned too. Until the data reach the goal, each round also has an episode
    that roams as far from the data as it can, so use a simulator or set limits.
    """
    if min(rounds, random_steps) < 1:
        raise InputError("rounds and random_steps must be at least 1")
    require_seed(seed)
    task, rng = Task(env), np.random.default_rng(seed)
    given = (spec or Spec()).changed(explore=True, **settings)
    played = _at_random(task, random_steps, min(steps, _RANDOM_EPISODE), seed)

    def recorded() -> Log:
        labelled = (replace(each.episode, label=i) for i, each in enumerate(played))
        return Log(signals=task.signals, episodes=tuple(labelled))

    start, returns, best = int(rng.integers(2**30)), list[float](), None
    for number in range(rounds):
        progress(f"round {number + 1} of {rounds}", number / rounds)
        model = fit(recorded(), seed=seed, jobs=jobs)
        aimed = given.targets or given.cost
        spec = given if aimed else _rewarding(given, played, model)
        # The same starts in each round, so that rounds can be compared.
        result = run(env, spec.build(model, recorded), episodes=episodes, steps=steps, seed=start)
        returns.append(float(result.returns.mean()))
        if not best or returns[-1] >= max(returns):
            best = model, spec
        played += result.played
        if number < rounds - 1 and not _goal_seen(spec, played, task.signals):
            # Away from its data, a linear model goes wrong slowly and a flexible one at once.
            states = len(task.signals.outputs)
            plain = fit(recorded(), degree=1, hidden=0, states=states, seed=seed, jobs=jobs)
            roaming, length = _roaming(given, plain).build(plain), min(steps, _ROAMING_EPISODE)
            played += run(env, roaming, steps=length, seed=int(rng.integers(2**30))).played
    assert best
    return Learned(model=best[0], spec=best[1], log=recorded(), returns=returns)


def _at_random(task: Task, total: int, each: int, seed: int) -> list[Played]:
    """Episodes of up to `each` steps, until there are `total` steps."""
    played, steps = [], 0
    for episode in play_at_random(task, episodes=total, steps=each, seed=seed):
        played.append(episode)
        if (steps := steps + len(episode.rewards)) >= total:
            break
    return played


def _goal_seen(spec: Spec, played: list[Played], signals: Signals) -> bool:
    if spec.until:
        return any(each.terminated for each in played)
    spread = Spread.of(np.vstack([each.episode.outputs for each in played]))
    targets = np.array([spec.targets.get(name, np.nan) for name in signals.outputs])
    lowest, highest = spread.widened()
    return not ((targets < lowest) | (targets > highest)).any()


def _free(spec: Spec, model: Model, **settings: Any) -> Spec:
    """With no charge on moves but the user's."""
    moves = dict.fromkeys(model.signals.inputs, 0.0) | spec.move_weights
    return spec.changed(move_weights=moves, **settings)


def _rewarding(spec: Spec, played: list[Played], model: Model) -> Spec:
    reward = Reward.of(played, model.signals)
    lengths = [len(each.rewards) for each in played if each.terminated]
    # A goal that pays only on arrival has to be within sight.
    others = max(np.abs(each.rewards[:-1]).max(initial=0) for each in played)
    sight = 1.3 * min(lengths) if reward.bonus > 10 * others else 0
    horizon = spec.horizon or int(np.clip(sight, _HORIZON, _LONGEST_HORIZON))
    return _free(spec, model, horizon=horizon, **reward.formulas(horizon))


def _roaming(spec: Spec, model: Model) -> Spec:
    spread = model.output_spread
    middles = (spread.lower + spread.upper) / 2
    widths = np.maximum(spread.upper - spread.lower, spread.scale)
    distances = (
        f"min((({name!r} - {middle:.9g}) / {width / 2:.9g}) ** 2, {_FURTHER**2})"
        for name, middle, width in zip(model.signals.outputs, middles, widths, strict=True)
    )
    limits_only = Spec(dt=spec.dt, limits=spec.limits, rate_limits=spec.rate_limits, explore=True)
    return _free(limits_only, model, cost=f"-({' + '.join(distances)})", solver="sampling")
