"""The boiler furnace: equation 19 and table 1 of the PRN-NCDE paper, as a one-second map."""

import functools
from typing import Any

from mbctl.models.greybox import physical_model
from mbctl.models.model import Model

CONSTANTS = {
    "flow_gain": 0.9,  # T_a
    "gas_heat_capacity": 2.03,  # C_gs, kJ/(kg °C)
    "air_enthalpy": 934.1,  # H_a, kJ/kg
    "volume": 16855.0,  # V_b, m3
    "air_demand": 5.834,  # V_0, m3/kg
    "wall_temperature": 326.66,  # T_sv, °C
    "air_density": 1.273,  # rho_a, kg/m3
    "gas_constant": 6.52e-2,  # R_gs
    # The paper gives no value for these two. They put its rated point inside table 1's ranges.
    "heating_value": 22000.0,  # Q_net,ar, kJ/kg
    "radiation": 4.25e-7,  # K_sl
}
OXYGEN_IN_AIR = 21.0  # %
COAL_RANGE = (54.0, 80.0)  # kg/s
AIR_RANGE = (400.0, 600.0)  # m3/s


def _step(x: Any, u: Any, p: Any) -> dict[str, Any]:
    kept = 1 - x.gas_flow / p.volume
    heat_capacity = p.gas_heat_capacity * x.density * p.volume
    heat_in = p.heating_value * u.coal + p.air_enthalpy * p.air_density * u.air
    radiated = p.radiation * (x.temperature**4 - p.wall_temperature**4)
    spare_oxygen = OXYGEN_IN_AIR * (u.air - p.air_demand * u.coal) / u.air
    return {
        "gas_flow": (1 - p.flow_gain) * x.gas_flow + p.flow_gain * u.air,
        "density": kept * x.density + (u.coal + p.air_density * u.air) / p.volume,
        "temperature": kept * x.temperature + (heat_in - radiated) / heat_capacity,
        "o2": kept * x.o2 + spare_oxygen * x.gas_flow / p.volume,
    }


def _outputs(x: Any, u: Any, p: Any) -> dict[str, Any]:
    return {
        "gas_flow": x.gas_flow,
        "temperature": x.temperature,
        "pressure": p.gas_constant * x.temperature * x.density,
        "o2": x.o2,
    }


@functools.cache
def furnace() -> Model:
    """The physical twin. `with_parameters` changes any of `CONSTANTS`."""
    return physical_model(
        dt=1.0,
        step=_step,
        outputs=_outputs,
        states={
            "gas_flow": AIR_RANGE,
            "density": (1.40, 1.43),
            "temperature": (1020.0, 1130.0),
            "o2": (2.0, 4.5),
        },
        inputs={"air": AIR_RANGE},
        disturbances={"coal": COAL_RANGE},
        parameters=CONSTANTS,
        limits={"o2": (0.0, OXYGEN_IN_AIR)},
        units={
            "air": "m3/s",
            "coal": "kg/s",
            "gas_flow": "m3/s",
            "temperature": "°C",
            "pressure": "kPa",
            "o2": "%",
        },
    )


def air_for(coal: Any, o2: Any, air_demand: float = CONSTANTS["air_demand"]) -> Any:
    """The air flow that holds `o2` % oxygen at a steady `coal` flow."""
    return air_demand * coal / (1 - o2 / OXYGEN_IN_AIR)
