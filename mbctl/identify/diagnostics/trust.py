"""Whether one can control with a model, and if not, why and what would cure it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify.diagnostics.excitation import Excitation
from mbctl.identify.diagnostics.responses import INTERVAL, Steps
from mbctl.identify.prepare.data import Data
from mbctl.identify.select.scoring import Errors
from mbctl.models.report import Trust
from mbctl.wording import percent

# Half-widths of the 95 % band about an output's step responses, as shares of their size.
_DOUBTFUL, _UNTOLD = 0.28, 1.0
_HARDLY_BETTER = 0.9  # of the error of holding the last reading
_INSEPARABLE = 0.997  # of a driver's variance; the bands then rest on the paths' assumed form
_TURNS = (2 * np.pi, 360.0)


class Concern(NamedTuple):
    trust: Trust
    text: str


def concerns(data: Data, excitation: Excitation, steps: Steps, errors: Errors) -> list[Concern]:
    """`errors` are held-out free runs' on `data`'s timeline."""
    shares = _against_holding(data, errors)
    return [
        *_wrapping(data),
        *_untold(data, excitation, steps, predicts_little=bool((shares > _HARDLY_BETTER).all())),
        *_no_better_than_holding(data, shares),
        *_diverging(errors),
        *_unmoved(data),
    ]


def is_vague(steps: Steps) -> bool:
    """Whether some output's step responses are too uncertain to trust, or are all zero."""
    doubts = _doubts(steps)[0]
    return bool(np.isnan(doubts).all(1).any() or (_by_output(doubts) > _DOUBTFUL).any())


def _by_output(doubts: Floats) -> Floats:
    return np.asarray(np.sqrt(np.nansum(doubts**2, 1)))


def _doubts(steps: Steps) -> tuple[Floats, Floats]:
    """(outputs, drivers): each band's half-width, over the size of that output's responses.

    An input's is measured against the inputs' responses alone. It is NaN where those are all zero.
    Also returns the sizes.
    """
    model, inputs = steps.model, len(steps.model.signals.inputs)
    scaled = (
        each[: steps.horizon + 1] * model.driver_spread.scale / model.output_spread.scale[:, None]
        for each in (steps.curves, steps.deviations)
    )
    with np.errstate(all="ignore"):
        sizes, widths = (np.sqrt(np.mean(each**2, 0)) for each in scaled)
        against = np.linalg.norm(sizes, axis=1, keepdims=True).repeat(sizes.shape[1], 1)
        against[:, :inputs] = np.linalg.norm(sizes[:, :inputs], axis=1, keepdims=True)
        return np.where(against > 1e-6, INTERVAL * widths / against, np.nan), sizes


def _untold(
    data: Data, excitation: Excitation, steps: Steps, *, predicts_little: bool
) -> Iterator[Concern]:
    """The bands decide. The inputs' own history names the cause, and settles the plainest cases."""
    names, inputs = data.signals.drivers, len(data.signals.inputs)
    doubts, sizes = _doubts(steps)
    idle = not (sizes[:, :inputs] > 1e-6).any()
    best = np.fmin.reduce(doubts, 0)  # for each driver, in the output that shows it best
    if not steps.model.equations.extrapolates:  # vague at one point, it may be sure at the others
        best = np.minimum(best, (_DOUBTFUL + _UNTOLD) / 2)
    said = False
    for j in np.flatnonzero(excitation.sine).tolist():
        said = True
        yield Concern(
            "no",
            f"{names[j]!r} is a single sine, which shows the plant at one frequency only. Record "
            "steps of it, with holds of several lengths.",
        )
    untold = excitation.blind | excitation.feedback & (predicts_little | ~(best < _UNTOLD))
    for j in np.flatnonzero(untold).tolist():
        said = True
        yield Concern(
            "no",
            f"The log was taken under feedback, and {names[j]!r} does little but answer the "
            "outputs, so it cannot tell the plant from the controller. Record steps of the set "
            f"point, or of {names[j]!r} in manual.",
        )
    for group, share in excitation.together.items():
        if share > _INSEPARABLE or not (best[list(group)] < _DOUBTFUL).all():
            said = True
            yield Concern(
                "no" if min(group) < inputs else "doubtful",
                f"{' and '.join(repr(names[j]) for j in group)} move together, so the log cannot "
                "tell their effects apart. Record steps of each by itself.",
            )
    if said:
        return
    if idle:
        yield Concern(
            "no",
            "No input is seen to move an output, so there is nothing to control with. Check the "
            "signals' roles, or record larger steps.",
        )
        return
    totals = _by_output(doubts)
    for i in np.flatnonzero(totals > _DOUBTFUL):
        j = int(np.nanargmax(doubts[i]))
        moved = "the set point" if excitation.feedback[j] else repr(names[j])
        size = f"{percent(totals[i])} of" if totals[i] < 1 else "more than"
        yield Concern(
            "no" if j < inputs and best[j] > _UNTOLD else "doubtful",
            f"The step responses of {data.signals.outputs[i]!r} may be off by {size} their "
            f"size, most of all that to {names[j]!r}. Record larger or longer steps of {moved}.",
        )


