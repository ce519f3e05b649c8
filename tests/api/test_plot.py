"""`mlbench.plot`, and the colours that it shares with the report."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import mlbench
from mlbench import Dataset, InputError
from mlbench.report.figures.colors import color_by_class, color_by_value, select_color_variables

POINTS = np.random.default_rng(0).normal(size=(60, 5))
CLASSES = np.repeat(["_b", "$a_{$", ""], 20)


def get_legend_texts(figure):
    return [text.get_text() for text in figure.subfigs[0].legends[0].get_texts()]


def test_classes_get_a_legend_that_matches_their_points():
    figure = mlbench.plot(Dataset.of(POINTS, target=CLASSES), POINTS[:, :2])
    figure.savefig(io.BytesIO(), format="png", dpi=30)  # the names are not parsed as mathematics
    assert get_legend_texts(figure) == ["$a_{$", "_b", "no label"]
    (dots,) = figure.axes[0].collections
    for handle, name in zip(figure.subfigs[0].legends[0].legend_handles, ["$a_{$", "_b", ""], strict=True):
        has_color = (dots.get_facecolors() == handle.get_color()).all(axis=1)
        assert sorted(dots.get_offsets()[has_color, 0]) == sorted(POINTS[name == CLASSES, 0])


@pytest.mark.parametrize(("dim", "panel_count"), [(1, 1), (2, 1), (3, 1), (4, 6)])
def test_more_than_three_coordinates_give_a_pairs_plot(dim, panel_count):
    figure = mlbench.plot(POINTS, POINTS[:, :dim], color=pd.Series([1, 2, None] * 20, dtype="Int64"))
    assert len(figure.axes) == panel_count
    assert get_legend_texts(figure) == ["1", "2", "no label"]


def test_torus_colours_are_continuous_across_the_seam():
    torus = mlbench.sample("torus", n=500)
    variables = select_color_variables(torus, np.arange(500))
    for variable, angles in zip(variables, torus.coordinates.T, strict=True):
        assert variable.colors[angles.argmin()] == pytest.approx(variable.colors[angles.argmax()], abs=0.05)
    degrees = color_by_value("angle", np.array([-170.0, 190, 10]), 360).indices
    assert degrees[0] == degrees[1] != degrees[2]


def test_smallest_classes_share_a_colour():
    variable = color_by_class("class", np.repeat(np.arange(25), np.arange(1, 26)))
    assert variable.class_names == (*map(str, range(5, 25)), "5 more")
    assert np.count_nonzero(variable.indices == 20) == 15


def test_sparse_data_is_coloured_by_its_principal_components():
    dense, compressed = (
        select_color_variables(Dataset.of(points), np.arange(60))[0].indices
        for points in (POINTS, sparse.csr_array(POINTS))
    )
    assert dense.tolist() == compressed.tolist()


@pytest.mark.parametrize(("color", "message"), [("bach", "batch"), ([1, 2], "each of the 60 rows")])
def test_invalid_color_is_refused(color, message):
    with pytest.raises(InputError, match=message):
        mlbench.plot(Dataset.of(POINTS, labels={"batch": CLASSES}), POINTS[:, :2], color)
