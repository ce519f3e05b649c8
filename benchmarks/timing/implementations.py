"""Both sides of each call comparison. Each runs in its own process and imports only what it uses.

python -m timing.implementations DIRECTORY NAME OPTIONS
"""

import json
import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from timing.row import measure_median_seconds

K = 12
KERNEL_FLOOR = 0.3


def embed(data, **options):
    import mlbench

    return mlbench.embed(data["points"], **options).coordinates


def search_neighbors(data, **options):
    import mlbench

    mlbench.embedding(lambda graph: graph.indices.reshape(-1, K), name="neighbour_lists")
    return embed(data, embedding="neighbour_lists", dim=K, neighbors={"k": K, **options})


def score(data):
    import mlbench

    return list(mlbench.score(data["points"], data["coordinates"], ["neighborhood"]).values())


def score_defaults(data):
    import mlbench

    return list(mlbench.score(data["points"], data["coordinates"]).values())


def diagnose(data):
    import mlbench

    return [mlbench.diagnose(data["points"], data["coordinates"]).collapsed]


def select_eigenvectors(data, name):
    """Run only the selection plugin, on precomputed eigenvectors, as on datafold's side."""
    import mlbench
    from mlbench.core.plugins import registry

    inputs = {**data, "graph": mlbench.Graph.from_neighbors(data["indices"], data["distances"])}
    inputs |= {"dim": 2, "intrinsic_dim": 2, "distances": mlbench.Dataset(data["points"]).distances}
    plugin = registry.find_plugin("selection", name)
    return plugin.function(**{key: inputs[key] for key in plugin.inputs})


def read_csv(data):
    import mlbench

    return mlbench.sample("file", path=str(data["path"])).points


def read_csv_pandas(data):
    import pandas as pd

    return pd.read_csv(str(data["path"])).drop(columns="label")


def embed_sklearn(data, estimator, **options):
    from sklearn import manifold

    return getattr(manifold, estimator)(n_neighbors=K, n_jobs=-1, **options).fit_transform(data["points"])


def embed_sklearn_spectral(data, k, dim, alpha, **options):
    """Run a scikit-learn eigensolver on the same graph, kernel and normalisation as mlbench's."""
    from scipy import sparse
    from sklearn.manifold import spectral_embedding
    from sklearn.neighbors import kneighbors_graph

    weights = kneighbors_graph(data["points"], k, mode="distance", n_jobs=-1)
    weights.data = np.exp(-((weights.data / np.median(weights.data.reshape(-1, k).max(axis=1))) ** 2))
    weights = weights.maximum(weights.T)
    if alpha:
        scale = sparse.diags(np.ravel(weights.sum(axis=1)) ** -alpha)
        weights = scale @ weights @ scale
    return spectral_embedding(weights, n_components=dim, random_state=0, **options)


def _query_faiss(points):
    import faiss

    points = points.astype(np.float32)
    index = faiss.IndexFlatL2(points.shape[1])
    index.add(points)
    squares, indices = index.search(points, K + 1)
    return squares[:, 1:], indices[:, 1:]


def search_faiss(data):
    return _query_faiss(data["points"])[1]


def embed_faiss(data, alpha):
    """Solve mlbench's default kernel, with the fixed normalisation, by faiss and ARPACK."""
    from scipy import sparse
    from scipy.sparse.linalg import eigsh

    squares, indices = _query_faiss(data["points"])
    n = len(indices)
    kernel = np.maximum(np.exp(-squares.astype(float) / np.median(squares[:, -1])), KERNEL_FLOOR)
    weights = sparse.csr_array((kernel.ravel(), indices.ravel(), np.arange(n + 1) * K), shape=(n, n))
    weights = weights.maximum(weights.T)
    density_factors = weights.sum(axis=1) ** -alpha
    degree_factors = (density_factors * (weights @ density_factors)) ** -0.5
    scale = sparse.diags_array(density_factors * degree_factors)
    # mlbench's tolerance is 1e-8 of the Laplacian's eigenvalue, which is about 0.005 here.
    vectors = eigsh(scale @ weights @ scale, 3, which="LA", tol=5e-11, rng=0)[1]
    return vectors[:, 1::-1] * degree_factors[:, None]


def score_sklearn(data):
    from sklearn.manifold import trustworthiness

    pair = (data["points"], data["coordinates"])
    return [trustworthiness(*pair, n_neighbors=K), trustworthiness(*pair[::-1], n_neighbors=K)]


def score_zadu(data):
    from zadu import ZADU

    (scores,) = ZADU([{"id": "tnc", "params": {"k": K}}], data["points"]).measure(data["coordinates"])
    return [scores["trustworthiness"], scores["continuity"]]


def select_datafold(data, rows):
    from datafold.dynfold import LocalRegressionSelection

    vectors = np.insert(data["eigenvectors"], 0, 1.0, axis=1)  # it expects the constant vector first
    selection = LocalRegressionSelection(intrinsic_dim=2, n_subsample=rows or np.inf, random_state=0)
    return selection.fit(vectors).evec_indices_


def search_scipy(data):
    from scipy.spatial import cKDTree

    return cKDTree(data["points"]).query(data["points"], K + 1, workers=-1)[1][:, 1:]


def search_sklearn(data):
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=K, n_jobs=-1).fit(data["points"]).kneighbors(return_distance=False)


def search_pynndescent(data):
    from pynndescent import NNDescent

    return NNDescent(data["points"], n_neighbors=K + 1, n_jobs=1, random_state=0).neighbor_graph[0][:, 1:]


def embed_opentsne(data):
    from openTSNE import TSNE

    return TSNE(n_jobs=-1, random_state=0).fit(data["points"])


def embed_umap(data):
    from umap import UMAP

    return UMAP(random_state=0, compatibility_layout=True).fit_transform(data["points"])


def main(directory: Path, name: str, options: dict) -> None:
    warnings.simplefilter("ignore")
    implementation = globals()[name]
    implementation(dict(np.load(directory / "small.npz")), **options)  # imports and compilation
    data = dict(np.load(directory / "input.npz"))

    def run() -> float:
        started = time.perf_counter()
        output = implementation(data, **options)
        seconds = time.perf_counter() - started
        np.save(directory / "answer.npy", np.asarray(output))
        return seconds

    seconds = measure_median_seconds(run)
    # VmHWM is reset by exec, unlike getrusage's on Linux.
    status = Path("/proc/self/status")
    if status.exists():
        memory = 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    else:
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    (directory / "cost.json").write_text(json.dumps([seconds, memory]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
