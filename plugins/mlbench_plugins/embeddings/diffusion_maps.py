from collections.abc import Mapping
from functools import cache, partial
from typing import Annotated, Any, Literal

import numpy as np

import mlbench
from mlbench import (
    Affinity,
    Auto,
    Distances,
    Graph,
    NonNegative,
    Operator,
    Range,
    Spectrum,
    graph_laplacian,
)
from mlbench_plugins.embeddings._normalization import (
    has_fixed_bandwidth,
    normalize_fixed_bandwidth,
    normalize_variable_bandwidth,
)
from mlbench_plugins.embeddings._out_of_sample import NewRowEdges, NystromMap
lazy from mlbench.geometry.distances.dispatch import get_tangent_points
lazy from mlbench.geometry.local.laplacian_scale import estimate_laplacian_scale, fit_interior_patches

# The sizes at which the patches are fitted during the solve. Fewer points mostly hold the GIL, and more would
# add the search's memory to the solver's peak.
_CONCURRENT_POINT_COUNTS = range(5_000, 100_001)


def _list_departures(parameters: Mapping[str, Any]) -> list[str]:
    departures: list[str] = []
    if parameters["scaling"] in ("auto", "inverse_sqrt") and parameters["time"] == "auto":
        departures.append(
            "Eigenvectors are scaled by 1/√λ, a commute-time scaling, and not by the paper's power of "
            "the random walk's eigenvalue (scaling=time)."
        )
    if parameters["scaling"] == "none":
        departures.append(
            "Eigenvectors have unit variance, and are not scaled by the paper's power of the random "
            "walk's eigenvalue (scaling=time)."
        )
    if parameters["normalization"] != "fixed":
        condition = (
            "Where the kernel's width varies, as on a k-NN graph, the"
            if parameters["normalization"] == "auto"
            else "The"
        )
        departures.append(
            f"{condition} normalisation is Berry and Harlim's (2016) and not the paper's "
            "(normalization=fixed). Its widths and densities are measured on the graph, smoothed and "
            "bounded, and alpha keeps Coifman and Lafon's limit."
        )
    return departures


@mlbench.embedding(
    search_space={"neighbors.k": "tag(log,int(interval(5,50)))", "embedding.alpha": "interval(0,1)"},
    spectral=True,
    departures=_list_departures,
)
def diffusion_maps(
    distances: Distances,
    graph: Graph,
    affinity: Affinity,
    intrinsic_dim: int,
    *,
    alpha: Annotated[float, Range(at_least=0, at_most=2)] = 1.0,
    normalization: Literal["auto", "fixed", "variable"] = "auto",
    scaling: Literal["auto", "inverse_sqrt", "time", "none"] = "auto",
    time: NonNegative | Auto = "auto",
) -> Operator:
    """Embed by the eigenvectors of a random walk that is normalised for the sampling density.

    With `normalization`=fixed, W = K / (qᵢqⱼ)^`alpha` for the row sums q of the kernel K; P is W with rows
    that sum to 1; and L = c (I - P). That assumes one kernel width everywhere, which a k-NN graph does not
    have. `variable` measures each point's width ρ and density, and divides row i of I - P by ρᵢ². `auto`
    is `fixed` if K is one function of distance that the graph does not truncate unevenly. In both cases
    c is measured from the gradient of φ₁, and with `alpha` = 1 the eigenvalues estimate Laplace-Beltrami's.

    `scaling` turns each φ, of variance 1, into a coordinate. `inverse_sqrt` gives φ/√λ, the commute-time
    scaling, which keeps the manifold's proportions. `time` gives the paper's |μ|^t φ, for the eigenvalue μ
    of P and t = `time` steps (`auto`: 1). `auto` is `inverse_sqrt`, unless `time` is given.

    Cost: about O(n^1.5) on a surface, for one sparse factorisation.
    Reference: Coifman and Lafon, 2006; Berry and Harlim, 2016.
    """
    if scaling == "auto":
        scaling = "inverse_sqrt" if time == "auto" else "time"
    if scaling != "time" and time != "auto":
        raise mlbench.InputError(f"embedding.time has no effect with scaling={scaling}. Use scaling=time.")
    step_count = 1.0 if time == "auto" else time
    mlbench.record(scaling=scaling, **({"time": step_count} if scaling == "time" else {}))

    if normalization == "auto":
        normalization = "fixed" if has_fixed_bandwidth(graph, affinity.matrix) else "variable"
    mlbench.record(normalization=normalization)
    chord_graph = graph.convert_lengths(distances.convert_to_chords)
    if normalization == "fixed":
        weights, masses, factors = normalize_fixed_bandwidth(affinity.matrix, alpha)
    else:
        weights, masses, factors = normalize_variable_bandwidth(
            chord_graph, affinity.matrix, alpha, intrinsic_dim
        )
    laplacian, degrees = graph_laplacian(weights)
    points = get_tangent_points(distances)
    get_patches = (
        None
        if points is None
        else cache(partial(fit_interior_patches, points, weights, masses, intrinsic_dim))
    )

    def scale_spectrum(walk_spectrum: Spectrum) -> Spectrum:
        if get_patches is None:  # the constant of an untruncated Gaussian kernel, from the mean squared step
            step_sums = np.add.reduceat(weights.data * chord_graph.matrix.data**2, weights.indptr[:-1])
            factor = 2 * intrinsic_dim / float(np.median(step_sums / masses))
        else:
            factor = estimate_laplacian_scale(get_patches(), weights, walk_spectrum.vectors[:, 0])
        values = walk_spectrum.values * factor
        scales = {
            "inverse_sqrt": values**-0.5,
            "time": abs(1 - walk_spectrum.values) ** step_count,
            "none": None,
        }[scaling]
        if scaling == "time" and abs(1 - walk_spectrum.values[0]) ** step_count < 1e-100:
            raise mlbench.InputError(
                f"The random walk is fully mixed after {step_count:g} steps. Lower embedding.time."
            )
        return Spectrum(values, walk_spectrum.vectors, scales, laplace_beltrami=points is not None)

    def create_map(walk_spectrum: Spectrum) -> NystromMap:
        return NystromMap(walk_spectrum, NewRowEdges(distances, graph), affinity, factors, masses / degrees)

    extend = None if affinity.widths is None else create_map
    remedy = "Raise kernel.bandwidth or lower embedding.alpha; if the graph is complete, lower neighbors.k."
    prepare = get_patches if graph.n in _CONCURRENT_POINT_COUNTS else None
    return Operator(
        laplacian, masses, scale_spectrum, nullity=0, remedy=remedy, extend=extend, prepare=prepare
    )
