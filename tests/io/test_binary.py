import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import mlbench

POINTS = np.random.default_rng(0).normal(size=(20, 3))
ARCHIVES = {".npz": lambda path, arrays: np.savez_compressed(path, **arrays), ".mat": io.savemat}


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_file(path, **options):
    return mlbench.sample("file", path=path, **options)


def test_npy_of_any_shape_is_read():
    for array, options in [
        (POINTS, {}),
        (np.asfortranarray(POINTS), {}),
        (POINTS.astype(">f8"), {}),
        (POINTS.T, {"transpose": True}),
        (POINTS.reshape(20, 3, 1), {}),
        (np.rec.fromarrays([*POINTS.T, ["a"] * 20], names="x,y,z,kind"), {}),
    ]:
        np.save("data.npy", array)
        assert np.array_equal(read_file("data.npy", **options).points, POINTS)
    np.save("data.npy", np.arange(20, dtype=np.uint8))
    assert read_file("data.npy").points.tolist() == [[row] for row in range(20)]


@pytest.mark.parametrize("suffix", ARCHIVES)
def test_archive_of_several_arrays_requires_key(suffix):
    path = f"data{suffix}"
    ARCHIVES[suffix](path, {"X": POINTS})
    assert np.array_equal(read_file(path).points, POINTS)
    ARCHIVES[suffix](path, {"X": POINTS, "t": POINTS[:, 0], "few": POINTS[:4, :2]})
    with pytest.raises(mlbench.InputError, match=r"X \(20, 3\), t .*few \(4, 2\).*manifold.key=X"):
        read_file(path)
    with pytest.raises(mlbench.InputError, match="no array Y"):
        read_file(path, key="Y")
    with pytest.raises(mlbench.InputError, match="few has 4 rows and X has 20"):
        read_file(path, key="X", coordinates="few")
    data = read_file(path, key="X", coordinates="t")
    assert np.array_equal(data.points, POINTS) and np.array_equal(data.coordinates, POINTS[:, :1])


def test_matlab_reads_sparse_and_rejects_struct_and_hdf5(tmp_path):
    io.savemat("data.mat", {"S": sparse.csc_array(POINTS), "options": {"k": 3}})
    assert np.array_equal(read_file("data.mat", key="S").points.toarray(), POINTS)
    with pytest.raises(mlbench.InputError, match="struct"):
        read_file("data.mat", key="options")
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400))
    with pytest.raises(mlbench.InputError, match="-v7"):
        read_file("new.mat")


def test_parquet_excludes_index_and_string_columns():
    frame = pd.DataFrame(POINTS, columns=["x", "y", "z"], index=np.arange(20) ** 2).rename_axis("when")
    frame.assign(kind=pd.Categorical(["a", "b"] * 10), flag=True).to_parquet("data.parquet")
    data = read_file("data.parquet")
    assert np.array_equal(data.points, POINTS) and data.labels["kind"][:2].tolist() == ["a", "b"]
    pd.DataFrame({"vector": list(POINTS), "t": POINTS[:, 0]}).to_parquet("data.parquet")
    assert np.array_equal(read_file("data.parquet", columns="vector").points, POINTS)


def test_missing_value_error_names_row_and_column():
    pd.DataFrame({"x": [1.5, 2.5, 3.5], "y": pd.array([1, None, 3], dtype="Int64")}).to_parquet(
        "data.parquet"
    )
    with pytest.raises(mlbench.InputError, match=r"row 1 .*column y"):
        read_file("data.parquet")
    np.save("data.npy", [[1, 2], [3, 4], [5, np.inf]])
    with pytest.raises(mlbench.InputError, match=r"row 2 .*column 1.*infinity"):
        read_file("data.npy")


class FileCreatingPickle:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize("name", ["objects.npy", "objects.npz", "raw.npy", "raw.pkl"])
def test_pickle_is_never_loaded(tmp_path, name):
    np.save("objects.npy", np.array([FileCreatingPickle()]))
    np.savez("objects.npz", np.array([FileCreatingPickle()]))
    for raw in ("raw.npy", "raw.pkl"):
        (tmp_path / raw).write_bytes(pickle.dumps(FileCreatingPickle()))
    with pytest.raises(mlbench.InputError, match="never loaded"):
        read_file(name)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("name", ["data.npy", "data.npz", "data.mat", "data.parquet", "data.csv.gz"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.1, 0.3, 0.9])
def test_truncated_file_raises(tmp_path, name, fraction):
    np.save("data.npy", POINTS)
    np.savez("data.npz", POINTS)
    io.savemat("data.mat", {"X": POINTS})
    pd.DataFrame(POINTS).add_prefix("x").to_parquet("data.parquet")
    np.savetxt("data.csv.gz", POINTS)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(mlbench.InputError, match=name):
        read_file(name)


def test_unsupported_input_raises(tmp_path):
    np.save("complex.npy", POINTS * 1j)
    np.save("scalar.npy", 3.0)
    pd.DataFrame({"x": np.zeros(0)}).to_parquet("empty.parquet")
    for name in ("book.xls", "book.xlsx", "cells.h5ad", "data.h5", "data.npy.gz"):
        (tmp_path / name).touch()
    for path, message in {
        "complex.npy": "complex",
        "scalar.npy": "shape",
        "empty.parquet": "no rows",
        "book.xls": "Save it as CSV",
        "book.xlsx": "corrupt",
        "cells.h5ad": "anndata.read_h5ad",
        "data.h5": "h5py.File",
        "data.npy.gz": "Decompress",
        "absent.csv": "no such file",
        ".": "directory",
    }.items():
        with pytest.raises(mlbench.InputError, match=message):
            read_file(path)


@pytest.mark.filterwarnings("error")
def test_integer_columns_that_wrap_around_are_features():
    phase = np.arange(300).astype(np.uint8)
    pd.DataFrame({"step": np.arange(300), "phase": phase, "bit": phase % 2}).to_parquet("a.parquet")
    np.testing.assert_array_equal(read_file("a.parquet").points, np.column_stack([phase, phase % 2]))
