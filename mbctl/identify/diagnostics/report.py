"""Finishing a fit: its noise levels, its error bands and its report."""

from dataclasses import replace

import numpy as np

from mbctl.identify.diagnostics.bands import error_bands
from mbctl.identify.diagnostics.excitation import Excitation
from mbctl.identify.diagnostics.residuals import residuals, traces, with_noise
from mbctl.identify.diagnostics.responses import OperatingPoint, step_curves
from mbctl.identify.diagnostics.trust import Concern, concerns
from mbctl.identify.fitted import Fitted
from mbctl.identify.known import Known, contradictions
from mbctl.identify.prepare.data import Data
from mbctl.models.fenode import FeNode
from mbctl.models.model import Model
from mbctl.models.physical import Physical
from mbctl.models.report import FitReport, Trust
from mbctl.wording import duration

_ROWS = 20_000
_UNSTABLE = 2.5  # e-foldings within an episode


def described(fitted: Fitted, data: Data, excitation: Excitation, known: Known) -> Model:
    model, errors, signals = fitted.model, fitted.errors, data.signals
    sample, longest = data.sample(_ROWS).with_play(model.play), data.everything.longest
    left = residuals(model, sample, fitted.length or longest)
    if not model.state_is_measured:  # else the errors are rounding, and the fit has weighed them
        model = with_noise(model, sample, left)

    point = OperatingPoint.of(model, sample)
    steps = step_curves(model, point, data)
    steps = steps.with_deviations(fitted.deviations(point, steps.knots))
    responses = steps.responses()
    doubts = fitted.warnings or tuple(contradictions(known, model, responses))
    found = [Concern("doubtful", text) for text in doubts]
    found += concerns(fitted.scored, excitation, steps, errors)
    trust: Trust = "no" if any(e.trust == "no" for e in found) else "doubtful" if found else "yes"

    choices = _choices(model) | fitted.choices
    if excitation.feedback.any():
        choices["Under feedback"] = ", ".join(np.array(signals.drivers)[excitation.feedback])
    if point.rates.max() * longest > _UNSTABLE:
        choices["Unstable"] = f"it doubles in {duration(np.log(2) / point.rates.max() * model.dt)}"
    scored = {name: i for i, name in enumerate(signals.outputs) if not np.isnan(errors.rms[i])}
    values = np.hstack([data.timeline.drivers, data.timeline.outputs]).T
    report = FitReport(
        verdict=_verdict(found),
        trust=trust,
        choices=choices,
        rmse={name: float(errors.rms[i]) for name, i in scored.items()},
        linear_rmse={name: float(fitted.linear_errors.rms[i]) for name, i in scored.items()},
        responses=responses,
        ranges={
            name: (float(np.nanmin(column)), float(np.nanmax(column)))
            for name, column in zip(signals.names, values, strict=True)
            if not np.isnan(column).all()
        },
        units=signals.units,
        warnings=tuple(each.text for each in found),
        inputs=signals.inputs,
        traces=traces(sample, left),
    )
    bands = error_bands(errors, fitted.scored.dt, point.memory * model.dt)
    return replace(model, report=report, error_bands=bands)


def _verdict(found: list[Concern]) -> str:
    if not found:
        return "The log tells the plant well enough to control it within the range of the data."
    if grave := [each for each in found if each.trust == "no"]:
        return f"Do not control with this model. {grave[0].text}"
    return "Read the warnings before you control with this model."


def _choices(model: Model) -> dict[str, str]:
    signals, delays = model.signals, model.driver_delays
    carried = np.array(signals.drivers, str)[model.channels]
    early = ", ".join(dict.fromkeys(carried[delays < -0.1 * model.dt]))
    choices = _structure(model) | {
        "Sample time": f"{model.dt:g} s",
        "Between samples": f"linear for {early}" if early else "held",
        "Sensor noise": ", ".join(
            f"{name} {v:.3g}" for name, v in zip(signals.outputs, model.noise, strict=True) if v
        ),
    }
    if model.play.any():
        gaps = zip(signals.drivers, model.play, strict=True)
        choices["Play"] = ", ".join(f"{name} {gap:.3g}" for name, gap in gaps if gap)
    if model.loads:
        span = 100 * model.dt
        changes = zip(signals.outputs, model.loads.change(span), strict=True)
        sizes = ", ".join(f"{name} {change:.3g}" for name, change in changes if change)
        choices["Unmeasured loads"] = f"{sizes} in {duration(span)}" if sizes else "none"
    return choices


def _structure(model: Model) -> dict[str, str]:
    equations, signals = model.equations, model.signals
    members = [each for each in equations.members if isinstance(each, FeNode)]
    if isinstance(equations, Physical):
        choices = {"Residual": _network(equations.residual) if equations.residual else "none"}
    elif members:
        shapes = [_shape(member, signals.outputs) for member in members]
        choices = {"Model": "Fe-NODE", "Members": str(len(members))} | {
            key: " or ".join(dict.fromkeys(shape[key] for shape in shapes)) for key in shapes[0]
        }
    else:
        return {"Model": "linear paths", "States": str(equations.states)}
    delays = zip(signals.names, [*model.driver_delays, *model.output_delays], strict=True)
    late = [f"{name} {delay:.3g} s" for name, delay in delays if delay > 1e-3 * model.dt]
    return choices | {"Dead times": ", ".join(late) or "none"}


def _shape(equations: FeNode, outputs: tuple[str, ...]) -> dict[str, str]:
    degree = max(map(len, equations.terms))
    limited = [
        f"{outputs[i]} ({low:g} to {high:g})" if i < len(outputs) else "a hidden state"
        for i, low, high in equations.limits
    ]
    return {
        "States": str(equations.states),
        "Degree": f"{degree} ({len(equations.terms)} features)" if degree > 1 else "1",
        "Hidden units": _network(equations),
        "Feed-through": "yes" if equations.feedthrough else "no",
        "Saturating": ", ".join(limited) or "nothing",
    }


def _network(equations: FeNode) -> str:
    units = " x ".join(map(str, equations.hidden))
    return f"{units} ({equations.activation})" if units else "none"
