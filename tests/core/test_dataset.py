"""A dataset's preprocessing, sparse storage, validation and row subsets."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler, normalize

import mlbench
from mlbench import Dataset, InputError
from mlbench.cli import main
from mlbench.store.arrays import read_value, write_value


@pytest.fixture(scope="module")
def counts():
    return np.random.default_rng(0).poisson(np.linspace(0, 2, 40), (80, 40)).astype(float)


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_matrix])
def test_steps_equal_scikit_learns_in_order(counts, convert):
    steps = ["normalize_rows", "log1p", "standardize", "pca:5"]
    scaler, pca = StandardScaler(), PCA(5)
    expected = pca.fit_transform(scaler.fit_transform(np.log1p(normalize(counts[:60]))))
    assert np.allclose(np.abs(Dataset.of(convert(counts[:60]), preprocess=steps).points), np.abs(expected))
    model = mlbench.ManifoldEmbedding("pca", 5, preprocess=steps).fit(convert(counts[:60]))
    expected = pca.transform(scaler.transform(np.log1p(normalize(counts[60:]))))
    assert np.allclose(np.abs(model.transform(convert(counts[60:]))), np.abs(expected))


def test_sparse_rows_stay_sparse_through_duplicates_storage_and_pca(counts):
    repeated = np.vstack([counts, counts[[3, 3, 7]]])
    data = Dataset.of(sparse.csr_array(repeated), preprocess="log1p", target=np.arange(83) % 2)
    file = io.BytesIO()
    write_value(file, data)
    stored = read_value(io.BytesIO(file.getvalue()))
    assert sparse.issparse(stored.distinct.points) and stored.preprocess == ("log1p",)
    assert stored.inverse[80:].tolist() == [3, 3, 7]
    expected = PCA(2).fit_transform(np.log1p(repeated))
    assert np.allclose(np.abs(mlbench.embed(stored, "pca").coordinates), np.abs(expected))


def test_sparse_standardization_keeps_the_distances(counts):
    data = Dataset.of(sparse.csr_array(counts), preprocess=["standardize"])
    assert np.allclose(pdist(data.points.toarray()), pdist(StandardScaler().fit_transform(counts)))


def test_a_distance_matrix_needs_an_explicit_distance(counts):
    matrix = cdist(counts, counts)
    with pytest.raises(InputError, match=r"distance=precomputed.*distance=euclidean"):
        mlbench.embed(matrix)
    assert np.array_equal(Dataset.of(matrix, distance="euclidean").points, matrix)


def test_duplicates_of_a_distance_matrix_are_merged_in_rows_and_columns(counts):
    rows = [0, 1, 0, 2]
    data = Dataset.of(cdist(counts[rows], counts[rows]), distance="precomputed")
    assert np.array_equal(data.distinct.points, cdist(counts[:3], counts[:3]))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.eye(3), {"distance": "cosin"}, "Did you mean cosine"),
        (np.eye(3), {"preprocess": ["pca:0"]}, "no step 'pca:0'"),
        (np.eye(3), {"distance": "precomputed"}, "zero diagonal"),
        (np.ones((3, 2)), {"distance": "precomputed"}, "square"),
        (np.tri(3, k=-1), {"distance": "precomputed"}, "symmetric"),
        (1 - np.eye(3), {"distance": "precomputed", "preprocess": "log1p"}, "needs features"),
        (np.tri(3, k=-1), {"distance": "cosine"}, "row 0 .* all zeros"),
        (np.tri(3), {"distance": "correlation"}, "row 2 .* constant"),
        (-np.eye(3), {"preprocess": "log1p"}, "above -1"),
        (sparse.eye(3), {"preprocess": "standardize", "distance": "cosine"}, "cannot center"),
        (sparse.diags([1, np.nan, 1]), {}, "row 1, column 1"),
        (np.eye(3), {"target": [1, 2]}, "one class per point"),
        (np.eye(3), {"coordinates": [1, 2, 3], "periods": [1, 2]}, "2 entries for 1"),
        (np.eye(3), {"coordinates": [1, 2, 3], "periods": [0]}, "positive"),
    ],
)
def test_invalid_arguments_name_their_cause(values, options, message):
    with pytest.raises(InputError, match=message):
        Dataset.of(values, **options)


def test_each_seed_gets_its_own_rows(counts, tmp_path):
    np.save(path := tmp_path / "distances.npy", matrix := cdist(counts, counts))
    first, again, second = (
        mlbench.sample("file", seed=seed, path=path, distance="precomputed", sample_size=30)
        for seed in (0, 0, 1)
    )
    assert len(set(first.rows)) == 30 and np.array_equal(first.points, matrix[np.ix_(first.rows, first.rows)])
    assert np.array_equal(first.rows, again.rows) and not np.array_equal(first.rows, second.rows)
    with pytest.raises(InputError, match="below the 80 available rows"):
        mlbench.sample("file", path=path, distance="precomputed", sample_size=80)


def test_subsets_are_one_data_set_whose_tables_state_the_overlap(counts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sparse.save_npz("counts.npz", sparse.csr_array(counts))
    options = ["manifold.path=counts.npz", "manifold.distance=cosine", "manifold.sample_size=60"]
    study = ["manifold=file", "embedding=pca,isomap", "seed=range(3)", "metrics=[neighborhood]", "jobs=1"]
    assert main(["run", *study, *options]) == 0
    assert main(["report", "--output", "report", "--pictured", "0"]) == 0
    tables = [pd.read_csv(path) for path in tmp_path.glob("report/tables/*.csv")]
    boards = [table for table in tables if "overlapping_subsets" in table and "rank" in table]
    assert max(map(len, boards)) == 2  # one row per method, not one per seed
    assert all(board["overlapping_subsets"].all() for board in boards)
    assert "overlapping subsets" in (tmp_path / "report/index.html").read_text()
    assert any("overlapping subsets" in path.read_text() for path in tmp_path.glob("report/tables/*.tex"))


@pytest.mark.parametrize("has_collisions", [False, True])
def test_distinct_rows_are_numbered_by_first_occurrence(monkeypatch, has_collisions):
    if has_collisions:
        monkeypatch.setattr("mlbench.validation.hash_rows", lambda points: points[:, 0] > 0)
    points = np.random.default_rng(0).integers(4, size=(60, 3)).astype(float)
    rows = list(map(tuple, points))
    distinct = list(dict.fromkeys(rows))
    data = mlbench.Dataset.of(points)
    assert data.first.tolist() == list(map(rows.index, distinct))
    assert data.inverse.tolist() == list(map(distinct.index, rows))


@pytest.mark.parametrize("column", [0, 1, 100, 199])
def test_wide_rows_that_differ_in_one_column_are_distinct(column):
    points = np.zeros((4, 200))
    points[:, column] = [1, 2, 1, 3]
    assert mlbench.Dataset.of(points).inverse.tolist() == [0, 1, 0, 2]
    points[2, column] = 4
    assert mlbench.Dataset.of(points).inverse is None
