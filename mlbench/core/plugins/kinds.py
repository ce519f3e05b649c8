"""The plugin kinds in stage order, the inputs that each may request, and the order of config keys."""

from dataclasses import dataclass
from typing import Literal

from mlbench.core.parameters import Parameter

NONE = "none"
TEST_PREFIX = "test_"  # of a score on the rows that `test_fraction` held out

PluginKind = Literal[
    "manifold", "denoise", "neighbors", "kernel", "embedding", "selection", "refinement", "metric", "shared"
]


@dataclass(frozen=True)
class Kind:
    """What the plugins of one kind have in common."""

    subpackage: str  # the subpackage of the built-in plugins
    inputs: tuple[str, ...]
    optional: bool = False  # whether `none` omits the stage
    common: tuple[Parameter, ...] = ()  # applied by the framework to every plugin of the kind


_BASE_INPUTS = ("points", "distances", "intrinsic_dim", "rng", "multiplicities")
_METHOD_INPUTS = (*_BASE_INPUTS, "graph", "affinity", "dim")
KINDS = {
    "manifold": Kind("manifolds", ()),
    "denoise": Kind("denoisers", _BASE_INPUTS, optional=True),
    "neighbors": Kind(
        "neighbors",
        (*_BASE_INPUTS, "requirements"),
        common=(
            Parameter("symmetrize", Literal["union", "mutual"], "union"),
            Parameter("connect", bool, False),
        ),
    ),
    "kernel": Kind("kernels", (*_BASE_INPUTS, "graph")),
    "embedding": Kind("embeddings", _METHOD_INPUTS),
    "selection": Kind("selections", (*_METHOD_INPUTS, "eigenvalues", "eigenvectors"), optional=True),
    "refinement": Kind("refinements", (*_METHOD_INPUTS, "coordinates"), optional=True),
    "metric": Kind(
        "metrics",
        (
            *_METHOD_INPUTS,
            "data",
            "coordinates",
            "embedding",
            "denoised",
            "graph_points",
            "graph_distances",
            "test_rows",
        ),
    ),
}
GROUPS = tuple(kind for kind in KINDS if kind != "metric")
METHOD_GROUPS = tuple(kind for kind in GROUPS if kind != "manifold")

SAMPLING_KEYS = ("sampling", "noise", "ambient_dim", "lift", "lift_scale")
# With the seed, they determine the sample.
DATA_KEYS = ("manifold", "n", *SAMPLING_KEYS, "tuning_fraction", "test_fraction")
CONFIG_KEY_ORDER = (*DATA_KEYS, *METHOD_GROUPS, "dim", "intrinsic_dim", "seed")
