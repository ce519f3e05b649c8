import itertools

import numpy as np
import pytest
from scipy.linalg import eigh

import mlbench
from mlbench.report.figures.colors import color_by_value
from mlbench.report.figures.diagnosis import plot_diagnosis
from mlbench.report.figures.embedding_plots import compute_ellipses
from mlbench.report.figures.projection import project_to_view, reduce_to_3d
from mlbench.report.figures.style import use_report_style
from mlbench.report.figures.sweep_plots import find_sweeps, find_theoretical_onsets, plot_sweep
from mlbench.report.figures.thumbnails import SIDE, render_thumbnail


def find_onsets(manifold, key, low, high, dim=2, **others):
    config = {"manifold": manifold, "n": 100, "dim": dim, **others}
    return find_theoretical_onsets(config, f"manifold.{key}", low, high)


def test_onset_on_strip_and_roll_is_aspect_two():
    assert find_onsets("strip", "aspect", 1.1, 15.5) == pytest.approx([2], rel=1e-5)
    assert find_onsets("strip", "aspect", 1.1, 15.5, dim=3) == pytest.approx([3], rel=1e-5)
    t = np.linspace(1.5 * np.pi, 4.5 * np.pi, 10_001)
    length = np.trapezoid(np.hypot(1, t), t)
    assert find_onsets("swiss_roll", "height", 5, 300) == pytest.approx([length / 2, 2 * length], rel=1e-5)


def test_onset_on_torus_matches_eigenvalue_crossing():
    (radius,) = find_onsets("torus", "major_radius", 1.2, 15.5, dim=3)
    theta, step = np.linspace(0, 2 * np.pi, 400, endpoint=False, retstep=True)
    rho, between = radius + np.cos(theta), radius + np.cos(theta + step / 2)
    difference = (np.roll(np.eye(400), 1, axis=1) - np.eye(400)) / step
    stiffness = difference.T @ (between[:, None] * difference)
    tube = eigh(stiffness, np.diag(rho), eigvals_only=True)[1]
    harmonic = eigh(stiffness + np.diag(4 / rho), np.diag(rho), eigvals_only=True)[0]
    assert harmonic == pytest.approx(tube, rel=1e-3)


def test_onsets_are_empty_without_theory():
    assert find_onsets("strip", "aspect", 1.1, 9, **{"manifold.hole": 0.5}) == []
    assert find_onsets("unknown", "aspect", 1.1, 9) == []


def test_sweep_lines_vary_only_in_swept_key(builder):
    for aspect in (1.5, 2.5):
        for k in (8, 12):
            builder.add("a", 0, aspect / k, config={"manifold.aspect": aspect, "embedding.k": k})
    builder.add("a", 0, 0.5, config={"manifold.aspect": 3.5, "embedding.k": 8}, code_version="edited")
    lines = {
        (sweep.key, sweep.label): {name: sorted(line) for name, line in sweep.lines.items()}
        for sweep in find_sweeps(builder.summarize())
    }
    assert lines == {
        ("manifold.aspect", "strip"): {"a k=8": [1.5, 2.5], "a k=12": [1.5, 2.5]},
        ("embedding.k", "strip aspect=1.5"): {"a": [8, 12]},
        ("embedding.k", "strip aspect=2.5"): {"a": [8, 12]},
    }


def test_labels_of_close_points_do_not_overlap(builder):
    for index, method in enumerate("abcdef"):
        for aspect, stress in ((1.5, 0.1 * index), (2.5, 0.9 + index / 1000)):
            builder.add(method, 0, stress, config={"manifold.aspect": aspect}, scores={"short_circuits": 1})
    study = builder.summarize()
    with use_report_style():
        figure = next(plot_sweep(study, find_sweeps(study)[0])).figure
        figure.draw_without_rendering()
    axes = figure.axes[0]
    labels = sorted((label for label in axes.texts if label.xy[0] == 2.5), key=lambda label: label.xy[1])
    boxes = [label.get_window_extent() for label in labels]
    assert len(boxes) == 6 and all(lower.y1 <= upper.y0 + 1 for lower, upper in itertools.pairwise(boxes))
    assert boxes[-1].y0 <= axes.bbox.y1 + 1 and boxes[-1].x1 <= axes.bbox.x1


def test_ellipse_axes_match_singular_values():
    rotation = np.array([[0.6, 0.8], [-0.8, 0.6]])
    jacobians = np.array([2 * rotation, rotation @ np.diag([0.5, 2]), np.diag([2.0, 0])])
    circle, upright, line = compute_ellipses(jacobians)
    assert np.linalg.norm(circle, axis=1) == pytest.approx(1)
    assert np.abs(upright).max(axis=0) == pytest.approx([0.25, 1])
    assert np.abs(line).max(axis=0) == pytest.approx([1, 0], abs=1e-12)


def test_views_keep_aspect_ratio_in_any_units(square):
    wide = square * [4, 1]
    assert np.ptp(project_to_view(wide * 1e-6 + 3), axis=0) == pytest.approx([1, 0.25, 0], abs=0.01)
    variables = [color_by_value("x", square[:, 0])]
    rows, columns = np.nonzero(np.asarray(render_thumbnail(wide, variables)))
    assert np.ptp(columns) / np.ptp(rows) == pytest.approx(4, rel=0.05)
    assert np.asarray(render_thumbnail(np.zeros((300, 1)), variables))[SIDE // 2, SIDE // 2]


def test_reduce_to_3d_matches_pca():
    points = np.random.default_rng(0).standard_normal((200, 40)) * 0.7 ** np.arange(40)
    expected = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)[:3]
    assert np.linalg.norm(reduce_to_3d(points), axis=0) == pytest.approx(expected)


def test_diagnosis_figure_labels_repeated_coordinate(tmp_path):
    points = np.random.default_rng(0).random((1000, 2)) * [4.5, 1]
    horseshoe = np.cos(np.pi * points[:, :1] / 4.5 * [1, 2])
    figure = plot_diagnosis(points, horseshoe, mlbench.diagnose(points, horseshoe, 2))
    figure.savefig(tmp_path / "plot.png")
    assert {"collapsed", "repeats 1"} <= {text.get_text() for text in figure.axes[0].texts}


def test_diagnosis_plot_marks_overlaps_and_tears():
    points = mlbench.sample("strip", n=800, aspect=6).points
    x, y = points[:, :2].T
    folded = np.column_stack([abs(x - 1.5) + 2 * (x > 4.5), y])
    figure = plot_diagnosis(points, folded, mlbench.diagnose(points, folded, 2))
    assert "overlapping, torn" in {text.get_text() for text in figure.axes[0].texts}
