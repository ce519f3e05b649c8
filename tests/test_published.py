"""Published results, from the shipped studies' own settings, without a store."""

import math

import pytest

from mlbench.pipeline.execute import evaluate_stages
from mlbench.pipeline.stages import build_pipeline
from mlbench.study.plugin_scope import isolate_plugins
from mlbench.study.prepare import prepare_study


def run_trials(study, *overrides, seed=0, where=lambda config: True):
    """Return one dict per trial, with its config, automatic choices and scores."""
    results = []
    with isolate_plugins():
        for request in prepare_study([f"study={study}", f"seed={seed}", *overrides]).requests.values():
            pipeline = build_pipeline(request.settings)
            if where(pipeline.config):
                values, chosen = evaluate_stages([pipeline.embedding, *pipeline.metrics.values()], {})
                results.append({**pipeline.config, **chosen})
                for stage in pipeline.metrics.values():
                    results[-1] |= values[stage]
    return results


def mark_mismatch(*values, reason):
    """Mark a case that differs from the paper; the test fails if it starts to match."""
    return pytest.param(*values, marks=pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


def test_goldberg_grid_collapses_at_39_rows_but_not_41():
    collapsed = {
        (trial["embedding"], trial["n"]): trial["rep_collapsed"] for trial in run_trials("goldberg_2008")
    }
    assert collapsed == {
        (method, 81 * rows): rows == 39
        for method in ("laplacian_eigenmaps", "diffusion_maps")
        for rows in (41, 39)
    }


CHEN_MEILA_DATASETS = {
    "D1": lambda config: config.get("manifold.hole") == 0,
    "D2": lambda config: bool(config.get("manifold.hole")),
    "D7": lambda config: config.get("manifold.major_radius") == 3,
}


@pytest.mark.parametrize(
    ("dataset", "seed", "published"),
    [
        ("D1", 0, [1, 7]),
        mark_mismatch("D1", 2, [1, 7], reason="selects [1, 8]"),
        ("D2", 0, [1, 4]),
        mark_mismatch("D7", 0, [1, 4, 5], reason="selects [1, 2, 4]"),
    ],
)
def test_ies_selects_sets_of_chen_and_meila(dataset, seed, published):
    (trial,) = run_trials("chen_meila_2019", "metrics=[]", seed=seed, where=CHEN_MEILA_DATASETS[dataset])
    assert trial["selection.selected"] == published


@pytest.mark.parametrize(("radius", "pair"), [(3, [7, 8]), (5, [11, 12]), (10, [15, 16])])
def test_residuals_find_dsilvas_pair_round_the_tube_within_one_index(radius, pair):
    (torus,) = run_trials(
        "dsilva_2018", "metrics=[]", where=lambda config: config.get("manifold.major_radius") == radius
    )
    assert torus["selection.selected"][:2] == [1, 2]
    assert torus["selection.selected"][2:] == pytest.approx(pair, abs=1)


@pytest.fixture(scope="module")
def trustworthiness():
    results = run_trials("van_der_maaten_2009", "neighbors.k=12")
    return {trial["embedding"]: trial["trustworthiness"] for trial in results}


@pytest.mark.parametrize(
    ("method", "published"),
    [("pca", 0.88), mark_mismatch("isomap", 0.99, reason="scores 1.00"), ("lle", 1.0), ("ltsa", 1.0)],
)
def test_trustworthiness_rounds_to_value_of_van_der_maaten(trustworthiness, method, published):
    assert round(trustworthiness[method], 2) == published


def test_isomap_trustworthiness_is_at_least_value_of_van_der_maaten(trustworthiness):
    assert trustworthiness["isomap"] >= 0.99


def test_only_alpha_1_maps_an_unevenly_sampled_curve_to_a_circle():
    biased, corrected = run_trials("coifman_lafon_2006", "metrics=[roundness]")
    assert corrected["radius_spread"] < 0.03 < 0.1 < biased["radius_spread"]


def test_the_metric_corrects_a_quarter_circle_in_every_embedding():
    lengths = [
        trial["corrected_length"] for trial in run_trials("perrault_joncas_2013", "metrics=[quarter_circle]")
    ]
    assert lengths == pytest.approx([math.pi / 2] * 3, rel=0.05)
