"""Rerun a manifest in an empty directory, and compare the scores."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlbench.errors import InputError
from mlbench.pipeline.settings import BUILTIN_STUDY_DIRECTORY, load_defaults
from mlbench.pipeline.stages import build_pipeline
from mlbench.store.export.manifest import get_code_hashes, read_manifest
from mlbench.store.records import Result
from mlbench.store.store import Store
from mlbench.study.config.overrides import TRIAL_KEYS
from mlbench.study.config.run_config import RunOptions, load_plugin_files
from mlbench.study.config.sweep import RequestBinder, TrialRequest
from mlbench.study.planning.input_files import replace_paths
from mlbench.study.planning.plan import Planner, compute_trial_id
from mlbench.study.prepare import StudyPlan
from mlbench.study.progress import Progress
from mlbench.study.runner import run_study


@dataclass
class Comparison:
    trials: int = 0
    skipped: int = 0  # trials that failed or timed out, and so have no scores
    scores: int = 0
    largest_difference: float = 0.0
    mismatches: list[str] = field(default_factory=list)
    differences: set[str] = field(default_factory=set)  # in the environment, the code and the parameters


def reproduce_manifest(
    path: Path, plugin_files: Sequence[Path], options: RunOptions, tolerance: float
) -> Comparison:
    """Rerun the manifest at `path`, and compare its scores with the new ones.

    Two scores agree if `abs(new - old) <= tolerance * max(1, abs(old))`.
    """
    manifest = read_manifest(path)
    entries = [entry for entry in manifest["trials"] if _is_repeatable(entry)]
    if not entries:
        raise InputError(f"No trial in {path} finished, so there is nothing to reproduce.")
    overridden_names = {file.name for file in plugin_files}
    manifest_files = dict.fromkeys(file for entry in entries for file in entry["plugin_files"])
    located_files = [
        _locate_file(file, path, "pass it with --plugin")
        for file in manifest_files
        if Path(file).name not in overridden_names
    ]
    load_plugin_files([*located_files, *plugin_files])

    binder, planner = RequestBinder(), Planner()
    requests = [_bind_entry(binder, _build_entry_config(entry, path)) for entry in entries]
    study = StudyPlan(planner.merge_requests(requests), options, planner)
    with tempfile.TemporaryDirectory(prefix="mlbench-") as directory:
        run_study(study, Path(directory), Progress(), mirrored=False)
        with Store(directory) as store:
            results = {
                (result.study, result.trial): result for result in store.read_results(include_tuning=True)
            }
            environments = store.read_environments()

    comparison = Comparison(len(entries), len(manifest["trials"]) - len(entries))
    for entry, request in zip(entries, requests, strict=True):
        result = results[request.study, compute_trial_id(build_pipeline(request.settings).config)]
        _compare_scores(entry, result, tolerance, comparison)
        original = manifest["environments"].get(entry["environment"], {})
        comparison.differences.update(
            _describe_environment_changes(original, environments[result.environment].facts)
        )
        comparison.differences.update(_describe_code_changes(entry, result))
        comparison.differences.update(_describe_added_parameters(entry, result))
    return comparison


def _bind_entry(binder: RequestBinder, flat: Mapping[str, Any]) -> TrialRequest:
    """Bind `flat`, which may have the negative seed of a tuning trial."""
    if not (isinstance(seed := flat["seed"], int) and seed < 0):
        return binder.bind_request(flat)
    request = binder.bind_request({**flat, "seed": 0})
    return replace(
        request, settings=replace(request.settings, scalars={**request.settings.scalars, "seed": seed})
    )


def _is_repeatable(entry: Mapping[str, Any]) -> bool:
    """Return whether `entry` can be compared. If one metric failed, the other metrics' scores still can."""
    return (
        entry["status"] == "ok"
        or bool(entry["metrics"])
        or (entry["status"] == "refused" and not entry["embedded"])
    )


