import struct

import openslide

from histoshift.io.images import dicom
from histoshift.io.images.companions import files_of
from tests.helpers import DATA, needs_data


def write_dicom(path, series, instance):
    """A synthetic header, in which a sequence of undefined length refers to another series."""

    def uid(group, number, text):
        return struct.pack("<HH2sH", group, number, b"UI", 8) + text.encode().ljust(8, b"\0")

    opening = struct.pack("<HH4sIHHI", 8, 0x1115, b"SQ", 2**32 - 1, 0xFFFE, 0xE000, 2**32 - 1)
    closing = struct.pack("<HHIHHI", 0xFFFE, 0xE00D, 0, 0xFFFE, 0xE0DD, 0)
    reference = opening + uid(0x20, 0xE, "9.9") + uid(0x40, 1, "9.9") + closing
    body = uid(8, 0x18, instance) + reference + uid(0x20, 0xE, series) + uid(0x20, 0x52, "1")
    path.write_bytes(bytes(128) + b"DICM" + body)
    return path


def test_a_picture_or_a_slide_without_its_companions_is_one_file(tmp_path):
    for name in ("a.jpg", "a.svs", "a.mrxs", "a.vms", "a.dcm"):
        assert files_of(tmp_path / name) == [tmp_path / name]


def test_a_mirax_slide_has_its_data_folder_without_strays(tmp_path):
    (tmp_path / "a.1").mkdir()
    names = ["Data0000.dat", "Index.dat", "Slidedat.ini"]
    for name in [*names, "Thumbs.db", "._Index.dat"]:
        (tmp_path / "a.1" / name).touch()
    assert files_of(tmp_path / "a.1.mrxs") == [tmp_path / "a.1.mrxs", *(tmp_path / "a.1" / name for name in names)]


def test_a_hamamatsu_slide_has_the_files_that_it_names(tmp_path):
    index = (
        "[Virtual Microscope Specimen]\r\nMapFile=a.jpg\r\nImageFile(1,0)=b.jpg\r\nImageFile=c.jpg\r\nMacroImage=\r\n"
    )
    (tmp_path / "s.vms").write_text(index)
    for name in ("a.jpg", "b.jpg", "c.jpg", "s2.jpg"):
        (tmp_path / name).touch()
    assert [file.name for file in files_of(tmp_path / "s.vms")] == ["s.vms", "c.jpg", "b.jpg", "a.jpg"]


def test_a_dicom_slide_has_its_series_in_the_order_of_its_instances(tmp_path):
    files = [write_dicom(tmp_path / name, "1.1", f"1.{i}") for i, name in enumerate(["z.dcm", "m.dcm", "a"])]
    other = write_dicom(tmp_path / "other.dcm", "1.2", "2.1")
    assert files_of(files[1]) == [files[1], files[0], files[2]]
    assert files_of(other) == [other]

    files[2].write_bytes(b"no longer DICOM")
    assert files_of(files[0]) == files[:2]


def test_a_folder_of_dicom_slides_is_not_looked_through_for_each(tmp_path, monkeypatch):
    files = [write_dicom(tmp_path / f"{i}.dcm", f"1.{i // 2}", f"2.{i}") for i in range(200)]
    looks = []
    real = dicom._uids
    monkeypatch.setattr(dicom, "_uids", lambda path: looks.append(path) or real(path))
    assert all(len(files_of(file)) == 2 for file in files)
    assert len(looks) < 20 * len(files)


@needs_data
def test_real_dicom_uids_are_those_that_openslide_reads():
    files = sorted((DATA / "formats" / "dicom-wsi" / "boxes").iterdir())
    assert files_of(files[0]) == files
    expected = openslide.OpenSlide(files[0]).properties["dicom.SeriesInstanceUID"]
    assert dicom._uids(files[0])[0x20, 0xE].decode() == expected
