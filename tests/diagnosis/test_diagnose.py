import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import mlbench


def compute_harmonic(values, order=1):
    return np.cos(order * np.pi * values)


def format_summary(diagnosis):
    return " ".join(str(diagnosis).split())


@pytest.fixture(scope="module")
def strip():
    data = mlbench.sample("strip", n=1000, aspect=4.5)
    return data.points, *(data.coordinates / [4.5, 1]).T


@pytest.mark.parametrize("seed", range(7))
def test_verdict_matches_theory(seed):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "rep_verdicts.py"))
    for case in benchmark["evaluate_sample"](seed, max_n=2000):
        assert case.collapsed == case.given == case.estimated, case


def test_diagnose_reports_rep_and_its_remedy():
    data = mlbench.sample("strip", n=1000, aspect=4.5)
    embedding = mlbench.embed(data.points, "diffusion_maps")
    result = mlbench.diagnose(data.points, embedding)
    assert result.collapsed is True
    assert (result.intrinsic_dim, result.estimated, result.repeats) == (2, True, {2: (1,)})
    assert result.rank == mlbench.score(data.points, embedding, ["rep"])["rep_rank"]
    for phrase in ("Collapsed", "Coordinate 2 repeats coordinate 1", "all over", "selection=ies"):
        assert phrase in format_summary(result)


def test_each_repeat_is_traced_to_its_sources(strip):
    points, x, y = strip
    columns = [
        compute_harmonic(x),
        compute_harmonic(x, 2),
        compute_harmonic(y),
        compute_harmonic(y, 2),
        compute_harmonic(x) * compute_harmonic(y),
        np.ones(len(x)),
    ]
    result = mlbench.diagnose(points, np.column_stack(columns))
    assert result.collapsed is False
    assert result.repeats == {2: (1,), 4: (3,), 5: (1, 3)}
    assert result.constant == (6,)
    np.testing.assert_allclose(result.residuals, [1, 0, 1, 0, 0, 0], atol=0.08)


def test_a_random_coordinate_is_not_called_a_repeat(strip):
    points, x, _ = strip
    result = mlbench.diagnose(points, np.column_stack([x, np.random.default_rng(0).random(len(x))]))
    assert (result.collapsed, result.random, result.repeats) == (True, (2,), {})
    assert "REP" not in format_summary(result)


def test_diagnose_locates_the_collapsed_region(strip):
    points, x, y = strip
    result = mlbench.diagnose(points, np.column_stack([x, y * (x < 0.7)]))
    assert result.region.variable == "data column 1"
    np.testing.assert_allclose(result.region.ranges, [[0.7 * 4.5, 4.5]], atol=0.3)
    assert result.local_rank[x[result.rows] > 0.8].max() < 0.05
    assert np.median(result.local_rank[x[result.rows] < 0.5]) > 0.6


def test_diagnose_distinguishes_low_dim_from_rep():
    box = mlbench.sample("box", n=1500, dimension=3).points
    result = mlbench.diagnose(box, box[:, :2])
    assert (result.collapsed, result.intrinsic_dim) == (False, 3)
    assert "dim=2 is lower" in format_summary(result)
    assert (
        mlbench.diagnose(
            box, np.column_stack([compute_harmonic(box[:, 0]), compute_harmonic(box[:, 0], 2)])
        ).collapsed
        is True
    )


def test_sparse_data_has_no_verdict():
    data = mlbench.sample("strip", n=20, aspect=4.5)
    result = mlbench.diagnose(data.points, data.chart)
    assert (result.collapsed, result.rank, len(result.rows)) == (None, None, 0)
    assert "too sparse" in format_summary(result)
    assert json.loads(json.dumps(result.as_dict()))["collapsed"] is None


def test_duplicates_change_nothing_but_row_numbers(strip):
    points, x, y = strip
    chart = np.column_stack([x, y])
    once = mlbench.diagnose(points, chart)
    twice = mlbench.diagnose(np.repeat(points, 2, axis=0), np.repeat(chart, 2, axis=0))
    np.testing.assert_array_equal(twice.rows, 2 * once.rows)
    np.testing.assert_array_equal(twice.local_rank, once.local_rank)


def test_as_dict_is_plain_json(strip):
    points, x, y = strip
    record = mlbench.diagnose(points, np.column_stack([x, y * (x < 0.7), x**2])).as_dict()
    assert json.loads(json.dumps(record, allow_nan=False)) == record


@pytest.mark.parametrize("n", [1, 2, 3, 8])
def test_tiny_sample_has_no_verdict(square, n):
    assert mlbench.diagnose(square[:n], square[:n]).collapsed is None


def test_diagnose_rejects_invalid_input(square):
    with pytest.raises(mlbench.InputError, match="299 rows for 300 points"):
        mlbench.diagnose(square, square[1:])
    with pytest.raises(mlbench.InputError, match="NaN, first in row 0"):
        mlbench.diagnose(square, square * np.nan)
    for intrinsic_dim in (0, 1.5, 3):
        with pytest.raises(mlbench.InputError, match="intrinsic_dim"):
            mlbench.diagnose(square, square, intrinsic_dim)
