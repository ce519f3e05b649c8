import pytest

from mlbench.errors import InputError
from mlbench.report.output_directory import FILE_HASHES_NAME, ReportFiles


def write_files(directory, contents):
    files = ReportFiles()
    for name, content in contents.items():
        files.add(name, content)
    files.write(directory)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != FILE_HASHES_NAME)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def test_write_replaces_only_generated_files(tmp_path):
    write_files(tmp_path, {"index.html": "1", "tables/stale.tex": "1", "tables/edited.tex": "1"})
    (tmp_path / "tables/edited.tex").write_text("by hand")
    (tmp_path / "tables/mine.tex").write_text("mine")
    write_files(tmp_path, {"index.html": "2"})
    assert read_files(tmp_path) == {
        "index.html": "2",
        "tables/edited.tex": "by hand",
        "tables/mine.tex": "mine",
    }


@pytest.mark.parametrize("previous_files", [{}, {"index.html": "1"}])
def test_write_rejects_conflicting_file_before_writing(tmp_path, previous_files):
    write_files(tmp_path, previous_files)
    (tmp_path / "index.html").write_text("my home page")
    with pytest.raises(InputError, match=r"overwrite index\.html .* --output"):
        write_files(tmp_path, {"a.csv": "2", "index.html": "2"})
    assert read_files(tmp_path) == {"index.html": "my home page"}


def test_write_recovers_from_interruption(tmp_path):
    write_files(tmp_path, {"a": "1", "z": "1"})
    (tmp_path / "blocked").write_text("a file at the path of a directory")
    with pytest.raises(OSError, match="blocked"):
        write_files(tmp_path, {"a": "2", "blocked/b": "2", "z": "2"})
    (tmp_path / "blocked").unlink()
    write_files(tmp_path, {"a": "3", "z": "3"})
    assert read_files(tmp_path) == {"a": "3", "z": "3"}


def test_stem_is_sanitized_and_unique():
    files = ReportFiles()
    names = ["../../Up", "up", "aspect=1.5", "50%_a&b", "é", "x" * 300]
    expected = ["t/up", "t/up-2", "t/aspect-1p5", "t/50-_a-b", "t/e", "t/" + "x" * 60]
    assert [files.reserve_stem("t", name) for name in names] == expected
    assert files.reserve_stem("t", "流形") != files.reserve_stem("t", "曲面")
