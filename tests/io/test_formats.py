import bz2
import gzip
import lzma
from compression import zstd

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import io, sparse
from scipy.spatial.distance import cdist

import mlbench
from mlbench.core.recording import collect_recorded_values
from mlbench.io.read_dataset import read_dataset
from mlbench.study.config.overrides import parse_single_trial

POINTS = np.random.default_rng(0).normal(size=(40, 3)).round(6)
FRAME = pd.DataFrame(POINTS, columns=["x", "y", "z"])
CLASSES = np.arange(40) % 3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.csv"


def read_with_description(path, **options):
    with collect_recorded_values() as chosen:
        return read_dataset(path, **options), chosen["reading"]


ID_COLUMNS = {
    "some": [f"#{row}" if row % 4 == 0 else f"s{row}" for row in range(40)],
    "all": [f"#{row}" for row in range(40)],
    "among integers": [f"#{row}" if row % 4 == 0 else str(row) for row in range(40)],
    "words": [f"#tag{row}" if row > 30 else f"tag{row}" for row in range(40)],
    "leading zeros": [f"{row:03}" for row in range(40)],
    "long": [str(10**20 + 10**6 * row) for row in range(40)],
}


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("kind", ID_COLUMNS)
def test_ids_are_labels_as_written(path, kind, separator):
    text = FRAME.assign(id=ID_COLUMNS[kind])[["id", *FRAME]].to_csv(index=False, sep=separator)
    path.write_text(f"# a comment\n{text}#the end\n")
    data = read_dataset(path)
    assert np.array_equal(data.points, POINTS) and data.labels["id"].tolist() == ID_COLUMNS[kind]


def test_skipped_rows_are_named(path):
    path.write_text("x,y\n,\n1.5,2\n\n,\n#3.5,4\n5.5,7\n,\n")
    data, description = read_with_description(path)
    assert data.points.tolist() == [[1.5, 2], [5.5, 7]]
    assert "every value is missing: lines 2, 5." in description and "comment: line 6." in description


@pytest.mark.parametrize("name", ["label", "Target", "CLASS", "cluster"])
@pytest.mark.parametrize("classes", [CLASSES, CLASSES * 1.0, np.array(["a", "b", "none"])[CLASSES]])
def test_class_column_is_the_target(path, name, classes):
    FRAME.assign(**{name: classes}).to_csv(path, index=False)
    data = read_dataset(path)
    assert np.array_equal(data.points, POINTS) and data.target.tolist() == classes.tolist()


def test_class_column_is_a_feature_if_named_or_fractional(path):
    FRAME.assign(label=CLASSES, target=CLASSES + 0.5).to_csv(path, index=False)
    assert np.array_equal(read_dataset(path).points[:, 3:].ravel(), CLASSES + 0.5)
    data = read_dataset(path, columns=["x", "label"], exclude="z")
    assert np.array_equal(data.points[:, 1], CLASSES)


def test_ambiguous_target_needs_the_option(path):
    frame = FRAME.assign(label=CLASSES, cluster=CLASSES % 2, batch=CLASSES[::-1])
    frame.to_csv(path, index=False)
    data, description = read_with_description(path)
    assert data.target is None and "manifold.target" in description
    data = read_dataset(path, target="batch")
    assert np.array_equal(data.points, POINTS) and np.array_equal(data.target, CLASSES[::-1])
    FRAME.assign(label=["", *CLASSES[1:]]).to_csv(path, index=False)
    data, description = read_with_description(path)
    assert np.array_equal(data.points, POINTS) and data.target[:2].tolist() == ["", "1"]
    assert "1 row unlabelled" in description


@pytest.mark.parametrize("classes", [CLASSES, np.array(["a", "bb", "c"])[CLASSES]])
def test_target_names_an_array(tmp_path, classes):
    np.savez(tmp_path / "data.npz", X=POINTS, y=classes)
    io.savemat(tmp_path / "data.mat", {"X": POINTS, "y": classes})
    for name in ("data.npz", "data.mat"):
        data = read_dataset(tmp_path / name, target="y")
        assert np.array_equal(data.points, POINTS) and data.target.tolist() == classes.tolist()


