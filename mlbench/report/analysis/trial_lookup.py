"""The lookup of one trial by a prefix of its id."""

from mlbench.errors import InputError
from mlbench.report.formatting import SHORT_ID_LENGTH, format_names
from mlbench.store.records import Result
from mlbench.store.store import Store


def find_trial_results(
    store: Store, prefix: str, study: str | None = None, include_superseded: bool = False
) -> list[Result]:
    """Return the result, in `study` or in each study, of the only trial whose id starts with `prefix`."""
    store.require_study(study)
    results = store.read_results(
        study, prefix.lower(), include_tuning=True, include_superseded=include_superseded
    )
    trials = dict.fromkeys(result.trial for result in results)
    if not trials:
        hint = "`mlbench export` lists the ids."
        if prefix in store.list_studies():
            hint = f"For the study of that name, use --study {prefix}."
        raise InputError(f"No trial's id starts with {prefix}. {hint}")
    if len(trials) > 1:
        prefixes = format_names(trial[: len(prefix) + SHORT_ID_LENGTH] for trial in trials)
        raise InputError(f"{len(trials):,} trials start with {prefix}: {prefixes}. Use a longer prefix.")
    return results
