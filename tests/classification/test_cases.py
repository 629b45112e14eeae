"""The rule that calls a case from its images, on synthetic probabilities."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import false_discovery_control

from histoshift.classification.cases import case_table

SIZES = (1, 2, 5, 10, 20, 50)
TWO = ["benign", "malignant"]


def images(probabilities, classes=TWO, case="A", **columns):
    """Predictions as a run makes them. With two classes, only the chance of the second is given."""
    chances = np.array(probabilities, float)
    if chances.ndim == 1:
        chances = np.column_stack([1 - chances, chances])

    table = pd.DataFrame(chances, columns=[f"p_{name}" for name in classes])
    table["image"] = [f"{number}.png" for number in table.index]
    table["label"] = np.array(classes)[chances.argmax(axis=1)]
    table["flag"] = np.where(chances.max(axis=1) < 0.9, "uncertain", "")
    return table.assign(case=case, **columns)


def called(table, levels=(0, 1)):
    classes = [column[2:] for column in table if column.startswith("p_")]
    return case_table(table, pd.DataFrame(), classes, np.array(levels))


def call_of(table, levels=(0, 1)):
    return tuple(called(table, levels).loc[0, ["label", "image", "flag"]])


def cases_of(chances):
    """A case for each row of chances."""
    return called(images(chances.ravel(), case=np.repeat(np.arange(len(chances)), chances.shape[1])))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("correlation", [0, 0.6])
def test_specificity_holds_as_images_grow_and_one_clear_image_is_still_found(size, correlation):
    rng = np.random.default_rng(size)
    shared = np.sqrt(correlation) * rng.normal(size=(2000, 1))
    own = np.sqrt(1 - correlation) * rng.normal(size=(2000, size))
    benign = expit(-4 + 2 * (shared + own))
    assert 0.015 < np.mean(benign > 0.5) < 0.03

    assert np.mean(cases_of(benign)["label"] == "benign") > 0.965

    benign[:, 0] = 0.99
    assert set(cases_of(benign)["label"]) == {"malignant"}


def test_the_odds_against_a_case_are_simes_combination_of_those_against_its_images():
    chances = np.random.default_rng(0).uniform(0.5, 0.999, (30, 7))
    chances[:, :2] = 0.55, 0.9
    against = false_discovery_control((1 - chances) / chances, axis=1).min(axis=1)

    cases = cases_of(chances)
    assert cases["p_malignant"].to_numpy() == pytest.approx(1 / (1 + against), abs=1e-6)
    assert cases["p_benign"].to_numpy() == pytest.approx(against / (1 + against), abs=1e-6)


@pytest.mark.parametrize("size", SIZES[1:])
def test_a_cautious_model_still_finds_an_image_that_is_as_sure_as_the_rest(size):
    rest = np.random.default_rng(0).uniform(0.38, 0.42, size - 1)
    assert call_of(images([0.6, *rest])) == ("malignant", "0.png", "uncertain")
    assert call_of(images([0.51, *rest])) == ("benign", "0.png", "uncertain")


@pytest.mark.parametrize("chance", [0.02, 0.4, 0.6, 0.95])
def test_images_that_agree_count_as_one(chance):
    columns = ["label", "p_malignant", "flag"]
    pd.testing.assert_frame_equal(called(images([chance] * 50))[columns], called(images([chance]))[columns])


@pytest.mark.parametrize("levels", [(0, 1, 2), (0, 1, 1), (0, 0, 1), (0, 0, 0)])
def test_a_case_of_one_image_has_its_call_whatever_made_it(levels):
    rng = np.random.default_rng(0)
    table = images(rng.dirichlet([0.3] * 3, 200), list("abc"), case=np.arange(200))
    table.loc[:50, ["label", "flag"]] = np.column_stack([rng.choice(list("abc"), 51), ["uncertain"] * 51])
    table.loc[40:60, "flag"] = "unfamiliar"

    columns = ["label", "image", "p_a", "p_b", "p_c", "flag"]
    pd.testing.assert_frame_equal(called(table, levels)[columns], table[columns], check_dtype=False, atol=1e-6)


def test_the_probability_agrees_with_the_call_and_no_finding_is_cleared_in_silence():
    chances = expit(np.random.default_rng(0).normal(-4, 3, (500, 20)))
    cases = cases_of(chances)
    assert ((cases["p_malignant"] > 0.5) == (cases["label"] == "malignant")).all()

    overruled = cases[(cases["label"] == "benign") & (cases["n_malignant"] > 0)]
    assert len(overruled) > 50 and set(overruled["flag"]) == {"uncertain"}
    assert overruled["image"].tolist() == [f"{20 * case + chances[case].argmax()}.png" for case in overruled["case"]]


def test_a_supplied_label_decides_among_any_number_of_images():
    table = images([0.001] * 999 + [1], known=[""] * 999 + ["yes"])
    assert call_of(table) == ("malignant", "999.png", "") and called(table)["p_malignant"][0] == 1

    subtypes = images([0.2, 0.2, 0.2, 1], ["ductal", "lobular"], known=["", "", "", "yes"])
    assert call_of(subtypes, (0, 0)) == ("lobular", "3.png", "")


def test_a_supplied_benign_image_does_not_clear_the_others():
    assert call_of(images([0, 0.99], known=["yes", ""])) == ("malignant", "1.png", "")


def test_a_case_is_held_to_the_threshold_that_a_sensitivity_set():
    table = images([0.11, 0.4, 0.01, 0.15, 0.01], case=list("ABBCC"))
    table["label"] = np.where(table["p_malignant"] >= 0.1, "malignant", "benign")

    cases = called(table)
    assert cases["label"].tolist() == ["malignant", "malignant", "benign"] and set(cases["flag"]) == {"uncertain"}
    assert cases["p_malignant"].tolist() == pytest.approx([0.11, 0.25, 0.081081])


def test_a_case_is_not_diseased_unless_an_image_was_called_so():
    assert call_of(images([0.7, 0.7], label="benign", flag="uncertain")) == ("benign", "0.png", "uncertain")


def test_a_weak_call_of_a_worse_grade_leaves_the_milder_one_in_doubt():
    classes = ["normal", "adenoma", "carcinoma"]
    rest = [[0.998, 0.001, 0.001]] * 10 + [[0.001, 0.998, 0.001]] * 9
    assert call_of(images(rest, classes), (0, 1, 2)) == ("adenoma", "10.png", "")
    assert call_of(images([*rest, [0.1, 0.3, 0.6]], classes), (0, 1, 2)) == ("adenoma", "19.png", "uncertain")
    assert call_of(images([*rest, [0, 0.001, 0.999]], classes), (0, 1, 2)) == ("carcinoma", "19.png", "")


def test_subtypes_share_a_case_and_sure_calls_of_two_leave_it_in_doubt():
    table = images([0.01] * 19 + [0.99], ["ductal", "lobular"])
    assert call_of(table, (0, 0)) == ("ductal", "0.png", "uncertain")
    assert called(table, (0, 0))["p_lobular"][0] == pytest.approx(table["p_lobular"].mean())


def test_an_unfamiliar_image_can_decide_and_says_so_but_a_blank_one_cannot():
    table = images([0.01, 0.01, 0.999], flag=["", "", "unfamiliar"])
    assert call_of(table.assign(reason=["", "", "unlike the rest"])) == ("malignant", "2.png", "unfamiliar")
    assert call_of(table.assign(reason=["", "", "blank"])) == ("benign", "2.png", "uncertain")
    assert call_of(table.assign(reason=["", "", "not usable"])) == ("benign", "2.png", "uncertain")
    assert call_of(table[2:].assign(reason="blank")) == ("malignant", "2.png", "unfamiliar")


def test_blank_fields_do_not_dilute_a_finding():
    table = images([0.01] * 49 + [0.95], flag=["unfamiliar"] * 49 + [""], reason=["blank"] * 49 + [""])
    assert call_of(table) == ("malignant", "49.png", "")


def test_a_case_that_lost_every_image_has_no_class():
    cases = case_table(images([0.2], case=""), pd.DataFrame({"case": ["A"]}), TWO, np.array([0, 1]))
    assert cases[["case", "label", "flag", "images"]].to_numpy().tolist() == [["A", "", "incomplete", 0]]
