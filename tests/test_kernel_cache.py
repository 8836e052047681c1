import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mbctl

MOVE = """
import mbctl
mpc = mbctl.MPC(mbctl.load("furnace"), targets={"o2": 3.3}, limits={"air": (400, 600)})
move = mpc.step({"o2": 3.2, "coal": 74.5, "air": 512.0})
print(mbctl.__file__, move.inputs["air"], move.status, sep="|")
"""


def first_move(folder):
    printed = subprocess.check_output([sys.executable, "-c", MOVE], cwd=folder, text=True)
    package, air, status = printed.strip().split("|")
    assert Path(package).is_relative_to(folder) and status == "ok"
    return float(air)


def test_an_upgrade_over_a_warm_cache_runs_the_new_kernels(tmp_path):
    """Kernels in other files freeze the interpreter, and the tapes come from the new op codes."""
    installed = Path(mbctl.__file__).parent
    first_move(installed.parent)
    package = shutil.copytree(installed, tmp_path / "mbctl")
    before, cached = first_move(tmp_path), set(package.rglob("*.nbc"))
    assert cached and 512 < before < 530

    machine = package / "kernel/machine.py"
    old = machine.read_text()
    new = old.replace(" ADD = 6", " ADD = 7").replace(" SUBTRACT = 7", " SUBTRACT = 6")
    assert new != old
    machine.write_text(new)
    assert first_move(tmp_path) == pytest.approx(before, abs=1e-9)
