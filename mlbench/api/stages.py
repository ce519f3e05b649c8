"""The Python interface to single stages. Nothing here touches a database or writes a file."""

from dataclasses import replace
from typing import Any

from mlbench.core.dataset import Dataset
from mlbench.core.outputs import Embedding
from mlbench.core.plugins.kinds import SAMPLING_KEYS
from mlbench.errors import InputError
from mlbench.pipeline.execute import describe_duplicates, evaluate_stages
from mlbench.pipeline.inputs import to_dataset, to_embedding, validate_coordinates
from mlbench.pipeline.settings import Settings, StageSpec, bind_metrics, bind_plugin, bind_scalars, split_spec
from mlbench.pipeline.stages import Stage, build_pipeline, build_sample_stage


def sample(manifold: StageSpec, n: int | None = None, seed: int = 0, **parameters: Any) -> Dataset:
    """Draw the sample that a study with the same settings would draw.

    Args:
        manifold: A plugin name, or a dict of parameters with a `name`.
        n: The number of points; None for the configured default.
        seed: The random seed, a non-negative integer.
        **parameters: The manifold's parameters, and any of `sampling` ("uniform", "parameter", "grid" or
            "skewed"), `noise` (the standard deviation of Gaussian noise per coordinate), `ambient_dim`
            (the dimension into which the points are lifted), `lift` ("rotation" or "fourier") and
            `lift_scale` (the bending length of "fourier", over the points' root-mean-square radius).

    Returns:
        A `Dataset` with `points` (n x D) and the ground truth.

    Raises:
        InputError: If a name or value is invalid.
    """
    sampling_values = {key: parameters.pop(key) for key in SAMPLING_KEYS if key in parameters}
    scalars = bind_scalars({**sampling_values, "seed": seed} | ({} if n is None else {"n": n}))
    choice = bind_plugin("manifold", _merge_parameters("manifold", manifold, parameters))
    assert choice is not None
    stage = build_sample_stage(choice, scalars)
    return evaluate_stages([stage], {})[0][stage]


def embed(
    points: Any,
    embedding: StageSpec = None,
    dim: int | None = None,
    *,
    seed: int = 0,
    intrinsic_dim: int | None = None,
    denoise: StageSpec = None,
    neighbors: StageSpec = None,
    kernel: StageSpec = None,
    selection: StageSpec = None,
    refinement: StageSpec = None,
    **parameters: Any,
) -> Embedding:
    """Embed points in `dim` dimensions.

    Each stage is a plugin name, a dict of parameters with an optional `name`, or None for the default:
    `embed(points, "isomap", neighbors={"k": 15})`. The command `mlbench list` shows the plugins and their
    parameters. A stage runs only if the method uses it.

    Args:
        points: An n x D array or a `Dataset`.
        embedding: The embedding method.
        dim: The number of output coordinates; by default the manifold's `dim`, or 2 if it is unknown.
        seed: The seed of all random stages.
        intrinsic_dim: The manifold's dimension; by default the known one, or else an estimate.
        denoise: The denoiser that is applied to the points first.
        neighbors: The neighbour search.
        kernel: The kernel that weights the graph's edges.
        selection: The rule that selects among a spectral method's eigenvectors.
        refinement: The optimization that is applied to the coordinates last.
        **parameters: The embedding method's parameters.

    Returns:
        An `Embedding` with `coordinates` (n x dim) and the automatically `chosen` values.

    Raises:
        InputError: If an argument is invalid, or the data cannot give a reliable result, as when its
            neighbour graph is disconnected.
    """
    specs = {
        "denoise": denoise,
        "neighbors": neighbors,
        "kernel": kernel,
        "embedding": _merge_parameters("embedding", embedding, parameters),
        "selection": selection,
        "refinement": refinement,
    }
    settings = Settings(
        {kind: bind_plugin(kind, spec) for kind, spec in specs.items()},
        bind_scalars({"seed": seed, "dim": dim, "intrinsic_dim": intrinsic_dim}),
    )
    data = to_dataset(points)
    pipeline = build_pipeline(settings, Stage("given"), data.manifold)
    values, chosen = evaluate_stages([pipeline.embedding], {pipeline.sample: data})
    result: Embedding = values[pipeline.embedding]
    return replace(result, coordinates=result.coordinates.copy(), chosen=describe_duplicates(data) | chosen)


def score(
    data: Any, coordinates: Any, metrics: Any = None, *, intrinsic_dim: int | None = None
) -> dict[str, float]:
    """Compute the quality scores of an embedding.

    Args:
        data: An n x D array or a `Dataset`. Scores that need the ground truth require a sampled `Dataset`.
        coordinates: An n x dim array or an `Embedding`, with rows in the order of `data`.
        metrics: A list of metric names, or of dicts of parameters with a `name`; None for the defaults.
        intrinsic_dim: The manifold's dimension; by default the known one, or else an estimate.

    Returns:
        The scores by name. A score that does not apply is absent.

    Raises:
        InputError: If an argument is invalid or the row counts differ.
    """
    data = to_dataset(data)
    embedding = to_embedding(coordinates)
    matrix = validate_coordinates(embedding, data)
    scalars = bind_scalars({"dim": matrix.shape[1], "intrinsic_dim": intrinsic_dim})
    pipeline = build_pipeline(
        Settings({}, scalars, bind_metrics(metrics)), Stage("given"), data.manifold, Stage("given")
    )
    known_values = {pipeline.sample: data, pipeline.embedding: replace(embedding, coordinates=matrix)}
    values, _ = evaluate_stages(list(pipeline.metrics.values()), known_values)
    return {name: value for stage in pipeline.metrics.values() for name, value in values[stage].items()}


def _merge_parameters(kind: str, spec: StageSpec, parameters: dict[str, Any]) -> dict[str, Any]:
    name, spec_parameters = split_spec(kind, spec)
    if duplicate_keys := sorted({*spec_parameters, "name"} & {*parameters}):
        raise InputError(f"{kind}.{duplicate_keys[0]} is given twice. Give it once.")
    return {"name": name, **spec_parameters, **parameters}
