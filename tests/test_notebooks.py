from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))

# For each notebook: smaller values for its parameters cell, and the claim that its text makes.
QUICK = {
    "1-identify-a-black-box": ({"EPISODES": 15}, "scores.pooled_rmse < 0.01"),
    "2-error-against-horizon": (
        {"EPISODES": 15, "TEST_EPISODES": 5, "EPOCHS": 2},
        "runs.median().idxmin() == 'default fit'",
    ),
    "3-reconstruct-an-irregular-log": (
        {"SECONDS": 300, "READINGS": 40, "ITERATIONS": 2},
        "(rmse['smoother'] < rmse['straight lines'] / 3).all()",
    ),
    "4-control-the-furnace": (
        {"EPISODES": 1, "TOLERANCE": 0.1},
        "summary.default.iloc[0] < 0.08 and summary.calm.iloc[1] < 0.7 * summary.default.iloc[1]",
    ),
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_a_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@each_notebook
def test_a_notebook_runs_outside_the_checkout_and_draws(path, tmp_path):
    notebook, (smaller, claim) = nbformat.read(path, as_version=4), QUICK[path.stem]
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))
    for name, value in smaller.items():
        assert f"{name} = " in parameters.source
        parameters.source += f"\n{name} = {value!r}"
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {claim}"))
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if "Warning:" in output.get("text", "")]
