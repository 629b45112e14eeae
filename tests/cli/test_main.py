import re
import subprocess
import sys

import pytest

import histoshift
from histoshift.errors import WeightsError
from histoshift.networks.weights import find_encoder
from tests.helpers import cli


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "histoshift", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return set(re.findall(r"\| +(\w+)$", log, flags=re.MULTILINE))


@pytest.mark.parametrize("command", [[], ["adapt"], ["segment", "train"]])
def test_help_imports_nothing_heavy(command):
    modules = imported_by(*command, "--help")
    assert "typer" in modules and not modules & {"torch", "sklearn", "numpy", "pandas"}


def test_evaluate_imports_no_network_or_solver(run, sites):
    assert not imported_by("evaluate", run, sites / "truth.csv") & {"torch", "sklearn", "matplotlib"}


@pytest.mark.slow
def test_the_demo_runs_a_pretrained_encoder(tmp_path):
    try:
        find_encoder("dinov2-small")
    except WeightsError:
        pytest.skip("the encoder's weights are not here and cannot be downloaded")
    result = cli("demo", "--out", tmp_path)
    without, adapted = map(float, re.findall(r"([\d.]+)%", result.stdout))
    assert adapted == pytest.approx(
        100 * histoshift.evaluate(tmp_path / "run", tmp_path / "data" / "truth.csv").metrics["accuracy"]["value"]
    )
    assert adapted >= max(without, 95)
    assert "Verdict: unchecked" in result.stdout
    assert str(tmp_path / "run" / "report.html") in result.stdout
