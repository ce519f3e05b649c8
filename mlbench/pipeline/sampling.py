"""The random streams of stages, and the stage that samples or loads the data."""

import zlib
from dataclasses import replace

import numpy as np

from mlbench.core.dataset import Dataset, sample_dataset
from mlbench.core.manifold import Source
from mlbench.core.recording import record
from mlbench.errors import InputError
from mlbench.pipeline.holdout import split_test_rows
from mlbench.pipeline.memory import validate_stage_memory
from mlbench.pipeline.row_selection import hash_content, sample_rows, select_phase_rows
from mlbench.pipeline.stage_sizes import predict_sampling_sizes
from mlbench.pipeline.stages import Stage
from mlbench.validation import Matrix


def create_rng(seed: int, kind: str) -> np.random.Generator:
    """Return the random generator of the stages of `kind` at a trial's `seed`."""
    # Seeded by the kind, not the plugin, so that all methods get the same sample and random numbers.
    # A tuning seed is negative, and maps to 2**63 or above, which `seed` cannot reach.
    return np.random.default_rng([seed % 2**64, zlib.crc32(kind.encode())])


def create_sample(stage: Stage) -> Dataset:
    """Run a manifold stage: sample or load its points, and hold out any test rows."""
    data = _load_sample(stage)
    if "test_fraction" not in stage.values:
        return data
    assert stage.bound_plugin is not None
    if data.manifold is None and stage.bound_plugin.parameters.get("sample_size") is None:
        record(content_hash=hash_content(data))  # the report joins the seeds' splits by it
    rng = create_rng(stage.values["seed"], "test_fraction")
    return split_test_rows(data, stage.values["test_fraction"], rng, lambda: _load_raw_points(stage))


def _load_raw_points(stage: Stage) -> Matrix:
    """Load the rows of a file without preprocessing or the row scaling of an angular distance."""
    assert stage.bound_plugin is not None
    if stage.bound_plugin.plugin.name != "file":
        raise InputError(
            f"{stage.label} fits its preprocessing to all rows, so test_fraction cannot hold any out. "
            "Use manifold=file with manifold.preprocess, or omit test_fraction."
        )
    parameters = {**stage.bound_plugin.parameters, "preprocess": None, "distance": "euclidean"}
    return replace(stage.bound_plugin, parameters=parameters)().load().points


def _load_sample(stage: Stage) -> Dataset:
    assert stage.bound_plugin is not None
    manifold, values = stage.bound_plugin(), stage.values
    if isinstance(manifold, Source):
        data = manifold.load()
        if "tuning_fraction" in values:
            data = select_phase_rows(data, values["tuning_fraction"], is_tuning=values.get("seed", 0) < 0)
        if stage.bound_plugin.plugin.name == "file" and stage.bound_plugin.parameters["sample_size"]:
            rng = create_rng(values["seed"], "manifold")
            return sample_rows(data, stage.bound_plugin.parameters["sample_size"], rng)
        return data
    validate_stage_memory(stage, predict_sampling_sizes(stage, manifold))
    rng = create_rng(values["seed"], "manifold")
    lift = {key: values[key] for key in ("lift", "lift_scale") if key in values}
    return sample_dataset(
        manifold, values["n"], values["sampling"], values["noise"], values["ambient_dim"], rng, **lift
    )
