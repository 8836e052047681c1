"""Time `mpc.step`, estimator included, beside other MPC libraries on the same model and problem.

Needs the `benchmarks` extra; acados takes part if `acados_template` can be imported. Each
contestant runs its own plant, under the same disturbances, in alternating blocks of steps. Steps
are timed by the thread's CPU clock, as other work on the machine would count most against the slow.
"""

import argparse
import importlib.util
import time
from functools import partial

import numpy as np
from latency.acados_peer import QP_SOLVERS, Acados
from latency.cases import CASES, KICK
from latency.peers import Casadi, DoMpc, Mbctl, Mppi, Statement

BLOCK = 20
FAST = {"mbctl": Mbctl, "mbctl, no restarts": partial(Mbctl, restarts=False)}
if importlib.util.find_spec("acados_template"):
    FAST |= {f"acados, {name}": partial(Acados, settings=each) for name, each in QP_SOLVERS.items()}
SLOW = {
    "fatrop": partial(Casadi, solver="fatrop"),
    "IPOPT": partial(Casadi, solver="ipopt"),
    "do-mpc": DoMpc,
    "pytorch-mppi": Mppi,
}


def episode(statement, controller, number, timings, costs):
    """Yields after each block of steps."""
    case, rng = statement.case, np.random.default_rng(number)
    x, last, total = case.starts[number], np.array(case.first_inputs), 0.0
    controller.reset(x)

    def timed(function, argument):
        start = time.thread_time()
        result = function(argument)
        timings.append(time.thread_time() - start)
        return result

    for step in range(case.steps):
        u = controller.control(x, timed)
        u = np.clip(
            np.nan_to_num(u),
            *(side[len(x) :][: len(u)] for side in (statement.lower, statement.upper)),
        )
        x = x + KICK * case.model.state_spread.scale * rng.normal(size=len(x))
        x = case.plant(x, np.r_[u, case.disturbances])
        total, last = total + statement.cost(x, u, u - last), u
        if step % BLOCK == BLOCK - 1:
            yield
    costs.append(total)


def compare(name, makers, episodes, slow_episodes, steps):
    statement = Statement(CASES[name]())
    statement.case.steps = steps or statement.case.steps
    controllers, set_up = {}, {}
    for peer, make in makers.items():
        start = time.perf_counter()
        controllers[peer] = make(statement)
        set_up[peer] = time.perf_counter() - start
    timings, costs = ({peer: [] for peer in makers} for _ in range(2))
    for number in range(episodes):
        running = [
            episode(statement, controller, number, timings[peer], costs[peer])
            for peer, controller in controllers.items()
            if peer not in SLOW or number < slow_episodes
        ]
        for _ in zip(*running, strict=True):
            pass
    for peer, seconds in timings.items():
        median, ours = np.median(seconds), np.median(timings["mbctl"][: len(seconds)])
        cost = sum(costs[peer]) / sum(costs["mbctl"][: len(costs[peer])])
        print(
            f"| {name} | {peer} | {1e3 * median:.3g} | {1e3 * np.mean(seconds):.3g} "
            f"| {1e3 * np.quantile(seconds, 0.99):.3g} | {median / ours:.1f} "
            f"| {set_up[peer]:.2f} | {cost:.3f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--slow", nargs="*", choices=SLOW, default=list(SLOW), help="slow peers to run"
    )
    parser.add_argument("--episodes", type=int, choices=range(1, 11), default=10)
    parser.add_argument("--slow-episodes", type=int, choices=range(1, 11), default=1)
    parser.add_argument("--steps", type=int, help="in each episode, in place of the case's own")
    arguments = parser.parse_args()
    print(
        "| Problem | Solver | Median [ms] | Mean | p99 | Median ratio | Set-up [s] | Cost ratio |"
    )
    print("|---" * 8 + "|")
    for name in arguments.cases:
        makers = FAST | {peer: SLOW[peer] for peer in arguments.slow}
        compare(name, makers, arguments.episodes, arguments.slow_episodes, arguments.steps)


if __name__ == "__main__":
    main()
