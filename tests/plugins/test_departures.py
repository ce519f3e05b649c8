import itertools

import numpy as np
import pytest

import mlbench
from mlbench.cli import main
from mlbench.geometry.neighbors.search import query_knn
from mlbench.pipeline.settings import bind_plugin


@pytest.mark.parametrize(
    ("kind", "name", "keyword", "published_parameters"),
    [
        ("embedding", "diffusion_maps", "commute-time", {"scaling": "time"}),
        ("embedding", "diffusion_maps", "commute-time", {"time": 2}),
        ("embedding", "diffusion_maps", "Harlim", {"normalization": "fixed"}),
        ("kernel", "gaussian", "floor=0", {"floor": 0}),
        ("embedding", "hessian_lle", "reg=0", {"reg": 0}),
        ("selection", "ies", "Three rules", {"rule": "published"}),
        ("selection", "residual", "40 nearest", {"width": 0.333}),
    ],
)
def test_departures_depend_on_parameters(kind, name, keyword, published_parameters, capsys):
    assert main(["list", name]) == 0
    assert keyword in capsys.readouterr().out.partition("Departures from the reference")[2]
    published = bind_plugin(kind, {"name": name, **published_parameters})
    assert keyword not in " ".join(published.plugin.departures(published.parameters))


def select_by_definition(points, spectrum):
    """Apply Chen and Meilă's criterion to each pair {1, k}, on a descending grid of ζ."""
    patches = np.column_stack([np.arange(len(points)), query_knn(points, 12)[0]])
    local = (spectrum.coordinates / spectrum.coordinates.std(axis=0))[patches]
    tangents = np.linalg.svd(local - local.mean(axis=1, keepdims=True), full_matrices=False)[2][:, :2].mT
    sets = np.array(list(itertools.product([0], range(1, local.shape[2]))))
    blocks = tangents[:, sets]
    volumes = np.log(np.abs(np.linalg.det(blocks)) / np.linalg.norm(blocks, axis=2).prod(axis=2))
    leave_one_out = volumes.sum(axis=0) - volumes
    pointwise_best = leave_one_out[np.arange(len(points)), volumes.argmax(axis=1)]
    for zeta in np.logspace(5, -5, 2000):
        best = np.argmax(volumes.mean(axis=0) - zeta * spectrum.eigenvalues[sets].sum(axis=1))
        if np.percentile(pointwise_best - leave_one_out[:, best], 75) <= 0:
            return tuple(sets[best] + 1)
    return None


@pytest.mark.parametrize("candidates", [3, 12, 24])
@pytest.mark.parametrize("aspect", [1.5, 4.5, 8.5])
def test_published_ies_maximises_the_papers_criterion(aspect, candidates):
    data = mlbench.sample("strip", n=500, aspect=aspect)
    selection = {"name": "ies", "rule": "published", "candidates": candidates}
    expected = select_by_definition(data.points, mlbench.embed(data, "diffusion_maps", dim=candidates))
    assert mlbench.embed(data, "diffusion_maps", selection=selection).selected == expected
