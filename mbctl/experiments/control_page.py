"""A closed-loop run as a page: did it reach its targets, and keep its limits?"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from mbctl.arrays import Floats
from mbctl.controllers.spec import Spec
from mbctl.experiments import tracking
from mbctl.experiments.run import Result
from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.reports.figures import PANELS
from mbctl.reports.page import Section, write_page
from mbctl.reports.plots import signals_plot
from mbctl.wording import Table, counted, in_groups, number, percent, some

_MOST_LISTED = 50  # episodes


def closed_loop_plot(
    results: Mapping[str, Result], spec: Spec, *, names: Sequence[str] = (), episode: int = 0
) -> Figure:
    """One episode of each controller, with the true outputs where the task tells them."""
    first = next(iter(results.values()))
    signals = first.log.signals
    read = signals.outputs if len(results) == 1 and first.truth else ()
    names, targets = names or (*signals.outputs, *signals.drivers), tracking.targets(first, spec)
    figure = signals_plot(
        signals,
        names,
        readings=_one(first.log, episode).with_roles(
            Signals(disturbances=signals.disturbances, outputs=read)
        ),
        lines={label: _one(tracking.actual(result), episode) for label, result in results.items()},
        targets=_one(targets, episode),
        limits=tracking.limits(signals, spec),
    )
    if layout := figure.axes[0].get_gridspec():
        layout.set_height_ratios([2 if name in targets.signals.names else 1 for name in names])
    return figure


def write_control(path: PathLike, result: Result, spec: Spec) -> None:
    signals, remarks = result.log.signals, _remarks(result)
    errors, checks = tracking.errors(result, spec), tracking.checks(result, spec)
    sections = []
    if errors or checks:
        text = (
            f"Over all steps, by the {'true' if result.truth else 'measured'} outputs. "
            "Limits are hard on inputs and soft on outputs."
        )
        tables = [_error_table(signals, errors), _limit_table(checks)]
        sections.append(Section(heading="Targets and limits", text=text, tables=tables))
    names = sorted((*signals.outputs, *signals.drivers), key=lambda name: name not in errors)
    for episode in sorted({0, int(result.returns.argmin())}):
        plots = [
            closed_loop_plot({"under MPC": result}, spec, names=group, episode=episode)
            for group in in_groups(names, PANELS)
        ]
        heading = f"Episode {episode}, the worst" if episode else "Episode 0"
        sections.append(Section(heading=heading, figures=plots))
    if len(result.played) > 1:
        sections.append(_episodes(result))
    write_page(
        path,
        title="Closed-loop run",
        verdict=_verdict(result, errors, checks),
        tone="caution" if remarks or any(check.outside for check in checks) else "neutral",
        warnings=remarks,
        sections=sections,
    )


def _episodes(result: Result) -> Section:
    rows = [
        (i, len(each.rewards), each.rewards.sum(), "the task" if each.terminated else "time")
        for i, each in enumerate(result.played[:_MOST_LISTED])
    ]
    return Section(
        heading="Episodes",
        text=f"The first {_MOST_LISTED}." if len(result.played) > _MOST_LISTED else "",
        tables=[[("Episode", "Steps", "Return", "Ended by"), *rows]],
    )


def _one(log: Log, episode: int) -> Log:
    return Log(signals=log.signals, episodes=(log.episodes[episode],))


def _remarks(result: Result) -> list[str]:
    counts: Counter[str] = Counter()
    for status, count in result.statuses.items():
        counts.update(dict.fromkeys(status.split("; "), count))
    del counts["ok"]
    steps = counted(len(result.timings), "step")
    return [f"In {count:,} of {steps}: {remark}." for remark, count in counts.most_common()]


def _verdict(result: Result, errors: dict[str, Floats], checks: list[tracking.Check]) -> str:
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
    return " ".join(sentences)


def _error_table(signals: Signals, errors: dict[str, Floats]) -> Table:
    rows = [(signals.label(n), e.mean(), np.median(e), e.max()) for n, e in errors.items()]
    return [("Error from the target", "Mean", "Median", "Largest"), *rows]


def _limit_table(checks: list[tracking.Check]) -> Table:
    rows = [
        (c.label, float(c.limits[0]), c.values.min(), c.values.max(), float(c.limits[1]), c.outside)
        for c in checks
    ]
    return [("Signal", "Lower limit", "Lowest", "Highest", "Upper limit", "Steps outside"), *rows]
