"""One sample of a data set with its embeddings, loaded for plotting."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlbench.core.dataset import Dataset
from mlbench.core.manifold import Manifold
from mlbench.core.outputs import Embedding
from mlbench.errors import InputError
from mlbench.formatting import format_count
from mlbench.pipeline.settings import bind_plugin
from mlbench.report.analysis.model import DatasetLeaderboard, Setting, StudySummary, select_round_robin
from mlbench.report.figures.projection import select_plotted_rows
from mlbench.report.formatting import Config
from mlbench.store.arrays import CorruptFileError
from mlbench.store.store import Store
from mlbench.validation import Array

MAX_PANELS = 14


@dataclass(frozen=True)
class Panel:
    setting: Setting
    embedding: Embedding | None  # None if the trial is not ok, or its file is lost
    status: str
    scores: dict[str, float]  # of this one trial
    qualifier_labels: list[str]  # of this one trial


@dataclass(frozen=True)
class SampleEmbeddings:
    board: DatasetLeaderboard
    data: Dataset  # with its manifold, if that can be rebuilt
    panels: list[Panel]
    intrinsic_dim: int | None
    seed: int | None

    @cached_property
    def rows(self) -> Array:
        return select_plotted_rows(self.data.n)

    @property
    def geometry(self) -> Array:
        """Return the noise-free points if they are known, and otherwise the points."""
        return self.data.plotted_points if self.data.clean is None else self.data.clean

    @property
    def embedded(self) -> list[tuple[Panel, Embedding]]:
        return [(panel, panel.embedding) for panel in self.panels if panel.embedding is not None]

    @property
    def provenance(self) -> str:
        """Return a caption sentence that names the plotted seed and any subsampling."""
        parts = [] if self.seed is None else [f"seed {self.seed} alone"]
        if len(self.rows) < self.data.n:
            parts.append(f"{len(self.rows):,} of the {self.data.n:,} points")
        if len(self.panels) < len(self.board.settings):
            parts.append(f"{len(self.panels)} of {format_count(len(self.board.settings), 'setting')}")
        return f"Shown: {', '.join(parts)}." if parts else ""


def load_sample_embeddings(
    store: Store, study: StudySummary, board: DatasetLeaderboard
) -> SampleEmbeddings | None:
    """Load the first of the samples that the most settings embedded, a choice independent of scores."""
    trials = study.trials
    rows_by_sample: dict[str, dict[Setting, int]] = defaultdict(dict)
    pairs = [(setting, row) for setting in board.settings for row in setting.rows]
    for setting, row in sorted(pairs, key=lambda pair: trials[pair[1]].config.get("seed") or 0):
        rows_by_sample[trials[row].sample].setdefault(setting, row)
    embedded = {
        sample: sum(trials[row].is_ok for row in rows.values()) for sample, rows in rows_by_sample.items()
    }
    sample = max(embedded, key=embedded.__getitem__)
    data = try_read_array(store, sample) if embedded[sample] else None
    if data is None:
        return None

    panels = []
    for setting in select_round_robin(
        [setting for setting in board.settings if setting in rows_by_sample[sample]], MAX_PANELS
    ):
        row = rows_by_sample[sample][setting]
        embedding = try_read_array(store, trials[row].embedding) if trials[row].is_ok else None
        scores = {
            name: float(values[row]) for name, values in study.values.items() if not np.isnan(values[row])
        }
        labels = [
            qualifier.label
            for qualifier, values in study.qualifier_values.items()
            if values[row] and not qualifier.describes_data
        ]
        panels.append(Panel(setting, embedding, trials[row].status, scores, labels))
    plotted = [trials[row] for row in rows_by_sample[sample].values()]
    dimensions = [
        board.config.get("intrinsic_dim"),
        *(trial.chosen.get("intrinsic_dim") for trial in plotted),
    ]
    seed = next((trial.config["seed"] for trial in plotted if trial.config.get("seed") is not None), None)
    data = _attach_manifold(data, plotted[0].config)
    return SampleEmbeddings(board, data, panels, next(filter(None, dimensions), None), seed)


def build_manifold(config: Config) -> Manifold | None:
    """Build the manifold of `config`; None for a file, an unloaded plugin or invalid parameters."""
    parameters = {
        key.removeprefix("manifold."): value
        for key, value in config.items()
        if key.startswith("manifold.") and value is not None
    }
    try:
        plugin = bind_plugin("manifold", {"name": config.get("manifold"), **parameters})
        manifold = plugin() if plugin and "n" in config else None
    except InputError:
        return None
    return manifold


def _attach_manifold(data: Dataset, config: Config) -> Dataset:
    """Return `data` with its manifold, unless the plugin was edited and does not reproduce the points."""
    if data.coordinates is None or (manifold := build_manifold(config)) is None:
        return data
    rows = select_plotted_rows(data.n)
    if manifold.intrinsic_dim != data.coordinates.shape[1]:
        return data
    clean = manifold.embed(data.coordinates[rows])
    linear_map = data.rotation if data.lift is None else data.lift.directions
    if linear_map is not None and clean.shape[1] == len(linear_map):
        clean = data.lift_points(clean)
    scales = manifold.noise_scales()
    noise = (config.get("noise") or 0) * (1 if scales is None else np.max(scales))
    tolerance = 2 * noise + 1e-9 * np.abs(clean).max()
    if (
        clean.shape[1] != data.points.shape[1]
        or np.sqrt(np.mean((clean - data.points[rows]) ** 2)) > tolerance
    ):
        return data
    return replace(data, manifold=manifold)


def try_read_array(store: Store, key: str) -> Any:
    try:
        return store.read_array(key)
    except CorruptFileError:
        return None
