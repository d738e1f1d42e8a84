"""Each notebook runs, and prints what it was committed with."""

from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture(autouse=True)
def private_profile(monkeypatch, tmp_path):
    """Keeps the developer's IPython settings out of the tests, and the tests out of their history."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))


def printed(notebook):
    """What each cell prints. Emitted source is left to the snapshot tests, except for its header."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    texts = ["".join(output.get("text", "") for output in cell.outputs) for cell in cells]
    return [text.splitlines()[:1] if text.startswith("# d_") else text.splitlines() for text in texts]


def executed(notebook):
    return nbclient.NotebookClient(notebook, kernel_name="python3", timeout=120).execute()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_prints_its_committed_output(path):
    committed = printed(nbformat.read(path, as_version=4))
    assert all(committed)
    found = printed(executed(nbformat.read(path, as_version=4)))
    assert found == committed, f"if the change is intended, run: jupyter execute --inplace notebooks/{path.name}"


def test_functions_from_cells_with_magics_have_source():
    cells = [
        "from tangent_diff import grad",
        "%precision 3\ndef square(x):\n    return x * x\nprint(grad(square)(2.0))",
        "%%time\ndef cube(x):\n    return x**3",
        "print(grad(cube)(2.0))",
    ]
    lines = printed(executed(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))))
    assert (lines[1], lines[3]) == (["4.0"], ["12.0"])
