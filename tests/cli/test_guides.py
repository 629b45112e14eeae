"""Every command in the README and the guides runs, in order, on tiny synthetic data."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from histoshift.viewer.server import Viewer
from tests.helpers import cells, cli, read_table

ROOT = Path(__file__).resolve().parents[2]
SHORT = {
    "finetune": "--epochs 1",
    "segment train": "--epochs 1 --patches 8",
    "segment adapt": "--patches 4 --rounds 1",
    "--preset paper": "--epochs 1 --repeats 1 --overwrite",
    "adapt source": "--overwrite",
}


@pytest.fixture
def desk(tiny_defaults, monkeypatch, sites, study, staged):
    """The files that the guides speak of."""
    monkeypatch.setattr(Viewer, "wait", Viewer.close)
    folders = {
        sites / "source": "source public_set",
        sites / "target": "target our_images new_images images photos",
        study: "outlined_slides slides truth_study",
    }
    for origin, names in folders.items():
        for name in names.split():
            shutil.copytree(origin, name)
    shutil.copytree(staged.parent, ".", dirs_exist_ok=True)
    shutil.copy(staged, "stages.csv")
    shutil.copy(sites / "truth.csv", ".")
    shutil.copy(sites / "target" / "synthetic-000.png", "good_field.png")
    rng = np.random.default_rng(0)
    for index in range(40):
        folder = Path("unlabelled") if index < 20 else Path("tissue", "ab"[index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(cells(rng.integers(128, size=(15 + index, 2)), 6)).save(folder / f"{index}.png")


def do_the_readers_part(command):
    if "audit/audit.csv" in command:
        read_table("audit/audit.csv").assign(label="benign").to_csv("audit/audit.csv", index=False)
    if "labels/known.csv" in command:
        Path("run/labels").mkdir(exist_ok=True)
        read_table("run/queue.csv").head(5).assign(label="benign").to_csv("run/labels/known.csv", index=False)
    if "--corrections" in command:
        shutil.copytree("truth_study", "found/corrections")


@pytest.mark.parametrize("page", ["README.md", "docs/classify.md", "docs/segment.md", "docs/finetune.md"])
@pytest.mark.slow
def test_the_commands_run(page, desk, study):
    if "segment" in page:
        shutil.copytree(study, "study")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL))
    commands = re.findall(r"^ *histoshift ([^#\n]+)", blocks, re.MULTILINE)
    assert len(commands) > 3
    for command in commands:
        do_the_readers_part(command)
        result = cli(*shlex.split(" ".join([command, *(more for words, more in SHORT.items() if words in command)])))
        assert result.exit_code == 0, (command, result.output)
