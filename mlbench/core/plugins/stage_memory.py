"""The contract of a plugin's `memory` function: the sizes that it may request, and what it returns."""

import inspect
from collections.abc import Callable, Collection
from typing import NamedTuple

from mlbench.core.plugins.signatures import read_signature
from mlbench.errors import InputError, format_suggestion

# Returns the peak bytes, or their minimum and expected value if they depend on the data.
MemoryFunction = Callable[..., float | tuple[float, float]]


class StageSizes(NamedTuple):
    """The properties of a stage's inputs that a `memory` function may request by name."""

    n: int  # distinct rows
    column_count: int
    data_bytes: int  # of the points as stored, dense or sparse
    distance: str
    has_manifold: bool  # whether the ground truth is known
    intrinsic_dim: int
    neighbor_count: float  # the mean over the graph's rows; 0 for a stage without a graph
    graph_dim: int  # at the scale of its edges, where noise can raise it above `intrinsic_dim`
    dim: int
    eigenvector_count: int  # that a spectral embedding computes: `dim`, or a selection's candidates


def list_requested_names(function: MemoryFunction, parameters: Collection[str], label: str) -> list[str]:
    """Return the names that `function` requests: its parameters after the first that have no default.

    Raises `InputError` for a name that is neither a size nor one of `parameters`, those of plugin `label`.
    """
    if not callable(function):
        raise InputError(f"The memory of {label} must be a function, such as `lambda n: 8 * n**2`.")
    names = [
        parameter.name
        for parameter in read_signature(function)[1:]
        if parameter.default is inspect.Parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    allowed_names = [*StageSizes._fields[1:], *parameters]
    for name in names:
        if name not in allowed_names:
            raise InputError(
                f"The memory function of {label} asks for `{name}`, which is neither a size nor a "
                f"parameter of the plugin. {format_suggestion(name, allowed_names)}"
            )
    return names
