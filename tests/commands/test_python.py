"""The commands as a notebook's user meets them."""

import doctest
import inspect
import json
import re
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import histoshift
from histoshift.errors import HistoshiftError
from tests.helpers import cli, read_table

COMMANDS = [name for name in histoshift.__all__ if inspect.isfunction(getattr(histoshift, name))]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_parameter_and_the_command_line_has_each(name, monkeypatch):
    function = getattr(histoshift, name)
    parameters = inspect.signature(function).parameters
    assert name in dir(histoshift)
    assert re.findall(r"^(\w+) : .+\n    \S", function.__doc__, re.MULTILINE) == list(parameters)
    assert "Returns\n" in function.__doc__ and ">>> " in function.__doc__

    monkeypatch.setenv("COLUMNS", "200")
    shown = cli(*name.split("_"), "--help").stdout
    for parameter in parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY:
            assert f"--{parameter.name.replace('_', '-')} " in shown


@pytest.mark.slow
def test_every_example_in_a_docstring_runs(tiny_defaults):
    histoshift.demo()
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for function in [*(getattr(histoshift, name) for name in COMMANDS), histoshift.progress.listen]:
        example = doctest.DocTestParser().get_doctest(
            function.__doc__, vars(histoshift.progress).copy(), function.__name__, None, 0
        )
        failed, attempted = runner.run(example)
        assert attempted and not failed, function.__name__


@pytest.mark.slow
def test_the_example_notebook_runs_and_shows_progress_and_summaries(tiny_defaults):
    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "tour.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any(output.output_type == "display_data" for output in outputs)
    assert any("Classified 100 images" in output.get("data", {}).get("text/html", "") for output in outputs)


def test_frames_lists_and_arrays_give_what_files_give_in_the_order_given(run, sites, encoder, tmp_path):
    expected = read_table(run / "predictions.csv")[::-1]
    paths = [sites / "target" / name for name in expected["image"]]
    source = pd.DataFrame({"Image": sorted((sites / "source").rglob("*.png"))})
    source["label"] = [path.parent.name for path in source["Image"]]

    adapted = histoshift.adapt(source, paths, tmp_path / "a", encoder=encoder)
    arrays = [np.asarray(Image.open(path)) for path in paths]
    predicted = histoshift.predict(adapted, arrays, tmp_path / "b")
    for result in (adapted, predicted):
        np.testing.assert_allclose(result.table["p_benign"], expected["p_benign"], atol=1e-6)

    truth = pd.DataFrame({"image": arrays, "label": predicted.table["label"]})
    assert histoshift.evaluate(predicted, truth).metrics["accuracy"]["value"] == 1


def test_a_module_is_an_encoder_that_a_saved_run_needs_again(sites, tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 16, stride=16), torch.nn.ReLU())
    adapted = histoshift.adapt(sites / "source", sites / "target", tmp_path / "a", encoder=module)
    with pytest.raises(HistoshiftError, match="module"):
        histoshift.predict(adapted, sites / "target", tmp_path / "b")
    assert histoshift.predict(adapted, sites / "target", tmp_path / "b", encoder=module).table.equals(adapted.table)


def test_a_result_has_its_record_its_tables_and_a_safe_summary(run, sites, tmp_path):
    paths = sorted((sites / "target").iterdir())[:3]
    target = pd.DataFrame({"image": paths, "case": ["007", "007", "=<script>"]})
    result = histoshift.predict(run, target, tmp_path / "out")

    assert result.record == json.loads((result.path / "run.json").read_text())
    assert result.cases["case"].tolist() == ["007", "=<script>"] and result.cases["images"].tolist() == [2, 1]
    assert {"cases", "skipped", "queue"} <= set(dir(result)) and not hasattr(result, "objects")
    assert "<table" in result._repr_html_() and "<script>" not in result._repr_html_()
