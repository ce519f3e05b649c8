"""Choose each search's winner from its tuning scores, and build the winner's evaluation trials."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from mlbench.core.plugins.contract import BoundPlugin
from mlbench.core.ranking import COLLAPSED, select_ranking_score
from mlbench.store.records import Result, TuningOutcome, sort_candidates
from mlbench.study.config.sweep import TrialRequest
from mlbench.study.tuning.search import Search, apply_candidate, collect_declared_scores

Scores = Mapping[str, float]


def extract_scores(result: Result) -> Scores:
    """Return the scores of `result` that count in tuning: none unless it is ok."""
    evaluations = result.evaluations if result.status == "ok" else ()
    return {name: value for evaluation in evaluations for name, value in evaluation.scores.items()}


def choose_winner(search: Search, candidate_scores: Sequence[Sequence[Scores]]) -> TuningOutcome:
    """Return the outcome of `search`, given the scores of each candidate on each tuning seed."""
    present = {name for trials in candidate_scores for scores in trials for name in scores}
    declared = {
        name: score for name, score in collect_declared_scores(search.metrics).items() if name in present
    }
    score = select_ranking_score(declared, search.options.score)
    means, failure_counts = [], []
    for trials in candidate_scores:
        values = [scores[score] for scores in trials if score is not None and score in scores]
        means.append(fmean(values) if values else None)
        failure_counts.append(sum(score not in scores or scores.get(COLLAPSED, 0) > 0 for scores in trials))
    winner_index = sort_candidates(means, failure_counts, declared[score].better if score else None)[0]
    return TuningOutcome(
        search=search.id,
        budget=search.options.budget,
        seeds=search.options.seeds,
        requested_score=search.options.score,
        score=score,
        space={key: str(interval) for key, interval in search.space.items()},
        overridden_keys=list(search.overridden_keys),
        winner=search.candidates[winner_index],
        winner_index=winner_index,
        means=means,
        failure_counts=failure_counts,
    )


def build_evaluation_requests(
    outcomes: Iterable[tuple[Search, TuningOutcome | None]],
) -> Iterator[TrialRequest]:
    """Yield each search's evaluation trials. The first candidate stands in if the outcome is None."""
    cache: dict[tuple[BoundPlugin, str], BoundPlugin] = {}
    for search, outcome in outcomes:
        winner = search.candidates[outcome.winner_index if outcome else 0]
        for request in search.evaluations:
            settings = apply_candidate(request.settings, winner, cache)
            # A method with nothing to tune is the same trial as in an untuned study.
            yield TrialRequest(
                request.study, settings, search.id if search.space else "", outcome, request.expressions
            )
