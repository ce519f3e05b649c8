"""Show what `mlbench run` would do with the same arguments. Nothing is computed or written."""

import argparse

from mlbench.cli.options import add_study_arguments
from mlbench.core.plugins.kinds import METHOD_GROUPS
from mlbench.formatting import format_count
from mlbench.pipeline.stages import build_pipeline
from mlbench.report.formatting import format_family
from mlbench.runtime.memory import format_gigabytes, get_memory_limit
from mlbench.study.dry_run import DryRunSummary, summarize_dry_run
from mlbench.study.prepare import StudyPlan, prepare_study
from mlbench.study.resolved_config import format_resolved_configs

add_arguments = add_study_arguments

_STAGE_ORDER = ("manifold", "dimension", *METHOD_GROUPS, "shared", "metric")


def main(arguments: argparse.Namespace) -> int:
    study = prepare_study(arguments.words, arguments.plugins, arguments.config_dir)
    if arguments.cfg:
        print(format_resolved_configs(study), end="")
        return 0
    estimate = summarize_dry_run(study, arguments.results.expanduser())
    names = ", ".join(dict.fromkeys(name for name, _ in study.requests))
    trials = format_count(estimate.trials, "trial")
    print(
        f"{names}: {trials}, {estimate.finished:,} stored, {estimate.trials - estimate.finished:,} to run\n"
    )

    if study.searches:
        print(_describe_tuning(study, estimate), end="\n\n")

    rows: list[tuple[str, ...]] = [("stage", "uses", "distinct", "cached", "to run", "memory")]
    for (kind, name), count in sorted(
        estimate.stages.items(), key=lambda item: _STAGE_ORDER.index(item[0][0])
    ):
        sizes = (count.uses, len(count.distinct), len(count.distinct - count.to_run), len(count.to_run))
        rows.append((f"{kind} {name}", *(f"{size:,}" for size in sizes), _format_bytes(count.memory)))
    width = max(len(row[0]) for row in rows)
    for label, *cells in rows:
        print(label.ljust(width), *(cell.rjust(8) for cell in cells))
    max_memory = max(count.memory for count in estimate.stages.values())
    if max_memory:
        limit = format_gigabytes(get_memory_limit())
        print(f"\nThe largest stage needs about {_format_bytes(max_memory)} of memory, of {limit}.")
    if study.notice:
        print(study.notice)
    for message in sorted(estimate.too_large):
        print(f"Will be refused: {message}")
    return 0


def _describe_tuning(study: StudyPlan, estimate: DryRunSummary) -> str:
    options = study.searches[0].options
    lines = [
        f"Tuning: {format_count(estimate.tuning_trials, 'trial')} of these, with up to "
        f"{format_count(options.budget, 'candidate')} on {format_count(options.seeds, 'seed')} "
        "for each method and data set."
    ]
    for search in study.searches:
        config = build_pipeline(search.evaluations[0].settings.replace_metrics(())).config
        space = " ".join(f"{key}={interval}" for key, interval in search.space.items())
        lines.append(f"  {format_family(config)}: {space or 'nothing to tune'}")
    if estimate.undecided_trials:
        trials = format_count(estimate.undecided_trials, "evaluation trial")
        lines.append(
            f"The stages of {trials} are counted with the first candidate, until the winner is known."
        )
    return "\n".join(dict.fromkeys(lines))


def _format_bytes(size: int) -> str:
    if not size:
        return "?"
    return format_gigabytes(size) if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"