def _build_entry_config(entry: Mapping[str, Any], manifest: Path) -> dict[str, Any]:
    files = {
        key: str(_locate_file(file, manifest, "copy it there")) for key, file in entry["input_files"].items()
    }
    metrics = []
    for metric in entry["metrics"]:
        prefix = f"metrics.{metric['name']}."
        metric_files = {
            key.removeprefix(prefix): path for key, path in files.items() if key.startswith(prefix)
        }
        metrics.append({"name": metric["name"], **replace_paths(metric["parameters"], metric_files)})
    unknown = [key for key in entry["config"] if key.partition(".")[0] not in TRIAL_KEYS]
    if unknown:
        raise InputError(f"{manifest} has the key {unknown[0]}, which this mlbench lacks. Upgrade mlbench.")
    return build_flat_config(entry["study"], replace_paths(entry["config"], files), metrics)


def build_flat_config(study: str, config: Mapping[str, Any], metrics: Sequence[Any]) -> dict[str, Any]:
    """Complete a stored trial's `config` with the defaults of the keys that it did not use."""
    return {**{key: load_defaults()[key] for key in TRIAL_KEYS}, **config, "name": study, "metrics": metrics}


def _locate_file(file: str, manifest: Path, remedy: str) -> Path:
    directories = (*manifest.resolve().parents, BUILTIN_STUDY_DIRECTORY)
    for candidate in (
        Path.cwd() / file,
        *(directory / file for directory in directories),
        manifest.parent / Path(file).name,
    ):
        if candidate.exists():
            return candidate
    raise InputError(f"{file} is neither in the working directory nor beside the manifest: {remedy}.")


def _compare_scores(
    entry: Mapping[str, Any], result: Result, tolerance: float, comparison: Comparison
) -> None:
    title = f"{entry['trial']} ({entry['config'].get('manifold')}, {entry['config'].get('embedding')})"
    expected = "ok" if entry["embedded"] else entry["status"]
    if result.status != expected:
        comparison.mismatches.append(
            f"{title} was {entry['status']} and is now {result.status}. {result.error}"
        )
        return
    original = {
        (metric["name"], name): value
        for metric in entry["metrics"]
        for name, value in metric["scores"].items()
    }
    current = {
        (metric.metric, name): value for metric in result.evaluations for name, value in metric.scores.items()
    }
    versions = {metric["name"]: metric.get("version") for metric in entry["metrics"]}
    changed_metrics = {
        metric.metric for metric in result.evaluations if metric.version != versions.get(metric.metric)
    }
    for key in original | current:
        if key not in original and key[0] in changed_metrics:
            comparison.differences.add(f"metric {key[0]} also gives {key[1]}, which the manifest lacks")
            continue
        old, new = original.get(key, math.nan), current.get(key, math.nan)
        difference = abs(new - old) / max(1.0, abs(old))
        comparison.scores += 1
        if difference <= tolerance:
            comparison.largest_difference = max(comparison.largest_difference, difference)
        else:
            values = [f"{value:.10g}".replace("nan", "absent") for value in (old, new)]
            comparison.mismatches.append(f"{title}: {key[1]} was {values[0]} and is now {values[1]}")


def _describe_environment_changes(original: Mapping[str, Any], current: Mapping[str, Any]) -> Iterator[str]:
    # A library that only one of the two runs used cannot affect a trial that both ran.
    old, new = (
        {**metadata.get("libraries", {}), **metadata, "libraries": None} for metadata in (original, current)
    )
    for name in old.keys() & new.keys():
        if old[name] != new[name]:
            yield f"{name} was {old[name] or 'none'} and is now {new[name] or 'none'}"


def _describe_added_parameters(entry: Mapping[str, Any], result: Result) -> Iterator[str]:
    for key in result.config.keys() - entry["config"].keys():
        yield f"the manifest lacks the parameter {key}, so the rerun used its default, {result.config[key]}"


def _describe_code_changes(entry: Mapping[str, Any], result: Result) -> Iterator[str]:
    changed = [
        label for label, code in get_code_hashes(result).items() if entry["code"].get(label, code) != code
    ]
    for label in changed:
        yield f"the code or libraries of {label}"
    if not changed and result.code_version != entry["code_version"]:
        yield f"the contents of {', '.join(entry['input_files'].values()) or 'an input or a plugin'}"
