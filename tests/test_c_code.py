"""The exported C is compiled, and compared with the compiled tapes, which share no code with it."""

import ctypes
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from kinds import MODELS
from plants import linear_model, random_model

import mbctl
from mbctl.kernel.machine import linearise
from mbctl.kernel.record import record
from mbctl.system.sampled import Sampled

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def _late():
    model = random_model(5, hidden=(3,), feedthrough=True)
    return replace(model, driver_delays=np.array([0.5, 0.0]), output_delays=np.array([0.2, 0.1]))


def _tank():
    return mbctl.physical_model(
        dt=0.1,
        field=lambda x, u, p: {"level": u.flow - np.sqrt(np.maximum(x.level, 0))},
        states={"level": (-1, 1)},
        inputs={"flow": (0, 1)},
        outputs=["level"],
    )


CASES = MODELS | {"late": _late, "emptying": _tank, "unforced": lambda: random_model(0, drivers=0)}


def call(library, name, *arrays):
    getattr(library, f"model_{name}")(*(a.ctypes.data_as(ctypes.c_void_p) for a in arrays))


@pytest.mark.parametrize("name", CASES)
def test_the_c_gives_the_same_values_and_jacobians(name, tmp_path):
    model = CASES[name]()
    dt = 2 * model.dt if name == "linear" else model.dt
    _, source = model.to_c(tmp_path, dt=dt)
    subprocess.run(
        [*STRICT, "-shared", "-fPIC", source, "-o", tmp_path / "m.so", "-lm"], check=True
    )
    library, sampled = ctypes.CDLL(tmp_path / "m.so"), Sampled(model, dt)
    n, m, rng = sampled.states, model.sizes[1], np.random.default_rng(0)
    call(library, "start", start := np.zeros(n), usual := np.zeros(m))
    for function in (sampled.step, sampled.output):
        tape = record(function, (n, m), model.parameters)
        for _ in range(8):
            x = start + model.state_spread.padded(n - model.sizes[0]).scale * rng.normal(size=n)
            u = usual + model.driver_spread.scale * rng.normal(size=m)
            (value,), (slopes,) = linearise(tape, np.r_[x, u][None], n + m)
            found, left, right = (np.full((len(value), size), np.nan) for size in (1, n, m))
            call(library, function.__name__, x, u, found)
            call(library, f"{function.__name__}_jacobians", x, u, left, right)
            np.testing.assert_allclose(found[:, 0], value, rtol=1e-10, atol=1e-12)
            np.testing.assert_allclose(np.c_[left, right], slopes, 1e-10, 1e-12, equal_nan=False)


def test_an_export_replaces_only_an_export(command, tmp_path):
    assert command("export furnace --c .")[0] == command("export furnace --c . --dt 2")[0] == 0
    (tmp_path / "furnace.c").write_text("int mine;")
    status, _, error = command("export furnace --c .")
    assert status == 2 and "did not write" in error
    assert (tmp_path / "furnace.c").read_text() == "int mine;"
    assert "DT 2.0" in (tmp_path / "furnace.h").read_text()


PROGRAM = """
#include <stdio.h>
#include "furnace.h"
#include "model_2_B.h"
int main(void) {
  double x[FURNACE_NX], u[FURNACE_NU], y[FURNACE_NY];
  furnace_start(x, u);
  u[FURNACE_U_AIR] = 480, u[FURNACE_U_COAL] = 70;
  for (int k = 0; k < 2000; ++k) furnace_step(x, u, x);
  furnace_output(x, u, y);
  printf("%.12f\\n%s\\n", y[FURNACE_Y_O2], furnace_y_units[FURNACE_Y_TEMPERATURE]);
  for (int j = 0; model_2_B_u_names[j]; ++j) puts(model_2_B_u_names[j]);
  return MODEL_2_B_U_A_B_1 - 1;
}
"""


def test_a_program_uses_two_models_by_their_signals_names(command, tmp_path):
    names = ("a.b", "a b", '*/ "??/\\', "温度")
    signals = mbctl.Signals(inputs=names, outputs=("y",))
    replace(linear_model([[-1]], [[1, 1, 1, 1]]), signals=signals).save(tmp_path / "2 B.mbctl")
    assert command("export furnace --c c")[:2] == (0, "c/furnace.h\nc/furnace.c\n")
    assert command("export '2 B.mbctl' --c c")[0] == 0
    (tmp_path / "c/main.c").write_text(PROGRAM)
    subprocess.run([*STRICT, *tmp_path.glob("c/*.c"), "-o", "main", "-lm"], check=True)
    o2, *printed = subprocess.check_output("./main", encoding="utf-8").splitlines()
    assert float(o2) == pytest.approx(21 * (1 - 5.834 * 70 / 480), abs=1e-9)
    assert printed == ["°C", *names]
