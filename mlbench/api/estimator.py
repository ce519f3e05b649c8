"""The stages of `mlbench.embed` as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from mlbench.api import stages as api
from mlbench.api.reconstruction import reconstruct_points
from mlbench.core.dataset import Dataset
from mlbench.core.dataset_fields import DistanceName, validate_points
from mlbench.core.plugins.kinds import METHOD_GROUPS
from mlbench.core.preprocessing import fit_preprocessor, parse_steps
from mlbench.core.tables.frames import select_feature_indices, take_columns
from mlbench.core.transforms import MAP_KEY
from mlbench.errors import InputError
from mlbench.pipeline.out_of_sample import OutOfSampleMap
from mlbench.pipeline.settings import StageSpec, bind_plugin, split_spec
from mlbench.validation import Array, Matrix, validate_matrix, validate_sparse_matrix


class ManifoldEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Any embedding plugin, with the stages before and after it, as a scikit-learn transformer.

    Each stage is a plugin name, or a dict of parameters with an optional `name`. `set_params` accepts
    nested keys, such as `embedding__alpha` and `neighbors__k`.

    Args:
        embedding: The embedding method; None for the default.
        dim: The number of output coordinates.
        seed: The seed of all random stages.
        intrinsic_dim: The manifold's dimension; None to estimate it.
        denoise, neighbors, kernel, selection, refinement: The other stages, as for `embed`.
        distance, preprocess: The data's distance and preprocessing, as for `Dataset.of`.

    Attributes:
        embedding_: The fitted coordinates, n x dim.
        result_: The `Embedding` that `embed` returned, whose `chosen` also names the out-of-sample map.
    """

    def __init__(
        self,
        embedding: StageSpec = None,
        dim: int = 2,
        *,
        seed: int = 0,
        intrinsic_dim: int | None = None,
        denoise: StageSpec = None,
        neighbors: StageSpec = None,
        kernel: StageSpec = None,
        selection: StageSpec = None,
        refinement: StageSpec = None,
        distance: DistanceName | None = None,
        preprocess: Sequence[str] | str | None = None,
    ) -> None:
        self.embedding = embedding
        self.dim = dim
        self.seed = seed
        self.intrinsic_dim = intrinsic_dim
        self.denoise = denoise
        self.neighbors = neighbors
        self.kernel = kernel
        self.selection = selection
        self.refinement = refinement
        self.distance = distance
        self.preprocess = preprocess

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; if `deep`, also each stage's, as `stage__name`."""
        parameters: dict[str, Any] = super().get_params(deep=False)
        if not deep:
            return parameters
        for kind in METHOD_GROUPS:
            try:
                choice = bind_plugin(kind, parameters[kind])
            except InputError:
                continue  # `fit` raises the error
            nested = choice.parameters if choice else {}
            parameters.update({f"{kind}__{name}": value for name, value in nested.items()})
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters, including nested ones such as `neighbors__k`, and return the estimator."""
        prefixes = tuple(f"{kind}__" for kind in METHOD_GROUPS)
        nested = {key: parameters.pop(key) for key in list(parameters) if key.startswith(prefixes)}
        super().set_params(**parameters)
        for key, value in nested.items():
            kind, _, name = key.partition("__")
            spec = getattr(self, kind)
            # A new dict, as the old one may be the caller's.
            stage_parameters = spec if isinstance(spec, Mapping) else {"name": split_spec(kind, spec)[0]}
            setattr(self, kind, {**stage_parameters, name: value})
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X` (n x D, dense or sparse) and return the estimator. `y` is ignored."""
        matrix, distance = validate_points(self._validate_input(X, is_fitting=True), self.distance)
        self._is_sparse = sparse.issparse(matrix)
        points, self._preprocessor = fit_preprocessor(matrix, parse_steps(self.preprocess), distance)
        data = Dataset.of(points, distance=distance)
        stages = self.get_params(deep=False)
        del stages["distance"], stages["preprocess"]
        result = api.embed(data, **stages)
        self._data, self._distance, self._map = data, distance, OutOfSampleMap(data, result)
        self.result_ = replace(result, chosen={**result.chosen, MAP_KEY: self._map.name})
        self.embedding_ = result.coordinates
        self._n_features_out = self.embedding_.shape[1]
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Embed the rows of `X` (n x D) and return their coordinates (n x dim). `y` is ignored."""
        return self.fit(X).embedding_.copy()

    def transform(self, X: Any) -> Array:
        """Return coordinates (m x dim) for the rows of `X` (m x D), each independently of the others.

        A method applies its own map if it has one; others interpolate between the nearest training points.
        Those keep their fitted coordinates. With `distance="precomputed"`, `X` holds the distances (m x n)
        to them.
        """
        check_is_fitted(self, "embedding_")
        queries = self._validate_input(X, is_fitting=False)
        if self._distance == "precomputed":
            if sparse.issparse(queries) != self._is_sparse or queries.min() < 0:
                raise InputError(
                    "With distance=precomputed, X must hold non-negative distances to the training points, "
                    f"as a {'sparse' if self._is_sparse else 'dense'} matrix like the one that was fitted."
                )
        elif sparse.issparse(queries) != self._is_sparse:
            queries = sparse.csr_array(queries) if self._is_sparse else queries.toarray()
        return self._map(self._preprocessor(queries))

    def inverse_transform(self, X: Any) -> Array:
        """Return dense features (m x D), in the units before `preprocess`, for coordinates `X` (m x dim).

        A linear method applies its pseudoinverse. Others interpolate the nearest training points.
        """
        check_is_fitted(self, "embedding_")
        if self._distance == "precomputed":
            raise InputError("inverse_transform needs features, and distance=precomputed has none.")
        coordinates = validate_matrix(np.asarray(X), "X")
        if coordinates.shape[1] != self._n_features_out:
            raise InputError(
                f"X has {coordinates.shape[1]} columns. Pass coordinates with {self._n_features_out}."
            )
        return self._preprocessor.invert(
            reconstruct_points(self._map, self._data.distinct.points, coordinates)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.distance == "precomputed"
        return tags

    def _validate_input(self, X: Any, is_fitting: bool) -> Matrix:
        if is_fitting:
            self._feature_indices = select_feature_indices(X, self.distance == "precomputed")
        try:
            if self._feature_indices is not None:
                validate_data(self, X, reset=is_fitting, skip_check_array=True)
                return np.array(validate_matrix(take_columns(X, self._feature_indices), "X"))
            matrix = validate_data(
                self,
                X,
                reset=is_fitting,
                copy=is_fitting,
                dtype=np.float64,
                accept_sparse="csr",
                ensure_all_finite=False,
                ensure_min_samples=2 if is_fitting else 1,
            )
        except ValueError as error:
            raise InputError(str(error)) from None
        if sparse.issparse(matrix):
            return validate_sparse_matrix(matrix, "X", keep_zeros=self.distance == "precomputed")
        return validate_matrix(matrix, "X")
