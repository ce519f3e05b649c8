from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np

import mlbench
from mlbench import Auto, Distances, Graph, Positive, Range
from mlbench.core.weights import (
    GaussianWeights,
    compute_default_bandwidth,
    compute_gaussian_weights,
    validate_bandwidth,
    widen_until_connected,
)
lazy from mlbench.geometry.local.bandwidth import select_consistent_bandwidth
lazy from mlbench.geometry.local.dimension import estimate_dimension

# Near the weight of the median point's last neighbour, 1/e.
_DEFAULT_FLOOR = 0.3


def _list_departures(parameters: Mapping[str, Any]) -> list[str]:
    departures = []
    if parameters["bandwidth"] == "consistency" and parameters["floor"] in ("auto", 0):
        departures.append("The bandwidth of least distortion is increased if it would disconnect outliers.")
    if parameters["floor"] == "auto" and parameters["bandwidth"] == "auto":
        departures.append(
            f"Except on a radius graph, no edge has a weight below {_DEFAULT_FLOOR}; the paper has floor=0."
        )
    elif parameters["floor"] not in ("auto", 0):
        departures.append("No edge has a weight below floor; the paper has floor=0.")
    return departures


@mlbench.kernel(
    search_space={"kernel.bandwidth_factor": "tag(log,interval(0.3,3))", "kernel.floor": "interval(0,0.5)"},
    departures=_list_departures,
)
def gaussian(
    distances: Distances,
    graph: Graph,
    *,
    bandwidth: Positive | Literal["auto", "consistency"] = "auto",
    bandwidth_factor: Positive = 1.0,
    floor: Annotated[float, Range(at_least=0, at_most=1)] | Auto = "auto",
) -> GaussianWeights:
    """Weight each edge by the heat kernel, exp(-d²/h²), with a lower bound.

    h = `bandwidth` is a length in the data's units. `auto` is a third of a radius graph's radius, and on
    other graphs the median distance to the last neighbour. `consistency` is the h at which the data's own
    dual Riemannian metric is nearest to the identity, in tangent spaces whose dimension it estimates.

    No weight is below `floor`, so that outliers stay attached and take no eigenvector. `auto` is 0.3 with
    `bandwidth`=auto on any graph but a radius graph, and otherwise 0. At `floor`=0, an automatic h that
    would disconnect outliers is increased to the length of the edge that reaches them.

    `bandwidth_factor` multiplies an automatic bandwidth, so that it can be tuned in any units.

    Cost: O(edges); about 30 times that for `consistency`.
    Reference: Belkin and Niyogi, 2003; Joncas, Meilă and McQueen, 2017.
    """
    if floor == "auto":
        floor = _DEFAULT_FLOOR if bandwidth == "auto" and graph.radius is None else 0.0
    is_automatic = isinstance(bandwidth, str)
    if bandwidth == "auto":
        bandwidth = bandwidth_factor * compute_default_bandwidth(graph)
    elif bandwidth == "consistency":
        if distances.name not in ("euclidean", "precomputed") or (points := distances.local_points) is None:
            raise mlbench.InputError(
                "kernel.bandwidth=consistency needs Euclidean tangent spaces, which this data does not give "
                f"under distance={distances.name}. Use kernel.bandwidth=auto, or a number."
            )
        dim = estimate_dimension(points)
        mlbench.record(tangent_dim=dim)
        bandwidth = bandwidth_factor * select_consistent_bandwidth(points, graph.matrix, dim)
    if floor == 0 and is_automatic:
        bandwidth = widen_until_connected(graph, graph.distances, bandwidth)
    elif floor == 0:
        validate_bandwidth(graph, graph.distances, bandwidth)
    mlbench.record(bandwidth=bandwidth, floor=floor)
    weights = np.maximum(compute_gaussian_weights(graph.distances, bandwidth), floor)
    return GaussianWeights(weights, np.full(graph.n, bandwidth), floor)
