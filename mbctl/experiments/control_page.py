"""A closed-loop run as a page: did it reach its targets, and keep its limits?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.figure import Figure

from mbctl.arrays import Floats
from mbctl.controllers.spec import Spec
from mbctl.experiments.run import Result
from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.reports.figures import in_groups
from mbctl.reports.page import Section, Tone, write_page
from mbctl.reports.plots import signals_plot
from mbctl.wording import Table, counted, number, percent, some

_ROUNDING = 1e-6  # of a limit; actions are often 32-bit numbers
_MOST_LISTED = 50  # episodes


def closed_loop_plot(
    results: Mapping[str, Result], spec: Spec, *, names: Sequence[str] = (), episode: int = 0
) -> Figure:
    """One episode of each controller, with the true outputs where the task tells them."""
    first = next(iter(results.values()))
    signals = first.log.signals
    read = signals.outputs if len(results) == 1 and first.truth else ()
    names, targets = names or (*signals.outputs, *signals.drivers), _targets(first, spec)
    figure = signals_plot(
        signals,
        names,
        readings=_one(first.log, episode).with_roles(
            Signals(disturbances=signals.disturbances, outputs=read)
        ),
        lines={label: _one(_actual(result), episode) for label, result in results.items()},
        targets=_one(targets, episode),
        limits=_limits(signals, spec),
    )
    if layout := figure.axes[0].get_gridspec():
        layout.set_height_ratios([2 if name in targets.signals.names else 1 for name in names])
    return figure


def write_control(path: PathLike, result: Result, spec: Spec) -> None:
    signals, actual = result.log.signals, _actual(result)
    errors, checks = _errors(actual, _targets(result, spec)), _checks(result, actual, spec)
    remarks = _remarks(result)
    verdict, tone = _verdict(result, errors, checks)
    sections = [
        Section(
            heading="Targets and limits",
            text=f"Over all steps, by the {'true' if result.truth else 'measured'} outputs. "
            "Limits are hard on inputs and soft on outputs.",
            tables=[_error_table(signals, errors), _limit_table(checks)],
        )
    ]
    worst = int(result.returns.argmin())
    shown = {worst: f"Episode {worst}, the worst"} | {0: "Episode 0"}
    for episode, heading in sorted(shown.items()):
        plots = [
            closed_loop_plot({"under MPC": result}, spec, names=names, episode=episode)
            for names in in_groups((*signals.outputs, *signals.drivers))
        ]
        sections.append(Section(heading=heading, figures=plots))
    if len(result.played) > 1:
        rows = [(i, len(e.rewards), e.rewards.sum()) for i, e in enumerate(result.played)]
        table = [("Episode", "Steps", "Return"), *rows[:_MOST_LISTED]]
        text = f"The first {_MOST_LISTED}." if len(rows) > _MOST_LISTED else ""
        sections.append(Section(heading="Episodes", text=text, tables=[table]))
    write_page(
        path,
        title="Closed-loop run",
        verdict=verdict,
        tone="caution" if remarks else tone,
        warnings=remarks,
        sections=sections,
    )


@dataclass(frozen=True)
class _Check:
    """What a signal, or its rate, did beside its limits."""

    label: str
    limits: tuple[float, float]
    values: Floats

    @property
    def outside(self) -> int:
        low, high = self.limits
        below = self.values < low - _ROUNDING * abs(low)
        return int(np.count_nonzero(below | (self.values > high + _ROUNDING * abs(high))))


def _one(log: Log, episode: int) -> Log:
    return Log(signals=log.signals, episodes=(log.episodes[episode],))


def _actual(result: Result) -> Log:
    """The log, with the truth in place of the readings where the task tells it."""
    return _log_of(result.log, _columns(result.log) | _columns(result.truth))


def _targets(result: Result, spec: Spec) -> Log:
    """The task's, and else the spec's."""
    constant = {name: np.full(len(result.log), value) for name, value in spec.targets.items()}
    return _log_of(result.log, constant | _columns(result.targets))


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


def _limits(signals: Signals, spec: Spec) -> dict[str, tuple[float, float]]:
    own = {name: signals.bounds[name] for name in signals.inputs if name in signals.bounds}
    return own | spec.limits


def _errors(actual: Log, targets: Log) -> dict[str, Floats]:
    """The size of each error that is known."""
    names = [name for name in targets.signals.names if name in actual.signals.names]
    errors = {name: np.abs(actual.column(name) - targets.column(name)) for name in names}
    return {name: each[~np.isnan(each)] for name, each in errors.items() if (each >= 0).any()}


def _checks(result: Result, actual: Log, spec: Spec) -> list[_Check]:
    """Inputs count as they were asked for: a plant may clip them."""
    signals, commands, checks = result.log.signals, result.commands, []
    for name, limits in _limits(signals, spec).items():
        log = commands if name in commands.signals.names else actual
        if name in log.signals.names:
            checks.append(_Check(signals.label(name), limits, log.readings(name)))
    for name, fastest in spec.rate_limits.items():
        column = commands.signals.names.index(name)
        moves = np.concatenate([np.diff(each.column(column)) for each in commands.episodes])
        rates = moves / result.period
        checks.append(_Check(f"{signals.label(name)} per second", (-fastest, fastest), rates))
    return [check for check in checks if len(check.values)]


def _remarks(result: Result) -> list[str]:
    counts: Counter[str] = Counter()
    for status, count in result.statuses.items():
        counts.update(dict.fromkeys(status.split("; "), count))
    del counts["ok"]
    steps = counted(len(result.timings), "step")
    return [f"In {count:,} of {steps}: {remark}." for remark, count in counts.most_common()]


def _verdict(result: Result, errors: dict[str, Floats], checks: list[_Check]) -> tuple[str, Tone]:
    units = result.log.signals.units
    broken = [
        f"{check.label} in {percent(check.outside / len(check.values))} of the steps"
        for check in checks
        if check.outside
    ]
    sentences = [f"Outside the limits: {some(broken)}."] if broken else []
    if checks and not broken:
        sentences.append("All limits were kept.")
    if errors:
        means = (f"{number(e.mean(), 2, units.get(n, ''))} in {n}" for n, e in errors.items())
        sentences.append(f"The mean error from the target is {some(means)}.")
    sentences.append(
        f"The mean return over {counted(len(result.returns), 'episode')} is "
        f"{number(result.returns.mean())}, and a step takes "
        f"{number(1e3 * float(np.median(result.timings)), 2, 'ms')}."
    )
    return " ".join(sentences), "caution" if broken else "neutral"


def _error_table(signals: Signals, errors: dict[str, Floats]) -> Table:
    rows = [(signals.label(n), e.mean(), np.median(e), e.max()) for n, e in errors.items()]
    return [("Error from the target", "Mean", "Median", "Largest"), *rows]


def _limit_table(checks: list[_Check]) -> Table:
    rows = [
        (c.label, float(c.limits[0]), c.values.min(), c.values.max(), float(c.limits[1]), c.outside)
        for c in checks
    ]
    return [("Signal", "Lower limit", "Lowest", "Highest", "Upper limit", "Steps outside"), *rows]
