"""A thumbnail per MLflow run, rasterized directly because a study may need thousands."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mlbench.report.figures.colors import ColorVariable, select_color_variables
from mlbench.report.figures.projection import project_to_view, select_plotted_rows
from mlbench.report.figures.sample_data import try_read_array
from mlbench.store.mlflow.artifacts import attach_thumbnails
from mlbench.store.store import Store
from mlbench.store.summaries import TrialSummary
from mlbench.validation import Array

SIDE = 240  # pixels, for each colouring
_MARGIN, _DOT = 10, 3


def save_thumbnails(store: Store, trials: Sequence[TrialSummary]) -> str | None:
    """Attach a thumbnail to each of `trials` with an embedding. Return an error message or None."""
    trials_by_sample = defaultdict(list)
    for trial in trials:
        if trial.embedding:
            trials_by_sample[trial.sample].append(trial)
    paths = {}
    with tempfile.TemporaryDirectory() as directory:
        for sample, sample_trials in trials_by_sample.items():
            if (data := try_read_array(store, sample)) is None:
                continue
            rows = select_plotted_rows(data.n)
            variables = select_color_variables(data, rows)
            for trial in sample_trials:
                path = Path(directory, f"{trial.embedding}.png")
                if not path.exists():
                    if (embedding := try_read_array(store, trial.embedding)) is None:
                        continue
                    render_thumbnail(embedding.coordinates[rows], variables).save(path, compress_level=1)
                paths[trial.study, trial.trial, trial.code_version] = path
        return attach_thumbnails(store, paths)


def render_thumbnail(coordinates: Array, variables: Sequence[ColorVariable]) -> Image.Image:
    """Render `coordinates` with equal aspect ratio, side by side for each of `variables`."""
    view = project_to_view(coordinates)
    order = np.argsort(view[:, 2], kind="stable")
    x, y = np.rint(SIDE // 2 + (SIDE - 2 * _MARGIN) * view[order, :2] * [1, -1]).astype(int).T
    row_offsets, column_offsets = np.indices((_DOT, _DOT)).reshape(2, -1) - _DOT // 2
    pixels = np.zeros((SIDE, SIDE * len(variables)), np.uint8)
    palette = np.ones((1, 4))  # the background
    for index, variable in enumerate(variables):
        color = len(palette) + variable.indices[order, None]
        palette = np.vstack([palette, variable.palette])
        pixels[y[:, None] + row_offsets, index * SIDE + x[:, None] + column_offsets] = color
    image = Image.fromarray(pixels)
    image.putpalette(np.rint(255 * palette[:, :3]).astype(np.uint8).tobytes())
    return image