def test_sparse_formats_stay_sparse(tmp_path):
    dense = POINTS * (POINTS > 0)
    sparse.save_npz(tmp_path / "data.npz", sparse.csc_array(dense))
    io.mmwrite(tmp_path / "data.mtx", sparse.coo_array(dense))
    (tmp_path / "data.mtx.gz").write_bytes(gzip.compress((tmp_path / "data.mtx").read_bytes()))
    for name in ("data.npz", "data.mtx", "data.mtx.gz"):
        assert np.array_equal(read_dataset(tmp_path / name).points.toarray(), dense)
        assert np.array_equal(read_dataset(tmp_path / name, transpose=True).points.toarray(), dense.T)
        data = read_dataset(tmp_path / name, coordinates=0)
        assert np.array_equal(data.points.toarray(), dense[:, 1:])
        assert np.array_equal(data.coordinates, dense[:, :1])


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_compressed_text_is_read(tmp_path, suffix, module):
    path, content = tmp_path / f"data.csv.{suffix}", module.compress(FRAME.to_csv().encode())
    path.write_bytes(content)
    assert np.array_equal(read_dataset(path).points, POINTS)
    path.write_bytes(content[:100])
    with pytest.raises(mlbench.InputError, match="corrupt"):
        read_dataset(path)


def test_zip_of_one_file_is_read(tmp_path):
    FRAME.to_csv(tmp_path / "data.csv.zip")
    assert np.array_equal(read_dataset(tmp_path / "data.csv.zip").points, POINTS)


def test_workbook_follows_the_text_rules(tmp_path):
    path, workbook = tmp_path / "data.xlsx", openpyxl.Workbook()
    for row in [["My title"], [], [None, "x", "y", "z", "class"]]:
        workbook.active.append(row)
    for point, label in zip(POINTS.tolist(), CLASSES, strict=True):
        workbook.active.append([None, *point, f"kind {label}"])
    notes = workbook.create_sheet("Notes", 1)
    notes.append(["Year", 2020])
    workbook.save(path)
    data = read_dataset(path)
    assert np.array_equal(data.points, POINTS) and data.target[1] == "kind 1"
    notes["A1"], workbook.active["C9"] = 1, None
    workbook.save(path)
    with pytest.raises(mlbench.InputError, match="several sheets: Sheet, Notes"):
        read_dataset(path)
    with pytest.raises(mlbench.InputError, match=r"line 9 .*column y, is empty"):
        read_dataset(path, key="Sheet")


def test_transposed_table_keeps_its_names(path):
    cells = [f"cell{row}" for row in range(40)]
    FRAME.assign(cluster=CLASSES).set_axis(cells).T.rename_axis("gene").to_csv(path)
    data = read_dataset(path, transpose=True, exclude="z")
    assert np.array_equal(data.points, POINTS[:, :2]) and np.array_equal(data.target, CLASSES)
    assert data.labels["name"].tolist() == cells


@pytest.mark.parametrize("options", [{}, {"index": False}, {"index": False, "header": False}])
def test_booleans_are_features_if_no_column_is_numeric(path, options):
    (FRAME > 0).to_csv(path, **options)
    assert np.array_equal(read_dataset(path).points, POINTS > 0)


@pytest.mark.parametrize("corner", [None, "sample"])
@pytest.mark.parametrize("names", [["id", "class", *"abcdefghij"], range(12), np.arange(12) * 35 % 97])
def test_precomputed_matrix_with_names_is_read(path, names, corner):
    distances = cdist(np.arange(12)[:, None], np.arange(12)[:, None]).astype(int)
    pd.DataFrame(distances, names, names).to_csv(path, index_label=corner)
    assert np.array_equal(read_dataset(path, distance="precomputed").points, distances)


@pytest.mark.parametrize("name", ["data (1).npy", "data(1).npy", "[old] Ann's data.csv"])
def test_path_needs_no_inner_quotes(name):
    assert parse_single_trial([f"manifold.path={name}"]) == {"manifold": {"path": name}}
