"""How near a closed-loop run stayed to its targets, and whether it kept its limits."""

from dataclasses import dataclass, replace

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.spec import Spec
from mbctl.experiments.run import Result
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals

_ROUNDING = 1e-6  # of a limit; actions are often 32-bit numbers


@dataclass(frozen=True)
class Check:
    """What a signal, or its rate, did beside its limits."""

    label: str
    limits: tuple[float, float]
    values: Floats

    @property
    def outside(self) -> int:
        low, high = self.limits
        below = self.values < low - _ROUNDING * abs(low)
        return int(np.count_nonzero(below | (self.values > high + _ROUNDING * abs(high))))


def actual(result: Result) -> Log:
    """The log, with the truth in place of the readings where the task tells it."""
    return _log_of(result.log, _columns(result.log) | _columns(result.truth))


def targets(result: Result, spec: Spec) -> Log:
    """The task's, and else the spec's."""
    constant = {name: np.full(len(result.log), value) for name, value in spec.targets.items()}
    return _log_of(result.log, constant | _columns(result.targets))


def limits(signals: Signals, spec: Spec) -> dict[str, tuple[float, float]]:
    """The spec's, and else the bounds of the task's actions."""
    own = {name: signals.bounds[name] for name in signals.inputs if name in signals.bounds}
    return own | spec.limits


def errors(result: Result, spec: Spec) -> dict[str, Floats]:
    """By signal, the size of each error that is known."""
    wanted, reached = _columns(targets(result, spec)), _columns(actual(result))
    sizes = {name: np.abs(reached[name] - wanted[name]) for name in wanted if name in reached}
    known = {name: each[~np.isnan(each)] for name, each in sizes.items()}
    return {name: each for name, each in known.items() if len(each)}


def checks(result: Result, spec: Spec) -> list[Check]:
    """Inputs count as they were asked for: a plant may clip them."""
    signals, commands = result.log.signals, result.commands
    values = _columns(actual(result)) | _columns(commands)
    found = [
        Check(signals.label(name), ends, values[name][~np.isnan(values[name])])
        for name, ends in limits(signals, spec).items()
        if name in values
    ]
    for name, fastest in spec.rate_limits.items():
        column = commands.signals.names.index(name)
        moves = np.concatenate([np.diff(each.column(column)) for each in commands.episodes])
        label = f"{signals.label(name)} per second"
        found.append(Check(label, (-fastest, fastest), moves / result.period))
    return [check for check in found if len(check.values)]


def _columns(log: Log | None) -> dict[str, Floats]:
    return {name: log.column(name) for name in log.signals.names} if log else {}


def _log_of(like: Log, columns: dict[str, Floats]) -> Log:
    """`columns` as the outputs of a log with the times of `like`."""
    values = np.reshape([*columns.values()], (len(columns), len(like))).T
    parts = np.split(values, np.cumsum([len(episode) for episode in like.episodes])[:-1])
    episodes = (
        replace(episode, drivers=part[:, :0], outputs=part)
        for episode, part in zip(like.episodes, parts, strict=True)
    )
    return Log(signals=Signals(outputs=tuple(columns)), episodes=tuple(episodes))
