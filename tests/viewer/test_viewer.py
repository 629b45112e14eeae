import http.client
import json
import shutil
from urllib.parse import urlsplit
from xml.etree import ElementTree

import numpy as np
import pytest

import histoshift
from histoshift.io.tables.sheets import read_sheet
from histoshift.runs.corrections import add_correction
from histoshift.runs.folder import amend_verdict
from histoshift.runs.records import Verdict
from tests.helpers import DATA, annotate, discs, error_of, needs_data, read_table


def request(viewer, path, method="GET", body=None, **headers):
    address = urlsplit(viewer.url)
    connection = http.client.HTTPConnection(address.hostname, address.port)
    connection.request(method, path if path.startswith("/") else address.path + path, body, headers)
    response = connection.getresponse()
    return response.status, response.read()


@pytest.fixture
def own_run(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(chromium):
    page, errors = chromium.new_page(), []
    page.urls = []
    page.on("request", lambda sent: page.urls.append(sent.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors and all(url.removeprefix("blob:").startswith(("http://127.0.0.1:", "data:")) for url in page.urls)


def test_only_this_machines_own_page_with_the_token_gets_only_the_runs_images(own_run):
    with histoshift.view(own_run, browser=False) as viewer:
        assert viewer.url.startswith("http://127.0.0.1:") and request(viewer, "thumbnail/image/3")[0] == 200
        assert {request(viewer, path)[0] for path in ("/", "/run", "/wrong/run", "/%C3%A9/run")} == {403}
        assert request(viewer, "run", Host="example.org")[0] == 403
        assert request(viewer, "queue/audit/0/0", "POST", Origin="http://example.org")[0] == 403
        for path in (
            "thumbnail/image/20",
            "thumbnail/source/40",
            "../run.json",
            "..%2Frun.json",
            "model/model.json",
            "tile/image/0/plain/0/9/9",
        ):
            assert request(viewer, path)[0] == 404
        assert not (own_run / "labels").exists()
        assert "another --port" in error_of("view", own_run, "--port", urlsplit(viewer.url).port)


def test_a_notebook_shows_a_link_to_the_page(run):
    with histoshift.view(run, browser=False) as viewer:
        link = ElementTree.fromstring(viewer._repr_html_())
        assert link.tag == "a" and link.get("href") == link.text == viewer.url


def test_filters_details_and_a_queue_apart_from_the_audit(own_run, sites, encoder, tmp_path):
    table = read_table(own_run / "predictions.csv")
    with histoshift.view(own_run, browser=False, audit_size=8) as viewer:
        found = json.loads(request(viewer, "images/0?label=benign&order=confidence+up")[1])["images"]
        assert [one["confidence"] for one in found] == sorted(table["p_benign"][table["label"] == "benign"])
        details = json.loads(request(viewer, "details/2")[1])
        assert details["unadapted"] == table["unadapted"][2] and len(details["nearest"]) == 3
        for name, count in (("audit", 8), ("improve", 12)):
            for position in range(count):
                state = json.loads(
                    request(viewer, f"queue/{name}/{position}/{'unsure' if position == 3 else position % 2}", "POST")[1]
                )
            assert state["position"] is None
        assert request(viewer, "queue/audit/0/1", "POST")[0] == 409
    (key,) = (own_run / "labels").glob("*.key.json")
    known = own_run / "labels" / "known.csv"
    improved = histoshift.adapt(
        sites / "source", sites / "target", tmp_path / "new", encoder=encoder, known=known
    ).table
    told = set(improved["image"][improved["known"] != ""])
    assert len(told) == 11 and not told & set(json.loads(key.read_text())["images"])
    with histoshift.view(tmp_path / "new", browser=False, audit_size=2) as viewer:
        request(viewer, "queue/improve/0/0", "POST")
    assert told < set(read_table(tmp_path / "new" / "labels" / "known.csv")["name"])
    with histoshift.view(
        own_run, browser=False, audit_size=20, images=shutil.copytree(sites / "target", tmp_path / "moved")
    ) as viewer:
        assert (
            json.loads(request(viewer, "queue/audit")[1])["done"] == 8
            and request(viewer, "thumbnail/audit/0")[0] == 200
        )


@pytest.mark.parametrize("queue, sheet", [("improve", "known.csv"), ("audit", "audit-*.csv")])
def test_what_a_person_adds_to_a_sheet_of_labels_is_kept(queue, sheet, own_run):
    with histoshift.view(own_run, browser=False, audit_size=4) as viewer:
        request(viewer, f"queue/{queue}/0/1", "POST")
        (file,) = (own_run / "labels").glob(sheet)
        table = read_table(file).assign(Note="ask again")
        if queue == "improve":
            table.loc[1] = dict.fromkeys(table, "") | {"image": "../mine.png", "label": "benign", "Note": "typed"}
        table.to_csv(file, index=False, sep=";")
        request(viewer, f"queue/{queue}/1/0", "POST")
    *kept, added = read_table(file).to_dict("records")
    assert kept == table.to_dict("records") and (added["label"], added["Note"]) == ("benign", "")


@pytest.mark.slow
def test_a_whole_audit_by_keyboard_with_a_reload(page, own_run, sites):
    with histoshift.view(own_run, browser=False, audit_size=8) as viewer:
        page.goto(f"{viewer.url}#audit")

        def press(number, key):
            page.get_by_text(f"Image {number} of 8").wait_for()
            assert "synthetic" not in page.content()
            page.keyboard.press(key)

        for number, key in ((1, "1"), (2, "1"), (3, "u"), (2, "2"), (3, "0")):
            press(number, key)
        page.get_by_text("Image 4 of 8").wait_for()
        (sheet,) = (own_run / "labels").glob("audit-*.csv")
        assert read_table(sheet)["label"].tolist() == ["benign", "malignant", "cannot tell"]
        page.reload()
        for number in range(4, 9):
            press(number, "12"[number % 2])
        page.get_by_text("Every image has an answer").wait_for()
        assert "%" not in page.inner_text("#result")
        page.keyboard.press("Enter")
        page.get_by_text("A blinded audit of 7 of the 20 images").wait_for()
        assert histoshift.evaluate(own_run, sheet).rows[0][1] in page.inner_text("#result")
        assert not any(
            word in url for url in page.urls for word in ("synthetic", "benign", "malignant", "/image/", "/details/")
        )
        assert request(viewer, "undo/audit", "POST")[0] == 409
        assert "A blinded audit of 7" in (own_run / "report.html").read_text("utf-8")
        page.get_by_role("link", name="Browse").click()
        page.locator(".gallery a").first.click()
        page.get_by_text("most similar source images").wait_for()


@pytest.mark.slow
def test_the_first_screen_has_the_verdict_and_keeps_the_audit_blind(page, own_run):
    amend_verdict(own_run, Verdict("needs-labels", ["Nearly <i>all</i> were called malignant."]))
    with histoshift.view(own_run, browser=False, audit_size=10) as viewer:
        page.goto(viewer.url)
        page.get_by_text("Verdict: Needs labels").wait_for()
        assert "--known" in page.inner_text(".verdict") and "malignant" not in page.inner_text("main")
        page.locator("summary").click()
        assert "Nearly <i>all</i> were called malignant." in page.inner_text(".verdict")

        for position in range(10):
            request(viewer, f"queue/audit/{position}/0", "POST")
        assert json.loads(request(viewer, "verdict")[1])["level"] == "needs-labels"
        request(viewer, "seal", "POST")
        page.reload()
        page.get_by_text("Verdict: Audited").wait_for()
        assert "were called malignant" in page.inner_text(".verdict")


@pytest.mark.slow
def test_a_label_may_be_not_usable_or_a_typed_class(page, own_run):
    typed = "=u 1/2 <b>é, 0?"
    with histoshift.view(own_run, browser=False, audit_size=2) as viewer:
        page.goto(f"{viewer.url}#improve")
        page.get_by_text("Image 1 of").wait_for()
        page.keyboard.press("x")
        page.get_by_text("Image 2 of").wait_for()
        page.get_by_label("Another class").press_sequentially(typed)
        page.keyboard.press("Enter")
        page.get_by_text("Image 3 of").wait_for()
        assert page.get_by_label("Another class").input_value() == ""
        page.keyboard.press("0")
        page.get_by_text("Image 4 of").wait_for()

        known = own_run / "labels" / "known.csv"
        assert read_sheet(known)["label"].tolist() == ["not usable", typed, ""]
        assert page.inner_text("aside code").startswith(f'histoshift adapt "{own_run}" "')
        assert f'--known "{known}"' in page.inner_text("aside code")


@pytest.mark.parametrize("level, offered", [("needs-labels", 20), ("unchecked", 0)])
def test_a_small_run_that_needs_labels_can_be_given_them(level, offered, own_run):
    amend_verdict(own_run, Verdict(level, []))
    with histoshift.view(own_run, browser=False) as viewer:
        assert json.loads(request(viewer, "queue/improve")[1])["total"] == offered


def test_only_improve_takes_other_labels_and_they_must_be_one_line(own_run):
    with histoshift.view(own_run, browser=False, audit_size=2) as viewer:
        for answer in ("unusable", "other?label=fat"):
            assert request(viewer, f"queue/audit/0/{answer}", "POST")[0] == 404
        for text in ("", "+", "a%0Ab", "a" * 101):
            assert request(viewer, f"queue/improve/0/other?label={text}", "POST")[0] == 400
    assert not (own_run / "labels").exists()


@needs_data
@pytest.mark.slow
def test_zooming_the_real_kidney_slide(page, segmenter, tmp_path):
    found = histoshift.segment_run(segmenter, DATA / "kidney" / "hubmap-test.tif", tmp_path, mpp=0.25)
    with histoshift.view(found.path, browser=False) as viewer:
        page.goto(f"{viewer.url}#image/0")
        page.get_by_text("µm").wait_for()
        whole = int(page.inner_text(".scale").split()[0])
        with page.expect_response(lambda response: "/outlines/0/" in response.url and response.ok):
            for _ in range(3):
                page.get_by_title("Zoom in").click()
        page.wait_for_function(f"() => parseInt(document.querySelector('.scale').textContent) <= {whole / 5}")


@pytest.mark.slow
def test_corrections_are_kept_and_become_training_data(segmenter, study, staged, encoder, tmp_path):
    found = histoshift.segment_run(segmenter, staged, tmp_path / "found", mpp=0.5)
    annotate(tmp_path / "mine.geojson", [("Tubule", shape) for shape in discs(4)])
    mine = (tmp_path / "mine.geojson").read_bytes()
    with histoshift.view(found.path, browser=False) as viewer:
        assert json.loads(request(viewer, "images/0?stage=day+3")[1])["total"] == 3
        assert [request(viewer, "correction/4", "POST", body)[0] for body in (b"[]", b"nonsense", mine)] == [
            200,
            400,
            200,
        ]
        plain, drawn = (request(viewer, f"tile/image/4/{layer}/0/0/0")[1] for layer in ("plain", "corrected"))
        assert request(viewer, "outlines/4")[1] == mine
        assert plain != drawn and drawn.startswith(b"\xff\xd8")
    histoshift.segment_run(segmenter, staged, found.path, mpp=0.5, overwrite=True)
    assert sorted(path.read_bytes() for path in (found.path / "corrections").rglob("*.geojson")) == [b"[]", mine]
    annotate(found.path / "outlines" / "5.geojson", [("Vessel", shape) for shape in discs(5)])
    options = {"encoder": encoder, "mpp": 0.5, "epochs": 1, "patches": 4, "corrections": found.path}
    assert histoshift.segment_train(study, tmp_path / "new", **options).record["classes"] == [
        "Glomerulus",
        "Tubule",
        "Vessel",
    ]
    assert "changed after the run" in error_of("evaluate", found.path, staged)


def test_the_heat_map_lies_on_its_tiles():
    from histoshift.report.overlays import tinted

    pixels = tinted(
        np.full((8, 8, 3), 128, np.uint8), np.array([[108, 100, 8, 8], [0, 0, 8, 8]]), np.array([1, 0]), (100, 100), 2
    )
    assert np.argwhere(pixels[..., 0] != 128).tolist() == [[y, x] for y in range(4) for x in range(4, 8)]


def test_predictions_may_be_sorted_and_saved_again_but_not_corrected(own_run, sites):
    def seen():
        with histoshift.view(own_run, browser=False, audit_size=4) as viewer:
            details = json.loads(request(viewer, "details/2")[1])
            scores = histoshift.evaluate(own_run, sites / "truth.csv").to_dict()
            return details["image"], details["nearest"], request(viewer, "thumbnail/audit/0"), scores

    table, before = read_table(own_run / "predictions.csv"), seen()
    table[::-1].to_csv(own_run / "predictions.csv", index=False, sep=";", decimal=",")
    assert seen() == before
    table.assign(label="benign").to_csv(own_run / "predictions.csv", index=False)
    assert "changed after the run" in error_of("evaluate", own_run, sites / "truth.csv")


def test_a_correction_never_passes_to_another_image_of_its_name(study, tmp_path):
    images, out = shutil.copytree(study, tmp_path / "images"), tmp_path / "out"
    histoshift.nuclei(images, out, mpp=0.5)
    add_correction(out, "outlines/0.geojson", b"[]")
    (images / "0.png").unlink()
    histoshift.nuclei(images, out, mpp=0.5, overwrite=True)
    shutil.copy(images / "1.png", images / "0.png")
    assert "corrections of other images" in error_of("nuclei", images, "--out", out, "--overwrite")
