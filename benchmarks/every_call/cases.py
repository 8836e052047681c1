"""Each public call and command. A call's case returns it, ready to be timed."""

from functools import partial

import gymnasium as gym
import numpy as np
from inputs import ROLES, Inputs, reactor

import mbctl

TANK = "envs.heated_tank:HeatedTank-v0"


def controller(given: Inputs):
    model = given.sized_model
    target = {
        model.signals.outputs[0]: model.output_spread.centre[0] + model.output_spread.scale[0]
    }
    return partial(mbctl.MPC, model, targets=target, horizon=200 if given.large else 50)


def steps(given: Inputs):
    """The readings come from the controller's own plans, with noise."""
    mpc, rng = controller(given)(), np.random.default_rng(0)
    model, outputs = mpc.model, mpc.signals.outputs
    noise = rng.normal(size=(1000, len(outputs))) * 0.01 * model.output_spread.scale

    def call():
        reading = model.steady_state().values
        for errors in noise:
            move = mpc.step(reading)
            plan = {name: move.plan[name][0] + e for name, e in zip(outputs, errors, strict=True)}
            reading |= move.inputs | plan

    return call


def closed_loop(given: Inputs):
    mpc = mbctl.MPC(mbctl.load("furnace"), targets={"o2": 3.2}, rate_limits={"air": 2})
    return partial(mbctl.run, gym.make("mbctl/Furnace-v0"), mpc, episodes=50 if given.large else 1)


def learning(given: Inputs):
    sizes = {"rounds": 4, "episodes": 3} if given.large else {"rounds": 1, "episodes": 1}
    return partial(mbctl.learn, gym.make(TANK), targets={"temperature": 45}, **sizes)


CALLS = {
    "read_log": lambda g: partial(mbctl.read_log, f"{g.size}.csv", **ROLES),
    "write_log": lambda g: partial(mbctl.write_log, g.log, "out.csv"),
    "log.to_frame": lambda g: g.log.to_frame,
    "collect": lambda g: partial(mbctl.collect, gym.make(TANK), episodes=2000 if g.large else 20),
    "fit, noisy log": lambda g: partial(mbctl.fit, g.log),
    "fit, rollouts": lambda g: partial(mbctl.fit, g.rollouts),
    "fit, own equations": lambda g: partial(mbctl.fit, g.log, reactor().with_parameters(rate=0.03)),
    "fit, Adam, 5 epochs": lambda g: partial(mbctl.fit, g.rollouts, method="adam", epochs=5),
    "model.simulate": lambda g: partial(g.model.simulate, g.log),
    "model.simulate, dopri5, rollouts": lambda g: partial(
        mbctl.load("large.mbctl").simulate, g.rollouts, solver="dopri5"
    ),
    "model.bands": lambda g: partial(g.model.bands, g.log),
    "evaluate": lambda g: partial(mbctl.evaluate, g.model, g.log),
    "evaluate, horizon 50": lambda g: partial(mbctl.evaluate, g.model, g.log, horizon=50),
    "horizon_plot": lambda g: partial(mbctl.horizon_plot, mbctl.evaluate(g.model, g.log)),
    "reconstruct": lambda g: partial(mbctl.reconstruct, g.log, g.model),
    "fit_reconstructor": lambda g: partial(mbctl.fit_reconstructor, g.log, g.model),
    "reconstruct, PRN-NCDE": lambda g: partial(mbctl.reconstruct, g.log, mbctl.load("small.prn")),
    "physical_model": lambda g: reactor,
    "load": lambda g: partial(mbctl.load, f"{g.size}.mbctl"),
    "model.save": lambda g: partial(g.sized_model.save, "out.mbctl"),
    "model.report.to_html": lambda g: partial(g.sized_model.report.to_html, "out.html"),
    "model.steady_state": lambda g: g.sized_model.steady_state,
    "model.linearise": lambda g: g.sized_model.linearise,
    "model.to_casadi": lambda g: g.sized_model.to_casadi,
    "model.to_torch": lambda g: g.sized_model.to_torch,
    "model.to_c": lambda g: partial(g.sized_model.to_c, "out"),
    "MPC": controller,
    "mpc.step, 1,000 times": steps,
    "run": closed_loop,
    "learn": learning,
}

_FIT = "--inputs feed,coolant --disturbances inlet --outputs product,heat"
_CONTROL = "control furnace --env mbctl/Furnace-v0 --spec {root}/controllers/furnace.toml"

# One line for both sizes, or a pair.
COMMANDS = {
    "--help": ("--help", None),
    "demo": ("demo", None),
    "collect": tuple(f"collect {TANK} -o out.csv --episodes {n}" for n in (20, 2000)),
    "inspect": "inspect {size}.csv",
    "fit": "fit {size}.csv -o out.mbctl " + _FIT,
    "report": "report {size}.mbctl --report out.html",
    "simulate": "simulate small.mbctl {size}.csv -o out.csv",
    "evaluate": "evaluate small.mbctl {size}.csv --report out.html",
    "reconstruct": "reconstruct {size}.csv --model small.mbctl -o out.csv --report out.html",
    "control": tuple(f"{_CONTROL} --report out.html --episodes {n}" for n in (1, 50)),
    "learn": (
        "learn MountainCarContinuous-v0 -o out --rounds 1 --episodes 1",
        "learn MountainCarContinuous-v0 -o out",
    ),
    "export": "export {size}.mbctl --c out",
}
