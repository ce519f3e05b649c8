"""The Python interface to stored studies. `load` imports none of the numerical code."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mlbench.errors import InputError
from mlbench.store.export.frame import build_results_frame
from mlbench.store.store import Store
lazy from mlbench.core.outputs import Embedding
lazy from mlbench.report.analysis.trial_lookup import find_trial_results
lazy from mlbench.store.arrays import CorruptFileError
lazy from mlbench.study.plugin_scope import isolate_plugins
lazy from mlbench.study.prepare import prepare_study
lazy from mlbench.study.progress import Progress
lazy from mlbench.study.runner import load_study_table, run_study


def run(
    *arguments: str | os.PathLike[str],
    results: str | os.PathLike[str] = "results",
    plugins: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    config_dir: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Run a study, as the command `mlbench run` does, and store its results.

    Args:
        *arguments: Overrides such as "embedding=isomap,lle" and "seed=0,1", and optionally a study file.
        results: The results directory.
        plugins: The path of a plugin file, or several.
        config_dir: A directory of your own config groups, as `--config-dir` takes.

    Returns:
        A DataFrame with one row per trial, without tuning trials. A trial that cannot run raises
        nothing: its row has a `status` and an `error`.

    Raises:
        InputError: If an override, the study file or a plugin file is invalid.
    """
    files = [plugins] if isinstance(plugins, str | os.PathLike) else list(plugins)
    for argument in (*arguments, *files, results):
        if not isinstance(argument, str | os.PathLike):
            raise InputError(
                f"mlbench.run takes overrides and paths as strings, not {argument!r}. Call it as in "
                'run("embedding=mine", "seed=0,1", plugins=["mine.py"]). A plugin defined here needs no file.'
            )
    with isolate_plugins():
        study = prepare_study(
            arguments, [Path(file) for file in files], None if config_dir is None else Path(config_dir)
        )
        study = run_study(study, Path(results), Progress()).study
    return load_study_table(study, Path(results)).frame


def load(
    results: str | os.PathLike[str] = "results",
    *,
    include_superseded: bool = False,
    include_tuning: bool = False,
) -> pd.DataFrame:
    """Load stored results, without modifying the directory.

    Args:
        results: The results directory.
        include_superseded: Whether to add the trials whose code has a newer version in their study, and
            the boolean column `superseded`.
        include_tuning: Whether to add the trials that chose the parameters of a tuned study. Their
            `phase` is "tuning".

    Returns:
        A DataFrame with the newest result of each trial of each study, one row each.
    """
    with Store(results, read_only=True) as store:
        return build_results_frame(
            store, include_superseded=include_superseded, include_tuning=include_tuning
        ).frame


def load_embedding(
    trial: str, results: str | os.PathLike[str] = "results", *, study: str | None = None
) -> Embedding:
    """Load the embedding that a trial stored, without modifying the directory.

    Args:
        trial: A value of the `trial` column of `run` or `load`, or a unique prefix of one.
        results: The results directory.
        study: The study's name; needed only if several studies ran the trial with different code or data.

    Returns:
        An `Embedding` with `coordinates` (n x dim), in the row order of the trial's data, and the
        automatically `chosen` values.

    Raises:
        InputError: If `trial` does not identify one embedding, or its file is missing or corrupt.
    """
    if not isinstance(trial, str) or not trial:
        raise InputError(
            f'trial must be one id, as a non-empty string such as frame["trial"].iloc[0], not {trial!r:.60}.'
        )
    with Store(results, read_only=True) as store:
        matches = find_trial_results(store, trial, study)
        by_key = {result.embedding: result for result in matches if result.embedding}
        if not by_key:
            raise InputError(
                f"Trial {trial} has no embedding: its status is {matches[0].status}. {matches[0].error}"
            )
        if len(by_key) > 1:
            names = ", ".join(result.study for result in matches)
            raise InputError(
                f"Trial {trial} has different embeddings in the studies {names}. Pass one as `study`."
            )
        ((key, result),) = by_key.items()
        try:
            embedding: Embedding = store.read_array(key)
        except CorruptFileError as error:
            raise InputError(
                f"The embedding of trial {trial} cannot be read ({error}). Run the trial again."
            ) from None
    chosen = {name: value for stage in result.stages for name, value in stage.chosen.items()}
    return replace(embedding, coordinates=embedding.coordinates.copy(), chosen=chosen)
