"""Model-based control with learned dynamics."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from mbctl.version import VERSION

if TYPE_CHECKING:
    from mbctl.controllers.mpc import MPC as MPC
    from mbctl.controllers.spec import Spec as Spec
    from mbctl.errors import InputError as InputError
    from mbctl.estimate.kalman import KalmanFilter as KalmanFilter
    from mbctl.estimate.load import load as load
    from mbctl.estimate.prn.training import fit_reconstructor as fit_reconstructor
    from mbctl.estimate.reconstruct import reconstruct as reconstruct
    from mbctl.experiments.collect import collect as collect
    from mbctl.experiments.learn import learn as learn
    from mbctl.experiments.run import run as run
    from mbctl.identify.fit import fit as fit
    from mbctl.logs.log import Episode as Episode
    from mbctl.logs.log import Log as Log
    from mbctl.logs.notes import LogWarning as LogWarning
    from mbctl.logs.read import read_log as read_log
    from mbctl.logs.signals import Signals as Signals
    from mbctl.logs.write import write_log as write_log
    from mbctl.models.evaluation import evaluate as evaluate
    from mbctl.models.greybox import physical_model as physical_model
    from mbctl.models.known_paths import linear_model as linear_model
    from mbctl.models.model import Model as Model
    from mbctl.reports.horizon import horizon_plot as horizon_plot

__version__ = VERSION

# Each name loads on first use, so that importing mbctl brings in neither numba nor pandas.
_HOMES = {
    "MPC": "controllers.mpc",
    "Spec": "controllers.spec",
    "InputError": "errors",
    "KalmanFilter": "estimate.kalman",
    "collect": "experiments.collect",
    "learn": "experiments.learn",
    "run": "experiments.run",
    "fit": "identify.fit",
    "Episode": "logs.log",
    "Log": "logs.log",
    "LogWarning": "logs.notes",
    "read_log": "logs.read",
    "Signals": "logs.signals",
    "write_log": "logs.write",
    "evaluate": "models.evaluation",
    "physical_model": "models.greybox",
    "linear_model": "models.known_paths",
    "Model": "models.model",
    "load": "estimate.load",
    "reconstruct": "estimate.reconstruct",
    "fit_reconstructor": "estimate.prn.training",
    "horizon_plot": "reports.horizon",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mbctl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mbctl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


gymnasium.register("mbctl/Furnace-v0", entry_point="mbctl.envs.furnace:FurnaceEnv")
gymnasium.register("mbctl/Example1-v0", "mbctl.envs.examples:Example1", max_episode_steps=1000)
gymnasium.register("mbctl/Example2-v0", "mbctl.envs.examples:Example2", max_episode_steps=1000)
