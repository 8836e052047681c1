"""Report pages of closed-loop runs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from mbctl.controllers.spec import Spec
from mbctl.experiments.run import Result
from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.reports.page import Section, write_page
from mbctl.reports.plots import signals_plot


def closed_loop_plot(results: Mapping[str, Result], spec: Spec) -> Figure:
    """Each controller's first episode: true outputs where the task tells them, then drivers."""
    first = next(iter(results.values()))
    signals = first.log.signals
    constant = {name: np.full(len(first.log.episodes[0]), v) for name, v in spec.targets.items()}
    targets = _first_episode(first, first.targets, constant) if first.targets or constant else None
    lines = {
        label: _first_episode(result, result.truth, _columns(result.log))
        for label, result in results.items()
    }
    names = (*signals.outputs, *signals.drivers)
    return signals_plot(signals, names, lines=lines, targets=targets, limits=spec.limits)


def _columns(log: Log | None) -> dict[str, np.ndarray]:
    return dict(zip(log.signals.names, log.episodes[0].values.T, strict=True)) if log else {}


def _first_episode(result: Result, preferred: Log | None, others: dict[str, np.ndarray]) -> Log:
    columns, episode = others | _columns(preferred), result.log.episodes[0]
    episode = replace(
        episode, drivers=episode.drivers[:, :0], outputs=np.column_stack(list(columns.values()))
    )
    return Log(signals=Signals(outputs=tuple(columns)), episodes=(episode,))


def write_control(path: PathLike, result: Result, spec: Spec) -> None:
    write_page(
        path,
        title="Closed-loop run",
        verdict=repr(result).capitalize(),
        sections=[
            Section(heading="First episode", figures=[closed_loop_plot({"MPC": result}, spec)]),
            Section(
                heading="Returns",
                tables=[[("Episode", "Return"), *enumerate(result.returns.tolist())]],
            ),
        ],
    )
