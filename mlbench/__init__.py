"""Manifold-learning experiments with exact ground truth."""

from mlbench.runtime.cache_directories import configure_cache_directories as _configure_cache_directories
lazy from mlbench.api.estimator import ManifoldEmbedding as ManifoldEmbedding
lazy from mlbench.api.plotting import plot as plot
lazy from mlbench.api.stages import embed as embed
lazy from mlbench.api.stages import sample as sample
lazy from mlbench.api.stages import score as score
lazy from mlbench.api.studies import load as load
lazy from mlbench.api.studies import load_embedding as load_embedding
lazy from mlbench.api.studies import run as run
lazy from mlbench.core.dataset import Dataset as Dataset
lazy from mlbench.core.graph import Affinity as Affinity
lazy from mlbench.core.graph import Graph as Graph
lazy from mlbench.core.manifold import Manifold as Manifold
lazy from mlbench.core.neighbor_requirements import NeighborRequirements as NeighborRequirements
lazy from mlbench.core.outputs import Denoised as Denoised
lazy from mlbench.core.outputs import Embedding as Embedding
lazy from mlbench.core.parameters import Auto as Auto
lazy from mlbench.core.parameters import Count as Count
lazy from mlbench.core.parameters import NonNegative as NonNegative
lazy from mlbench.core.parameters import Positive as Positive
lazy from mlbench.core.parameters import Range as Range
lazy from mlbench.core.plugins.contract import Score as Score
lazy from mlbench.core.plugins.decorators import denoise as denoise
lazy from mlbench.core.plugins.decorators import embedding as embedding
lazy from mlbench.core.plugins.decorators import kernel as kernel
lazy from mlbench.core.plugins.decorators import manifold as manifold
lazy from mlbench.core.plugins.decorators import metric as metric
lazy from mlbench.core.plugins.decorators import neighbors as neighbors
lazy from mlbench.core.plugins.decorators import refinement as refinement
lazy from mlbench.core.plugins.decorators import selection as selection
lazy from mlbench.core.plugins.decorators import shared as shared
lazy from mlbench.core.plugins.sklearn_adapter import from_estimator as from_estimator
lazy from mlbench.core.recording import record as record
lazy from mlbench.core.spectral import Operator as Operator
lazy from mlbench.core.spectral import Spectrum as Spectrum
lazy from mlbench.core.spectral import graph_laplacian as graph_laplacian
lazy from mlbench.core.surface import Surface as Surface
lazy from mlbench.diagnosis import diagnose as diagnose
lazy from mlbench.diagnosis import intrinsic_dimension as intrinsic_dimension
lazy from mlbench.diagnosis.riemannian import riemannian_metric as riemannian_metric
lazy from mlbench.errors import InputError as InputError
lazy from mlbench.errors import NeedMoreCandidates as NeedMoreCandidates
lazy from mlbench.geometry.distances.base import Distances as Distances
lazy from mlbench.validation import Array as Array

_configure_cache_directories()

# Importing `runtime` above bound that subpackage here; it is not public.
__all__ = [name for name in globals() if not name.startswith("_") and name != "runtime"]
