"""Your own plant in mbctl: a stirred tank whose heater must hold the water's temperature.

`python envs/heated_tank.py` collects a log, fits a model and controls the tank. To use a simulator
of your own, copy this file and change the class.
"""

import gymnasium as gym
import numpy as np

import mbctl

WATER = 50.0  # kg in the tank
HEAT_CAPACITY = 4.18  # kJ/(kg K)
INLET = 15.0  # °C
ELEMENT_LAG = 20.0  # s
SENSOR_NOISE = 0.05  # °C


class HeatedTank(gym.Env):
    """Cold water flows through at a rate that others choose. The element's heat is not measured."""

    def __init__(self):
        self.metadata = {
            "render_modes": [],
            "dt": 5.0,  # seconds a step
            "actions": ["heater"],
            "observations": ["flow", "temperature"],
            "disturbances": ["flow"],  # the other observations are outputs
            "units": {"heater": "kW", "flow": "kg/s", "temperature": "°C"},
        }
        self.action_space = gym.spaces.Box(0.0, 100.0, (1,), np.float64)
        self.observation_space = gym.spaces.Box(0.0, 150.0, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.flow, self.temperature = 0.4, 45.0
        self.heat = self.flow * HEAT_CAPACITY * (self.temperature - INLET)
        self.time = 0.0
        return self._observation(), self._info()

    def step(self, action):
        dt = self.metadata["dt"]
        for _ in range(10):
            carried_off = self.flow * HEAT_CAPACITY * (self.temperature - INLET)
            self.temperature += dt / 10 * (self.heat - carried_off) / (WATER * HEAT_CAPACITY)
            self.heat += dt / 10 * (action[0] - self.heat) / ELEMENT_LAG
        self.time += dt
        if self.np_random.random() < 0.02:
            self.flow = self.np_random.uniform(0.3, 0.5)
        info = self._info()
        reward = -abs(self.temperature - info["targets"]["temperature"])
        return self._observation(), reward, False, False, info

    def random_policy(self, rng):
        """Hold each random power for a while: a tank would average out one that changes at once."""
        power = 50.0

        def policy(observation):
            nonlocal power
            if rng.random() < 0.1:
                power = rng.uniform(0, 100)
            return np.array([power])

        return policy

    def _observation(self):
        return np.array([self.flow, self.temperature + self.np_random.normal(0, SENSOR_NOISE)])

    def _info(self):
        """Optional: the target of the moment, and the noiseless output for reports."""
        target = 45.0 if self.time < 750 else 50.0
        return {"targets": {"temperature": target}, "truth": {"temperature": self.temperature}}


gym.register("HeatedTank-v0", HeatedTank, max_episode_steps=300)

if __name__ == "__main__":
    tank = gym.make("HeatedTank-v0")
    log = mbctl.collect(tank, episodes=4, steps=300)
    model = mbctl.fit(log, tolerance=3 * SENSOR_NOISE)  # stops the search once it is that good
    print(model.report)

    mpc = mbctl.MPC(model, horizon=30, targets={"temperature": 45}, rate_limits={"heater": 4.0})
    result = mbctl.run(tank, mpc, episodes=3, seed=1)
    error = (result.truth.to_frame().temperature - result.targets.to_frame().temperature).abs()
    print(f"\nUnder MPC, the temperature is on average {error.mean():.2f} °C from its target.")
