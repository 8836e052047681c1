"""Time `mpc.step`, estimator included, beside do-mpc on the same learned model and problem.

Needs the `benchmarks` extra. Each controller runs its own plant, in alternating blocks of steps.
"""

import time
import warnings

import casadi
import gymnasium as gym
import numpy as np

import mbctl

HORIZON, STEPS, BLOCK, EPISODES = 40, 100, 20, 3
TARGETS = {"obs0": 1.0, "obs1": 0.0, "obs2": 0.0}
WEIGHTS = {"obs0": 1.0, "obs1": 1.0, "obs2": 0.1}
MOVE_WEIGHT = 0.01


def mbctl_controller(model):
    mpc = mbctl.MPC(
        model,
        horizon=HORIZON,
        targets=TARGETS,
        weights=WEIGHTS,
        move_weights={"action0": MOVE_WEIGHT},
        limits={"action0": (-2, 2)},
    )
    return lambda x: mpc.step(dict(zip(TARGETS, x, strict=True))).inputs["action0"]


def do_mpc_controller(model):
    warnings.simplefilter("ignore")  # do-mpc's notes on its optional parts
    import do_mpc

    plant = do_mpc.model.Model("discrete", "MX")  # MX beats SX on dense layers
    x, u = plant.set_variable("_x", "x", (3, 1)), plant.set_variable("_u", "u")
    plant.set_rhs("x", model.to_casadi()[0](x, u))
    plant.setup()
    mpc = do_mpc.controller.MPC(plant)
    mpc.settings.n_horizon, mpc.settings.t_step = HORIZON, model.dt
    mpc.settings.supress_ipopt_output()
    cost = casadi.dot(
        casadi.DM(list(WEIGHTS.values())), (plant.x["x"] - list(TARGETS.values())) ** 2
    )
    mpc.set_objective(lterm=cost, mterm=cost)
    mpc.set_rterm(u=MOVE_WEIGHT)
    mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = -2, 2
    mpc.setup()
    mpc.x0 = np.array([-1.0, 0.0, 0.0])
    mpc.set_initial_guess()
    return lambda state: mpc.make_step(np.array(state)).item()


def main():
    model = mbctl.fit(mbctl.collect(gym.make("Pendulum-v1"), episodes=20), degree=2, hidden=32)
    makers = {"mbctl": mbctl_controller, "do-mpc": do_mpc_controller}
    timings, returns = {name: [] for name in makers}, dict.fromkeys(makers, 0.0)
    for seed in range(EPISODES):
        loops = {name: (make(model), gym.make("Pendulum-v1")) for name, make in makers.items()}
        states = {name: env.reset(seed=seed)[0] for name, (_, env) in loops.items()}
        for _ in range(STEPS // BLOCK):
            for name, (controller, env) in loops.items():
                for _ in range(BLOCK):
                    state, start = states[name].tolist(), time.perf_counter()
                    torque = controller(state)
                    timings[name].append(time.perf_counter() - start)
                    states[name], reward, *_ = env.step([torque])
                    returns[name] += reward / EPISODES
    for name, seconds in timings.items():
        print(f"{name:8} median {1e3 * np.median(seconds):8.3f} ms, return {returns[name]:.1f}")
    print(f"ratio {np.median(timings['do-mpc']) / np.median(timings['mbctl']):.0f}")


if __name__ == "__main__":
    main()
