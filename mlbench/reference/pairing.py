"""The union of a user's trials and the reference's, paired by the contents of their samples."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from mlbench.core.plugins.contract import Score
from mlbench.core.plugins.kinds import METHOD_GROUPS
from mlbench.errors import InputError
from mlbench.formatting import format_count
from mlbench.reference.archive import (
    RECOMPUTE_COMMAND,
    STUDY_NAME,
    Reference,
    compute_checksum,
    get_protocol,
    is_same_checksum,
)
from mlbench.reference.verification import CHECK_EMBEDDING, compute_metric_versions, verify_installation
from mlbench.report.analysis.benchmark import BenchmarkTrials
from mlbench.report.formatting import format_config, format_family, format_names, is_data_key
from mlbench.store.arrays import CorruptFileError
from mlbench.store.store import Store
from mlbench.store.summaries import TrialSet, TrialSummary, load_study_trials

_TARGET_KEYS = ("manifold", "seed", "dim", "intrinsic_dim")  # a checksum covers the other data keys
_NO_TRIALS = TrialSet([], {}, {}, {}, {})

Pair = tuple[TrialSummary, TrialSummary]  # a user's trial, and a reference trial on the same sample


class _UnpairedError(Exception):
    """A trial is not comparable with the reference. The message is the cause."""


def join_reference(reference: Reference, store: Store, study: str = STUDY_NAME) -> BenchmarkTrials:
    """Return the trials of `reference`, and those of `study` in `store` that follow the same protocol.

    Raise `InputError` if the study has trials and none can be paired, or if this installation does not
    reproduce the reference.
    """
    if study not in store.list_studies():
        return combine_trials(reference)
    local = load_study_trials(store, study)
    check_count = verify_installation(reference)
    pairs, omissions = _match_trials(reference, store, local.trials)
    if not pairs:
        raise InputError(
            f"No trial of the study {study} can be paired with the reference. {' '.join(omissions)} "
            f"Run `{RECOMPUTE_COMMAND} embedding=NAME` with no other change to the study, or run the "
            "baselines with your settings and report without --reference."
        )
    check_note = f"This installation reproduced {format_count(check_count, f'{CHECK_EMBEDDING} trial')}."
    return combine_trials(reference, local, pairs, [check_note, *omissions])


def combine_trials(
    reference: Reference, local: TrialSet = _NO_TRIALS, pairs: Sequence[Pair] = (), notes: Sequence[str] = ()
) -> BenchmarkTrials:
    """Return the trials of `reference` with those of `local` in `pairs`, which replace equal settings."""
    study = local.trials[0].study if local.trials else STUDY_NAME
    versions = format_names(environment["libraries"]["mlbench"] for environment in reference.environments)
    notes = [
        f"The baselines are the shipped trials of suite version {reference.suite_version}, from mlbench "
        f"{versions} on another machine, and so have no times.",
        *notes,
    ]
    shipped_settings = {_build_setting_key(trial, trial) for trial in reference.trials}
    local_settings = {_build_setting_key(*pair) for pair in pairs}
    kept = [trial for trial in reference.trials if _build_setting_key(trial, trial) not in local_settings]
    if replaced_count := len(reference.trials) - len(kept):
        notes.append(f"Local results replace {format_count(replaced_count, 'shipped trial')}.")
    metric_versions = {name: version for trial in reference.trials for name, version in trial.metrics.items()}
    display_names = {study: {**reference.display_names, **local.display_names.get(study, {})}}
    trials = [replace(trial, study=study) for trial in kept]
    trials += [_align_trial(*pair, metric_versions) for pair in pairs]
    return BenchmarkTrials(
        combined=replace(
            local,
            trials=trials,
            scores={**local.scores, **{name: Score(*values) for name, values in reference.scores.items()}},
            display_names=display_names,
        ),
        local=replace(local, trials=[trial for trial, _ in pairs], display_names=display_names),
        new_trial_ids={pair[0].trial for pair in pairs if _build_setting_key(*pair) not in shipped_settings},
        citations={trial.trial: reference.citations[trial.trial] for trial in kept},
        suite_version=reference.suite_version,
        notes=notes,
    )


def _match_trials(
    reference: Reference, store: Store, trials: Sequence[TrialSummary]
) -> tuple[list[Pair], list[str]]:
    """Return the pairs of the settings that have every seed, and a note for each cause of omission."""
    matcher = _TrialMatcher(reference, store)
    pairs_by_setting: dict[Hashable, list[Pair]] = defaultdict(list)
    omitted: dict[str, list[TrialSummary]] = defaultdict(list)
    for trial in trials:
        try:
            counterpart = matcher.find_counterpart(trial)
        except _UnpairedError as error:
            omitted[str(error)].append(trial)
        else:
            pairs_by_setting[_build_setting_key(trial, counterpart)].append((trial, counterpart))
    pairs = []
    for setting_pairs in pairs_by_setting.values():
        if {trial.config["seed"] for trial, _ in setting_pairs} == matcher.seeds:
            pairs += setting_pairs
        else:
            cause = f"a data set needs all {len(matcher.seeds)} of the suite's seeds"
            omitted[cause] += [trial for trial, _ in setting_pairs]
    notes = []
    for cause, omitted_trials in omitted.items():
        methods = format_names(format_family(trial.config) for trial in omitted_trials)
        notes.append(f"Omitted: {format_count(len(omitted_trials), 'trial')} of {methods}, because {cause}.")
    return pairs, notes


class _TrialMatcher:
    """A lookup of reference trials that uses no stage key or code hash, as those change with each release."""

    def __init__(self, reference: Reference, store: Store) -> None:
        self._reference, self._store = reference, store
        self._metric_versions = compute_metric_versions(reference)
        self._required_metrics = set.intersection(
            *(set(trial.metrics) for trial in reference.trials if trial.is_ok)
        )
        self._candidates: dict[Hashable, dict[str, TrialSummary]] = defaultdict(dict)
        for trial in reference.trials:
            self._candidates[tuple(map(trial.config.get, _TARGET_KEYS))][trial.sample] = trial
        self._read_checksum = functools.cache(lambda key: compute_checksum(store.read_array(key).points))
        self.seeds = {trial.config["seed"] for trial in reference.trials}

    def find_counterpart(self, trial: TrialSummary) -> TrialSummary:
        """Return a reference trial on the sample of `trial`. Raise `_UnpairedError` if there is none."""
        if not trial.control and get_protocol(trial) != self._reference.protocol:
            raise _UnpairedError(f"the suite is tuned with {format_config(self._reference.protocol)}")
        if trial.config.get("seed") not in self.seeds:
            raise _UnpairedError(f"the suite's seeds are {min(self.seeds)} to {max(self.seeds)}")
        if trial.is_ok and (missing := self._required_metrics - trial.metrics.keys()):
            raise _UnpairedError(f"the suite needs the metrics {format_names(sorted(missing), 10)}")
        for name, version in trial.metrics.items():
            if self._metric_versions.get(name, version) != version:
                raise _UnpairedError(
                    f"the metric {name} had other parameters than the suite's, or other code than the "
                    "installed version"
                )
        try:
            checksum = self._read_checksum(trial.sample)
        except CorruptFileError:
            raise _UnpairedError("the sample's file is missing or corrupt; rerun the study") from None
        for sample, candidate in self._candidates[tuple(map(trial.config.get, _TARGET_KEYS))].items():
            if is_same_checksum(checksum, self._reference.checksums[sample]):
                return candidate
        raise _UnpairedError("the sample, n, dim or intrinsic_dim differs from the suite's")


def _build_setting_key(trial: TrialSummary, counterpart: TrialSummary) -> Hashable:
    """Return the identity of the method of `trial` on the data set of `counterpart`."""
    tuned_keys = trial.tuning.get("space", {})
    method = {
        key: "tuned" if key in tuned_keys else trial.config.get(key)
        for key in (*METHOD_GROUPS, *trial.tuning.get("overridden_keys", ()), *tuned_keys)
    }
    data = {key: value for key, value in counterpart.config.items() if is_data_key(key)}
    return repr(sorted((method | data).items()))


def _align_trial(
    trial: TrialSummary, counterpart: TrialSummary, metric_versions: Mapping[str, str]
) -> TrialSummary:
    """Return `trial` with the reference's names for its data set, sample and metric versions."""
    config = {key: value for key, value in trial.config.items() if not is_data_key(key)}
    return replace(
        trial,
        config=config | {key: value for key, value in counterpart.config.items() if is_data_key(key)},
        sample=counterpart.sample,
        metrics={name: metric_versions.get(name, version) for name, version in trial.metrics.items()},
    )
