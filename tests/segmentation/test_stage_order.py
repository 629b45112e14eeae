import pandas as pd
import pytest

from histoshift.errors import InputError
from histoshift.io.image_sets import ImageSet
from histoshift.io.tables.stages import controls, ordered_stages, stage_ranks
from histoshift.segmentation.segmenter import Member, Segmenter


def sheet(**columns):
    rows = len(next(iter(columns.values())))
    return ImageSet("study.csv", None, pd.DataFrame({"image": list(map(str, range(rows)))} | columns))


def test_stages_are_ordered_as_people_write_them():
    assert stage_ranks(sheet(stage=["Day 14", "day 3", "healthy", "week 1", "d7"])).tolist() == [3, 1, 0, 2, 2]
    for order in ("day -7,day 3,day 7", "0,3d,10d,2w,3 mo,1 year"):
        assert stage_ranks(sheet(stage=order.split(","))).tolist() == list(range(order.count(",") + 1))
    for order in ("normal,adjacent normal,tumour", "-,+,++"):
        assert stage_ranks(sheet(stage=order.split(",")), order).tolist() == [0, 1, 2]
    words = sheet(stage=["severe", "normal", "Mild"])
    assert stage_ranks(words, "normal, mild, severe").tolist() == [2, 0, 1]
    for order in ("0,30 min,2 h,1 day", "healthy,4 wks,3 mths", "0 normal,1 polyp,2 adenoma", "normal,F1,F2,F4"):
        assert stage_ranks(sheet(stage=order.split(",")[::-1])).tolist()[::-1] == list(range(order.count(",") + 1))
    doubtful = "1,2a,2b", "0,2w,6w,3m", "Tag 3,Woche 2", "day 3,1 week 3 days", "0,day 14,sham day 14", "E18,P7"
    for unclear in (words, *(sheet(stage=order.split(",")) for order in doubtful)):
        with pytest.raises(InputError, match="--stages"):
            stage_ranks(unclear)


@pytest.mark.parametrize(
    "stages",
    [
        "normal diet,high fat",
        "poor control,good",
        "healthy weight,obese",
        "adjacent normal,tumour",
        "normal,pre",
        "healthy,NA",
        "baseline,day -7",
        "3 days before,1 day after",
        "3+5,4+3",
        "3/1/2020,12/2/2019",
        "I,IIa,IIb",
    ],
)
def test_stages_in_doubt_are_not_ordered(stages):
    with pytest.raises(InputError, match="--stages"):
        stage_ranks(sheet(stage=stages.split(",")))


def test_a_models_order_serves_until_a_study_has_other_stages():
    assert ordered_stages(sheet(stage=["B", "c"]), None, ["c", "a", "b"]) == ["c", "a", "B"]
    assert ordered_stages(sheet(stage=["d9", "d5", "d1"]), None, ["day 1", "day 9"]) == ["d1", "d5", "d9"]
    assert stage_ranks(sheet(stage=["non-healthy", "healthy"])).tolist() == [1, 0]
    with pytest.raises(InputError, match="--stages"):
        ordered_stages(sheet(stage=["1", "2", "3"]), None, ["3", "1"])


def test_plain_words_mark_controls():
    healthy = ["Sham operated", "", "IR control", "healthy controls", "control 2", "none"]
    ill = ["IR", "uncontrolled diabetes", "non-healthy", "abnormal"]
    assert controls(sheet(disease=healthy + ill)).tolist() == [True] * len(healthy) + [False] * len(ill)


@pytest.mark.parametrize("disease", ["normal diet", "poor control", "healthy weight", "NA", "positive control"])
def test_a_doubtful_word_does_not_mark_a_control(disease):
    with pytest.raises(InputError, match=f"whether '{disease}'"):
        controls(sheet(disease=["UUO", disease]))


def test_models_are_picked_by_disease_and_stage():
    members = [Member("", "day 0"), Member("IR", "day 3"), Member("UUO", "day 3"), Member("UUO", "day 7")]
    model = Segmenter(None, [], None, None, members)
    staged = sheet(disease=["uuo", "UUO", "IR", "Sham", "", "IR"], stage=["Day 3", "day 9", "3", "day 7", "day 3", "0"])
    assert model.choose(staged) == [2, 3, 1, 0, 0, 0]
    with pytest.raises(InputError, match="IR, UUO"):
        model.choose(sheet(stage=["day 3"]))
    assert Segmenter(None, [], None, None, members[:1] + members[2:]).choose(sheet(case=["a"])) == [2]
