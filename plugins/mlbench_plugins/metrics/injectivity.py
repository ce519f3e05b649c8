from typing import Any

import mlbench
from mlbench import Array, Score
from mlbench_plugins.metrics._neighborhoods import data_neighborhoods as data_neighborhoods
lazy from mlbench.geometry.rep.injectivity import measure_injectivity
lazy from mlbench.geometry.rep.neighborhoods import Neighborhoods


@mlbench.metric(scores={"overlap_fraction": Score(0, 1, "lower"), "tear_fraction": Score(0, 1, "lower")})
def injectivity(coordinates: Array, data_neighborhoods: dict[str, Any] | None) -> dict[str, float]:
    """Measure whether the embedding superimposes distant regions, or separates neighbours.

    `overlap_fraction` is the fraction of each point's 6 nearest neighbours in the embedding that are distant
    in the data: beyond its nearest 100 points along the neighbour graph, which is three neighbourhood radii
    on a surface. A sheet folded in half scores about 0.4. `tear_fraction` is the fraction of points with one
    of their 6 nearest neighbours in the data more than 5 median edge lengths away in the embedding. A cut
    cylinder scores about 0.03. Tables mark an overlap above 0.05 and a tear above 0.01.

    The embedding is whitened within neighbourhoods, so no invertible linear map changes either score. A
    synthetic manifold is evaluated on its clean geometry. The scores are absent below 32 distinct points.

    Cost: the per-sample graph of `rep`; then a search of 512 rows.
    Reference: mlbench's own.
    """
    if data_neighborhoods is None:
        return {}
    result = measure_injectivity(Neighborhoods(**data_neighborhoods), coordinates)
    return {"overlap_fraction": result.overlap_fraction, "tear_fraction": result.tear_fraction}
