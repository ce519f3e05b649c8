"""A study's manifest: each trial's config, code version and scores, and where they were computed."""

import json
from pathlib import Path
from typing import Any

from mlbench.errors import InputError
from mlbench.pipeline.settings import BUILTIN_STUDY_DIRECTORY
from mlbench.store.records import Result
from mlbench.store.store import Store

FORMAT = 1

_TRIAL_FIELDS = {
    "study": str,
    "trial": str,
    "code_version": str,
    "status": str,
    "embedded": bool,
    "environment": str,
    "config": dict,
    "metrics": list,
    "code": dict,
    "plugin_files": list,
    "input_files": dict,
}


def serialize_manifest(store: Store, study: str | None = None) -> str:
    """Return the JSON manifest of the newest results of `study`, or of all studies."""
    results, environments = store.read_results(study, include_tuning=True), store.read_environments()
    environment_digests = {stage.environment for result in results for stage in result.stages}
    environment_digests |= {result.environment for result in results}
    header = {
        "mlbench_manifest": FORMAT,
        **({"filter": store.filter_text} if store.filter_text else {}),
        "environments": {
            key: environments[key].facts for key in sorted(environment_digests & environments.keys())
        },
    }
    # One trial to a line keeps a large manifest small and its diffs readable.
    trials = ",\n".join(json.dumps(_serialize_trial(result)) for result in results)
    return json.dumps(header, indent=1)[:-2] + f',\n "trials": [\n{trials}\n]}}\n'


def read_manifest(path: Path) -> dict[str, Any]:
    remedy = "Write one with `mlbench export --manifest`."
    try:
        manifest = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"There is no manifest {path}. {remedy}") from None
    except ValueError as error:
        raise InputError(f"{path} is not JSON ({error}). {remedy}") from None
    version = manifest.get("mlbench_manifest") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is not an mlbench manifest. {remedy}")
    if version > FORMAT:
        raise InputError(f"{path} comes from a newer mlbench (format {version}). Upgrade mlbench.")
    trials = manifest.get("trials")
    if not (isinstance(trials, list) and isinstance(manifest.get("environments"), dict)) or not trials:
        raise InputError(f"{path} lists no trials with their environments. {remedy}")
    for index, trial in enumerate(trials, 1):
        if not (_has_fields(trial, _TRIAL_FIELDS) and all(map(_is_evaluation, trial["metrics"]))):
            raise InputError(f"Trial {index} of {path} is incomplete or corrupt. {remedy}")
    return manifest


def _serialize_trial(result: Result) -> dict[str, Any]:
    return {
        "study": result.study,
        "trial": result.trial,
        "code_version": result.code_version,
        "phase": result.phase,
        **({"tuning": result.tuning} if result.tuning else {}),
        "status": result.status,
        "error": result.error,
        "embedded": bool(result.embedding),
        "config": result.config,
        "chosen": {key: value for stage in result.stages for key, value in stage.chosen.items()},
        "metrics": [
            {
                "name": evaluation.metric,
                "version": evaluation.version,
                "parameters": evaluation.parameters,
                "scores": evaluation.scores,
            }
            for evaluation in result.evaluations
        ],
        "code": get_code_hashes(result),
        "plugin_files": [_to_portable_path(path) for path in result.plugin_files],
        "input_files": {key: _to_portable_path(path) for key, path in result.input_files.items()},
        "environment": result.environment,
    }


def get_code_hashes(result: Result) -> dict[str, str]:
    """Return the code hash of each plugin that ran."""
    stages = [*result.stages, *(evaluation.stages[-1] for evaluation in result.evaluations)]
    return {f"{stage.kind} {stage.plugin}".strip(): stage.code[:12] for stage in stages}


def _to_portable_path(path: str) -> str:
    """Return `path` relative to the working directory if it is inside, so that a project can be moved."""
    working_directory = Path.cwd()
    if Path(path).is_relative_to(BUILTIN_STUDY_DIRECTORY):  # the location depends on the installation
        return Path(path).name
    return (
        Path(path).relative_to(working_directory).as_posix()
        if Path(path).is_relative_to(working_directory)
        else path
    )


def _has_fields(entry: Any, fields: dict[str, type]) -> bool:
    return isinstance(entry, dict) and all(isinstance(entry.get(name), kind) for name, kind in fields.items())


def _is_evaluation(entry: Any) -> bool:
    return _has_fields(entry, {"name": str, "parameters": dict, "scores": dict}) and all(
        isinstance(value, int | float) for value in entry["scores"].values()
    )