def _against_holding(data: Data, errors: Errors) -> Floats:
    """By output: the least, over all spans, of the model's error in a change against the change."""
    shares = np.full(errors.values.shape[1], np.nan)
    for i, (column, readings) in enumerate(
        zip(errors.values.T, data.timeline.outputs.T, strict=True)
    ):
        read = np.flatnonzero(~np.isnan(column))
        for span in 2 ** np.arange(int(np.log2(len(read) / 4 + 1)) + 1):
            early, late = read[:-span], read[span:]
            one_run = errors.age[late] - errors.age[early] == late - early
            with np.errstate(all="ignore"):
                missed, change = (
                    np.mean((each[late] - each[early])[one_run] ** 2) if one_run.any() else np.nan
                    for each in (np.fmin(column, 1e100), readings)
                )
                shares[i] = np.fmin(shares[i], np.sqrt(missed / change))
    return shares


def _no_better_than_holding(data: Data, shares: Floats) -> Iterator[Concern]:
    if (shares >= 1).any() and not (shares < 1).any():
        yield Concern(
            "no",
            "At no horizon does the model predict better than holding the last reading. Look for "
            "an input or a disturbance that the log lacks, or record larger steps.",
        )
        return
    for i in np.flatnonzero(shares > _HARDLY_BETTER).tolist():
        yield Concern(
            "doubtful",
            f"{data.signals.outputs[i]!r} is predicted hardly better than by holding its last "
            "reading. Look for an input or a disturbance that the log lacks.",
        )


def _diverging(errors: Errors) -> Iterator[Concern]:
    if np.isinf(errors.values).any():
        yield Concern(
            "doubtful",
            "A free run on held-out rows diverged, so trust the model for a few steps only. Record "
            "more of the plant's range.",
        )


def _unmoved(data: Data) -> Iterator[Concern]:
    for j in np.flatnonzero(~data.moved):
        yield Concern(
            "doubtful",
            f"{data.signals.drivers[j]!r} never moved from {data.driver_spread.lower[j]:g}, so the "
            "log shows nothing of its effect.",
        )


def _wrapping(data: Data) -> Iterator[Concern]:
    """An angle spans one turn, and either moves by far less than that or jumps by nearly all."""
    same = np.diff(data.timeline.age) > 0
    for name, column in zip(data.signals.outputs, data.timeline.outputs.T, strict=True):
        moves = np.abs(np.diff(column))[same]
        for turn in _TURNS:
            jumps, between = moves > 0.75 * turn, (moves > 0.25 * turn) & (moves <= 0.75 * turn)
            if (
                jumps.any()
                and not between.any()
                and np.nanmax(column) - np.nanmin(column) <= 1.05 * turn
            ):
                yield Concern(
                    "no",
                    f"{name!r} is an angle that wraps, and no model follows its jumps. Log its "
                    "sine and cosine, or unwrap it.",
                )
