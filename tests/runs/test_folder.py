from pathlib import Path

import pytest

from histoshift.errors import RunError
from histoshift.runs.folder import new_run
from histoshift.runs.loading import load_record


def write(out, name="table.csv", text="new", inputs=(), overwrite=False):
    with new_run(out, "test", {}, inputs, overwrite=overwrite) as run:
        (run.draft / name).write_text(text)


def test_overwrite_is_needed_and_removes_only_what_was_written(tmp_path):
    write(tmp_path, "old.csv")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(RunError, match="--overwrite"):
        write(tmp_path)
    write(tmp_path, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "run.json", "table.csv"]
    with pytest.raises(RunError, match="not written by histoshift"):
        write(tmp_path, "notes.txt", overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_an_output_that_someone_edited_is_kept(tmp_path):
    write(tmp_path)
    (tmp_path / "table.csv").write_text("corrected")
    with pytest.raises(RunError, match="changed after the run"):
        write(tmp_path, overwrite=True)
    assert (tmp_path / "table.csv").read_text() == "corrected"


def test_a_failure_leaves_the_earlier_run_whole_and_no_new_folder(tmp_path):
    write(tmp_path / "a", text="first")
    for name in "ab":
        with pytest.raises(KeyboardInterrupt), new_run(tmp_path / name, "test", {}, [], overwrite=True) as run:
            (run.draft / "table.csv").write_text("second")
            raise KeyboardInterrupt
    assert load_record(tmp_path / "a").complete and (tmp_path / "a" / "table.csv").read_text() == "first"
    assert not (tmp_path / "b").exists()


def test_folders_that_are_not_ours_are_refused(tmp_path):
    (tmp_path / "images").mkdir()
    with pytest.raises(RunError, match="contains the input"):
        write(tmp_path, inputs=[tmp_path / "images"], overwrite=True)
    with pytest.raises(RunError, match="not a histoshift run"):
        write(tmp_path, overwrite=True)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with new_run(tmp_path, "test", {}, [], overwrite=False), pytest.raises(RunError, match="Another histoshift"):
        write(tmp_path)


def test_a_file_that_excel_holds_open_is_refused_before_anything_is_deleted(tmp_path, monkeypatch):
    write(tmp_path, text="old")
    real = Path.open

    def locked(path, mode="r", *arguments, **options):
        if path == tmp_path / "table.csv" and mode not in ("r", "rb"):
            raise PermissionError
        return real(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", locked)
    with pytest.raises(RunError, match="Close it"):
        write(tmp_path, overwrite=True)
    assert load_record(tmp_path) and (tmp_path / "table.csv").read_text() == "old"
