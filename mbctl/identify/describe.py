"""Finishing a fit: its noise levels, its error bands and its report."""

from dataclasses import replace

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify import cautions
from mbctl.identify.data import Data
from mbctl.identify.fitted import Fitted
from mbctl.identify.responses import OperatingPoint, step_responses
from mbctl.identify.training import begin
from mbctl.identify.uncertainty import error_bands, noise_levels
from mbctl.models.fenode import FeNode
from mbctl.models.model import Model
from mbctl.models.physical import Physical
from mbctl.models.report import FitReport

_ROWS, _FEW_ROWS = 30_000, 200


def described(fitted: Fitted, data: Data) -> Model:
    model, errors, signals = fitted.model, fitted.errors, data.signals
    sample, longest = data.sample(_ROWS), data.everything.longest
    point = OperatingPoint.of(model, sample)
    warnings = [*fitted.warnings, *cautions.unmoved(data), *cautions.moving_together(sample)]
    if not model.state_is_measured:  # else the errors are rounding, which no input can answer
        residuals = _residuals(model, sample, fitted.length or longest)
        noise, state_noise = noise_levels(model, residuals)
        if len(residuals) < _FEW_ROWS:  # the fit has then followed much of the noise itself
            noise = np.maximum(noise, noise_levels(model, errors.values)[0])
        model = model.with_numbers(noise=noise, state_noise=state_noise)
        warnings += cautions.feedback(sample, residuals)
    warnings += [*cautions.unstable(point, errors, longest), *cautions.poor(data, errors)]

    responses = step_responses(model, point, longest)
    warnings += cautions.no_effect(data, responses)

    scored = {name: i for i, name in enumerate(signals.outputs) if not np.isnan(errors.rms[i])}
    values = np.hstack([data.timeline.drivers, data.timeline.outputs]).T
    report = FitReport(
        verdict=_verdict(errors.rms / data.output_spread.scale, len(warnings)),
        choices=_choices(model) | fitted.choices,
        rmse={name: float(errors.rms[i]) for name, i in scored.items()},
        linear_rmse={name: float(fitted.linear_errors.rms[i]) for name, i in scored.items()},
        responses=responses,
        ranges={
            name: (float(np.nanmin(column)), float(np.nanmax(column)))
            for name, column in zip(signals.names, values, strict=True)
            if not np.isnan(column).all()
        },
        units=signals.units,
        warnings=tuple(warnings),
    )
    return replace(
        model, report=report, error_bands=error_bands(errors, fitted.step, point.memory * model.dt)
    )


def _residuals(model: Model, data: Data, length: int) -> Floats:
    run = begin(model, data, data.everything.cut(length))
    residuals = np.full(data.timeline.outputs.shape, np.nan)
    residuals[run.readings.row, run.readings.output] = np.where(
        np.abs(run.errors) < 1e100, run.errors, np.nan
    )
    return residuals


def _verdict(shares: Floats, warnings: int) -> str:
    worst = np.nan_to_num(shares, posinf=np.inf).max()
    error = (
        f"the held-out error is at most {100 * worst:.2g} % of an output's standard deviation"
        if worst < 1
        else "its free run does not follow held-out data"
    )
    if warnings:
        return f"Read the warnings before you control with this model; {error}."
    return f"Nothing speaks against control within the range of the data; {error}."


def _choices(model: Model) -> dict[str, str]:
    equations, signals = model.equations, model.signals
    if isinstance(equations, Physical):
        choices = {"Residual": _network(equations.residual) if equations.residual else "none"}
    else:
        members = [each for each in equations.members if isinstance(each, FeNode)]
        shapes = [_shape(member, signals.outputs) for member in members]
        choices = {"Members": str(len(members))} | {
            key: " or ".join(dict.fromkeys(shape[key] for shape in shapes)) for key in shapes[0]
        }
    delays = zip(signals.names, [*model.driver_delays, *model.output_delays], strict=True)
    late = [f"{name} {delay:.3g} s" for name, delay in delays if delay > 1e-3 * model.dt]
    early = [
        name
        for name, d in zip(signals.drivers, model.driver_delays, strict=True)
        if d < -0.1 * model.dt
    ]
    return choices | {
        "Sample time": f"{model.dt:g} s",
        "Dead times": ", ".join(late) or "none",
        "Between samples": f"linear for {', '.join(early)}" if early else "held",
        "Sensor noise": ", ".join(
            f"{name} {v:.3g}" for name, v in zip(signals.outputs, model.noise, strict=True) if v
        ),
    }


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
