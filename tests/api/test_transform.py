import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA, KernelPCA
from sklearn.manifold import Isomap, LocallyLinearEmbedding
from sklearn.neighbors import KNeighborsTransformer

import mlbench
from mlbench import ManifoldEmbedding

MAP_KEY = "embedding.out_of_sample"


@pytest.fixture(scope="module")
def rows():
    points = mlbench.sample("gaussian_bump", n=300).points * [1, 0.6, 1] + [1, 2, 6]
    return points[:250], points[250:]


def assert_same_map(model, reference, training, new, tolerance=1e-6):
    """Compare two transforms, up to the factor and offset of each axis that the training rows determine."""
    actual_training, expected_training = model.fit_transform(training), reference.fit_transform(training)
    actual, expected = model.transform(new), reference.transform(new)
    for axis in range(2):
        line = np.polyfit(expected_training[:, axis], actual_training[:, axis], 1)
        assert abs(actual[:, axis] - np.polyval(line, expected[:, axis])).max() < tolerance * actual.std()


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan", "precomputed", "graph"])
def test_isomap_equals_scikit_learn(rows, distance):
    training, new = rows
    if distance == "precomputed":
        training, new = cdist(training, training), cdist(new, training)
    elif distance == "graph":
        search, distance = KNeighborsTransformer(n_neighbors=11).fit(training), "precomputed"
        training, new = search.transform(training), search.transform(new)
    model = ManifoldEmbedding("isomap", neighbors={"k": 10}, distance=distance)
    assert_same_map(model, Isomap(n_neighbors=10, metric=distance), training, new)
    assert model.result_.chosen[MAP_KEY] == "landmark formula"


def test_landmark_isomap_with_every_landmark_equals_scikit_learn(rows):
    model = ManifoldEmbedding({"name": "landmark_isomap", "landmarks": 250}, neighbors={"k": 10})
    assert_same_map(model, Isomap(n_neighbors=10), *rows)


@pytest.mark.parametrize("name", ["isomap", "landmark_isomap", "kernel_pca"])
def test_the_landmark_formula_reproduces_training_coordinates(rows, name):
    result = mlbench.embed(rows[0], name)
    assert np.allclose(result.transform(rows[0]), result.coordinates, atol=1e-7)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_kernel_pca_with_duplicates_equals_scikit_learn(rows, convert):
    training = convert(np.vstack([rows[0], rows[0][:60]]))
    model = ManifoldEmbedding({"name": "kernel_pca", "bandwidth": 2.0})
    assert_same_map(model, KernelPCA(2, kernel="rbf", gamma=0.25), training, convert(rows[1]))


def test_classical_mds_of_distances_equals_pca(rows):
    model = ManifoldEmbedding("classical_mds", distance="precomputed").fit(cdist(rows[0], rows[0]))
    expected = PCA(2).fit(rows[0]).transform(rows[1])
    assert np.allclose(abs(model.transform(cdist(rows[1], rows[0]))), abs(expected))


def test_lle_equals_scikit_learn(rows):
    reference = LocallyLinearEmbedding(n_neighbors=10, eigen_solver="dense")
    assert_same_map(ManifoldEmbedding("lle", neighbors={"k": 10}), reference, *rows, tolerance=1e-4)


@pytest.mark.parametrize("laplacian", ["random_walk", "symmetric", "unnormalized", "diffusion"])
def test_nystrom_equals_the_dense_formula(rows, laplacian):
    training, new = rows
    method = "diffusion_maps" if laplacian == "diffusion" else "laplacian_eigenmaps"
    method = {"name": method} | ({} if laplacian == "diffusion" else {"laplacian": laplacian})
    model = ManifoldEmbedding(method, neighbors={"k": 249}, kernel={"bandwidth": 0.6}).fit(training)
    kernel, new_kernel = (np.exp(-cdist(part, training, "sqeuclidean") / 0.36) for part in rows)
    np.fill_diagonal(kernel, 0)
    degrees, vectors = kernel.sum(axis=1), model.embedding_

    def apply_operator(weights):
        weights = weights / degrees if laplacian == "diffusion" else weights
        sums = weights.sum(axis=1, keepdims=True)
        if laplacian == "unnormalized":
            return weights @ vectors / (sums - model.result_.eigenvalues)
        if laplacian == "symmetric":
            return weights / np.sqrt(sums * degrees) @ vectors
        return weights / sums @ vectors

    eigenvalues = np.vecdot(apply_operator(kernel).T, vectors.T) / np.vecdot(vectors.T, vectors.T)
    is_listed = new_kernel > new_kernel.min(axis=1, keepdims=True)
    assert np.allclose(model.transform(new), apply_operator(new_kernel * is_listed) / eigenvalues, atol=1e-3)


