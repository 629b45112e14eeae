"""Labels and thresholds for images of many tiles. The slides are synthetic: a fifth of a malignant one is tumour."""

import numpy as np
import pandas as pd
import pytest

import histoshift
from tests.helpers import shifted_blobs, write_npz

NAMES = np.array(["benign", "malignant"])
TRUTH = pd.DataFrame({"image": [f"slide{number:02}.svs" for number in range(20)], "label": NAMES[np.arange(20) % 2]})


@pytest.fixture
def inputs(tmp_path):
    Xs, ys, Xt, yt = shifted_blobs(0, (300, 300), (900, 100), shift=0.2)
    benign, tumour = iter(Xt[yt == 0]), iter(Xt[yt == 1])
    rows = [
        next(tumour if label == "malignant" and tile < 10 else benign) for label in TRUTH.label for tile in range(50)
    ]
    boxes = np.tile([[224 * tile, 0, 224, 224] for tile in range(50)], (20, 1))
    slides = write_npz(tmp_path / "t.npz", np.array(rows), image=np.repeat(TRUTH["image"].tolist(), 50), tile_box=boxes)
    return write_npz(tmp_path / "s.npz", Xs, NAMES[ys]), slides


@pytest.mark.parametrize("labelled", [[], [1], [1, 3, 5], list(range(10))])
def test_true_labels_of_slides_do_no_harm(inputs, tmp_path, labelled):
    run = histoshift.adapt(*inputs, tmp_path / "run", known=TRUTH.iloc[labelled] if labelled else None)
    assert run.table["label"].tolist() == TRUTH["label"].tolist()


@pytest.mark.parametrize("sensitivity", [0.5, 0.9, 0.95])
def test_a_sensitivity_does_not_clear_diseased_slides(inputs, tmp_path, sensitivity):
    run = histoshift.adapt(*inputs, tmp_path / "run", sensitivity=sensitivity)
    assert set(run.table["label"][1::2]) == {"malignant"}


@pytest.mark.parametrize("word", ["x", "0", "skip", "Blurry", "invasive carcinoma"])
def test_a_stray_word_does_not_become_a_class(inputs, tmp_path, word):
    with pytest.raises(histoshift.errors.InputError, match="matches no class"):
        histoshift.adapt(*inputs, tmp_path / "run", known=TRUTH[:2].assign(label=["benign", word]))
