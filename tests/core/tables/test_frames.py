import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import mlbench

POINTS = mlbench.sample("strip", 120).points
CLASSES = np.arange(120) % 3
FRAME = (
    pd.DataFrame(POINTS)
    .add_prefix("x")
    .assign(frame=range(120), label=CLASSES, site=pd.Categorical(CLASSES * 5), note="a", flag=CLASSES > 0)
)


def test_frame_has_the_columns_of_its_file(tmp_path):
    frame = FRAME.drop(columns="site")
    frame.to_csv(tmp_path / "data.csv", index=False)
    expected = mlbench.sample("file", path=tmp_path / "data.csv")
    with pytest.warns(UserWarning, match=r"Left out: frame \(row counter\), label \(classes\)"):
        data = mlbench.Dataset.of(frame)
    assert np.array_equal(data.points, expected.points) and np.array_equal(data.points, POINTS)
    assert list(data.labels) == list(expected.labels) and np.array_equal(data.target, CLASSES)


@pytest.mark.filterwarnings("ignore:The DataFrame")
def test_functions_and_estimator_use_the_features_alone():
    expected = mlbench.embed(POINTS, "pca").coordinates
    assert np.array_equal(mlbench.embed(FRAME, "pca").coordinates, expected)
    assert mlbench.score(FRAME, expected, ["neighborhood"])["trustworthiness"] == pytest.approx(1)
    assert mlbench.intrinsic_dimension(FRAME) == mlbench.intrinsic_dimension(POINTS)
    estimator = mlbench.ManifoldEmbedding("pca").fit(FRAME)
    assert np.allclose(estimator.transform(FRAME[:3]), expected[:3])


@pytest.mark.filterwarnings("error")
def test_options_name_columns():
    data = mlbench.Dataset.of(FRAME, columns="x*", target="site", coordinates=["frame"])
    assert np.array_equal(data.points, POINTS) and data.coordinate_names == ("frame",)
    assert data.target[:3].tolist() == ["0", "5", "10"]
    matrix = sparse.csr_array(np.column_stack([POINTS, CLASSES]))
    data = mlbench.Dataset.of(matrix, target=-1)
    assert np.array_equal(data.points.toarray(), POINTS) and np.array_equal(data.target, CLASSES)


def test_sparse_frame_stays_sparse():
    frame = pd.DataFrame(POINTS).astype(pd.SparseDtype(float, 0.0)).assign(kind="a")
    assert np.array_equal(mlbench.Dataset.of(frame, exclude="kind").points.toarray(), POINTS)


@pytest.mark.parametrize("cells", [[1.5, None, 2], pd.array([1, None, 2]), ["1.5", "x", "2"]])
def test_invalid_cell_error_names_row_and_column(cells):
    with pytest.raises(mlbench.InputError, match=r"row 1 .*column y"):
        mlbench.Dataset.of(pd.DataFrame({"x": [0.5, 1, 3], "y": cells}))
