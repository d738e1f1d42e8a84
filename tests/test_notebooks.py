"""Each notebook runs, and shows what it was committed with. `make notebooks` renews them."""

import os
from pathlib import Path

import pytest

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture(autouse=True)
def private_profile(monkeypatch, tmp_path):
    """Keeps the developer's IPython settings out of the tests, and the tests out of their history."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # the committed outputs are those without a GPU
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))  # this checkout, and no stand-in for CuPy


def shown(cell):
    """What a cell prints, and the kinds of its other outputs. Of emitted source only the header: it has snapshots."""
    printed = "".join(output.text for output in cell.outputs if output.get("name") == "stdout")
    rich = [output.data for output in cell.outputs if "data" in output]
    return printed, [(sorted(data), "text/html" in data and data["text/plain"].splitlines()[0]) for data in rich]


def outputs(notebook):
    return [shown(cell) for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_shows_its_committed_output(path):
    notebook = nbformat.read(path, as_version=4)
    options = {"kernel_name": "python3", "timeout": 300, "record_timing": False, "coalesce_streams": True}
    nbclient.NotebookClient(notebook, **options).execute()
    if os.environ.get("RENEW_SNAPSHOTS"):
        nbformat.write(notebook, path)
    committed = outputs(nbformat.read(path, as_version=4))
    assert any(printed for printed, _ in committed) and any(rich for _, rich in committed)
    assert outputs(notebook) == committed, "if the change is intended, run `make notebooks`"