@pytest.mark.parametrize(
    ("kernel", "neighbors"),
    [
        ("gaussian", "knn"),
        ("gaussian", "radius"),
        ("constant", "knn"),
        ("self_tuning", "knn"),
        ("variable_bandwidth", "knn"),
        ("gaussian", {"k": 20, "symmetrize": "mutual"}),
    ],
)
def test_nystrom_gives_the_selected_cosines_of_a_strip(kernel, neighbors):
    @mlbench.selection
    def first_and_third():
        return [1, 3]

    points = np.random.default_rng(0).random((2000, 2)) * [2.5, 1]
    model = ManifoldEmbedding(
        "diffusion_maps", kernel=kernel, neighbors=neighbors, selection="first_and_third", intrinsic_dim=2
    )
    coordinates = model.fit(points[:1200]).transform(points)
    assert model.result_.chosen[MAP_KEY] == "Nyström"
    cosines = np.cos(np.pi * points / [2.5, 1])
    factors = np.vecdot(cosines[:1200].T, coordinates[:1200].T) / np.vecdot(
        cosines[:1200].T, cosines[:1200].T
    )
    squared_errors = (coordinates / factors - cosines) ** 2
    assert (squared_errors[1200:].mean(axis=0) < 1.3 * squared_errors[:1200].mean(axis=0)).all()
    assert squared_errors[1200:].mean() < 0.03


@pytest.mark.parametrize("name", ["isomap", "landmark_isomap", "laplacian_eigenmaps", "lle", "ltsa", "tsne"])
def test_transform_is_picklable_and_independent_of_the_batch(rows, name):
    if name == "tsne":
        pytest.importorskip("openTSNE")
        name = {"name": name, "iterations": 20}
    training, new = rows[0][:120], rows[1][:10]
    model = ManifoldEmbedding(name).fit(training)
    coordinates, restored = model.transform(new), pickle.loads(pickle.dumps(model))
    assert np.allclose(restored.transform(new[3:4]), coordinates[3:4], rtol=0, atol=1e-9)
    assert np.array_equal(restored.transform(training[:5]), model.embedding_[:5])


def test_tsne_equals_the_transform_of_opentsne(rows):
    library = pytest.importorskip("openTSNE")
    training, new = rows[0][:120], rows[1][:20]
    model = ManifoldEmbedding({"name": "tsne", "iterations": 20}).fit(training)
    affinities = library.affinity.PerplexityBasedNN(training, method="exact")
    reference = library.TSNEEmbedding(model.embedding_.copy(), affinities, negative_gradient_method="bh")
    actual, expected = model.transform(new), np.array(reference.transform(new))
    expected += model.embedding_[0] - np.array(reference[0])  # the library recentres the reference
    assert np.median(abs(actual - expected)) < 0.005 * expected.std()


@pytest.mark.parametrize("stage", [{"denoise": "local_pca"}, {"refinement": "isometric"}])
def test_the_map_follows_a_denoiser_or_a_refinement(rows, stage):
    model = ManifoldEmbedding("diffusion_maps", intrinsic_dim=2, **stage).fit(rows[0])
    assert model.result_.chosen[MAP_KEY] == "interpolation"
    assert np.allclose(model.transform(rows[0] + 1e-9), model.embedding_, atol=1e-6)


def test_a_plugins_transform_is_used_and_validated(rows):
    @mlbench.embedding
    def squares(points, *, column_count: int = 2):
        return mlbench.Embedding(points[:, :2] ** 2, transform=lambda new: new[:, :column_count] ** 2)

    assert np.allclose(ManifoldEmbedding("squares").fit(rows[0]).transform([[30, 40, 0]]), [[900, 1600]])
    with pytest.raises(mlbench.InputError, match="transform has 3 columns"):
        ManifoldEmbedding({"name": "squares", "column_count": 3}).fit(rows[0]).transform(rows[1])


def test_a_wrapped_estimators_transform_is_used(rows):
    mlbench.from_estimator(KernelPCA(kernel="poly", eigen_solver="dense"), "polynomial")
    model = pickle.loads(pickle.dumps(ManifoldEmbedding("polynomial").fit(rows[0])))
    expected = KernelPCA(2, kernel="poly", eigen_solver="dense").fit(rows[0]).transform(rows[1])
    assert np.allclose(model.transform(rows[1]), expected)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_inverse_transform_of_pca_equals_scikit_learn(rows, convert):
    training = np.vstack([rows[0], rows[0][:60]])
    model, reference = ManifoldEmbedding("pca").fit(convert(training)), PCA(2).fit(training)
    expected = reference.inverse_transform(reference.transform(rows[1]))
    assert np.allclose(model.inverse_transform(model.transform(convert(rows[1]))), expected)


def test_inverse_transform_undoes_preprocessing(rows):
    training, new = (part + 10 for part in rows)
    model = ManifoldEmbedding("pca", 3, preprocess=["log1p", "standardize", "pca:3"]).fit(training)
    assert np.allclose(model.inverse_transform(model.transform(new)), new)
    with pytest.raises(mlbench.InputError, match="2 columns"):
        model.inverse_transform(new[:, :2])


def test_inverse_transform_returns_to_a_curved_surface(rows):
    model = ManifoldEmbedding("ltsa").fit(rows[0])
    assert np.array_equal(model.inverse_transform(model.embedding_), rows[0])
    errors = np.linalg.norm(model.inverse_transform(model.transform(rows[1])) - rows[1], axis=1)
    assert errors.mean() < 0.2 * cdist(rows[1], rows[0]).min(axis=1).mean()
