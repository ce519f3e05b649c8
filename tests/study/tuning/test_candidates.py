"""Search spaces, candidate sequences and the rule that picks a winner."""

import itertools
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.manifold import Isomap

import mlbench
from mlbench.core.plugins import registry
from mlbench.core.plugins.kinds import METHOD_GROUPS
from mlbench.report.analysis.aggregate import summarize_studies
from mlbench.report.analysis.comparisons import compare_methods
from mlbench.report.analysis.qualifiers import BEST_OF_GRID
from mlbench.report.analysis.tuning import compute_expected_best
from mlbench.store.records import TuningOutcome
from mlbench.store.summaries import TrialSet, TrialSummary
from mlbench.study.config.run_config import TuningOptions, read_run_config
from mlbench.study.config.search_space import list_candidates, parse_interval
from mlbench.study.config.sweep import expand_configs
from mlbench.study.prepare import prepare_study
from mlbench.study.tuning.search import SearchBuilder
from mlbench.study.tuning.winners import choose_winner

INTERVALS = (
    "interval(-1,2)",
    "tag(log,interval(1e-6,1))",
    "int(interval(1,9))",
    "tag(log,int(interval(5,50)))",
)


def build_searches(arguments):
    run_config, builder = read_run_config([f"manifold=strip tune.budget=8 {arguments}"]), SearchBuilder()
    for flat in expand_configs(run_config):
        builder.add_config(flat, run_config.tuning)
    return builder.searches


@given(st.lists(st.sampled_from(INTERVALS), min_size=1, max_size=3), st.integers(1, 30))
def test_candidates_are_distinct_in_range_and_extended_by_a_larger_budget(texts, budget):
    space = {f"embedding.p{index}": parse_interval("embedding.p", text) for index, text in enumerate(texts)}
    defaults = dict.fromkeys(space, 7)
    candidates = list_candidates(space, defaults, budget)
    assert candidates[0] == defaults
    assert candidates == list_candidates(space, defaults, 2 * budget)[:budget]
    space_size = 9 if texts == [INTERVALS[2]] else budget
    assert len({tuple(values.values()) for values in candidates}) == min(budget, space_size)
    for key, interval in space.items():
        assert all(interval.low <= values[key] <= interval.high for values in candidates[1:])


def test_logarithmic_candidates_are_stratified_by_decade():
    space = {"embedding.reg": parse_interval("embedding.reg", "tag(log,interval(1e-8,1))")}
    values = [candidate["embedding.reg"] for candidate in list_candidates(space, None, 16)]
    assert np.histogram(np.log10(values), range(-8, 1))[0].tolist() == [2] * 8


@pytest.mark.parametrize(
    ("arguments", "expected_keys"),
    [
        ("embedding=pca", []),
        ("embedding=lle", ["embedding.reg", "neighbors.k"]),
        ("embedding=lle neighbors.k=9", ["embedding.reg"]),
        ("embedding=lle neighbors=radius", ["embedding.reg"]),
        ("embedding=lle neighbors.k=int(interval(5,9))", ["neighbors.k"]),
        ("embedding=pca neighbors.k=int(interval(5,9)) denoise=scms", ["denoise.bandwidth_factor"]),
        ("embedding=laplacian_eigenmaps kernel=self_tuning", ["kernel.k", "neighbors.k"]),
    ],
)
def test_space_has_the_intervals_or_else_the_declared_keys_that_are_not_set(arguments, expected_keys):
    (search,) = build_searches(arguments)
    assert list(search.space) == expected_keys
    assert len(search.candidates) == (
        1 if not expected_keys else 6 if expected_keys == ["neighbors.k"] else 8
    )
    assert [metric.plugin.name for metric in search.metrics] == ["geodesic", "rep"]


def test_built_in_spaces_give_valid_candidates():
    for kind in METHOD_GROUPS:
        for plugin in registry.load_plugins(kind):
            if plugin.search_space and plugin.installed:
                graph_override = "embedding.distance=graph" if plugin.name == "metric_mds" else ""
                (search,) = build_searches(f"embedding=diffusion_maps {kind}={plugin.name} {graph_override}")
                assert plugin.search_space.keys() <= search.space.keys()


def test_search_space_omits_the_keys_of_an_unused_stage():
    (search,) = build_searches("embedding=metric_mds")
    assert list(search.space) == ["embedding.weight_power"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("tune={budget:4,seeds:2}", TuningOptions(4, 2)),
        ("tune.score=trustworthiness", TuningOptions(20, 3, "trustworthiness")),
        ("tune.seeds=2 tune=null", None),
    ],
)
def test_overrides_set_the_tuning_options(arguments, expected):
    assert read_run_config([arguments]).tuning == expected


def test_estimator_takes_a_search_space():
    mlbench.from_estimator(Isomap, search_space={"embedding.n_neighbors": "int(interval(4,30))"})
    (search,) = build_searches("embedding=sklearn_isomap")
    assert search.candidates[0] == {"embedding.n_neighbors": 5}
    assert len(search.candidates) == 8
    with pytest.raises(mlbench.InputError, match=r"embedding\.n_neighbors"):
        mlbench.from_estimator(Isomap, search_space={"n_neighbors": "int(interval(4,30))"})


def test_trials_of_a_method_do_not_depend_on_the_other_methods():
    alone, together = (
        prepare_study([f"manifold=strip embedding={names} tune.budget=4"])
        for names in ("lle", "isomap,lle,random")
    )
    assert alone.tuning_requests.keys() < together.tuning_requests.keys()
    assert alone.requests.keys() < together.requests.keys()
    assert (len(together.searches), len(together.controls)) == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("neighbors.k=int(interval(5,9))", "tune.budget"),
        ("tune.budget=0", "tune.budget"),
        ("tune.budget=2,3", "cannot be swept"),
        ("tune.budget=2 noise=interval(0,1)", "only a method's parameters"),
        ("tune.budget=2 neighbors.k=interval(5,10)", r"int\(interval"),
        ("tune.budget=2 neighbors.k=int(interval(9,5))", "lower one first"),
        ("tune.budget=2 neighbors.k=tag(log,int(interval(0,5)))", "above 0"),
        ("tune.budget=2 neighbors.k=tag(lg,int(interval(1,5)))", "only tag"),
        ("tune.budget=2 tune.score=trustworthyness", "trustworthiness"),
        ("tune.budget=2 metrics=[]", "tune.score"),
        ("tune.budget=2 seed=-1", "seed"),
        ("tune.budget=2 neighbors.k=int(interval(5,9)) n=${neighbors.k}", "interpolation"),
    ],
)
def test_invalid_tuning_is_refused(arguments, message):
    with pytest.raises(mlbench.InputError, match=message):
        prepare_study([f"embedding=isomap {arguments}"])


def test_winner_has_the_best_mean_among_the_candidates_that_fail_least():
    (search,) = build_searches("embedding=isomap")
    good, fair, failed = {"geodesic_stress": 0.1}, {"geodesic_stress": 0.5}, {}
    collapsed = {"geodesic_stress": 0.0, "rep_collapsed": 1}
    for scores, expected_index in (
        ([[good, failed], [good, collapsed], [fair, fair], [fair, good], [good, fair]], 3),
        ([[collapsed, collapsed], [fair, failed], [good, failed]], 2),
        ([[failed, failed], [failed, failed]], 0),
    ):
        assert choose_winner(search, scores).winner_index == expected_index


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 1)), min_size=1, max_size=7))
def test_expected_best_equals_the_mean_over_all_subsets(candidates):
    means, failure_counts = zip(*candidates, strict=True)
    outcome = TuningOutcome("", 7, 1, None, "score", {}, [], {}, 0, means, failure_counts)
    expected = [
        fmean(
            max([candidates[0], *others], key=lambda pair: (-pair[1], pair[0]))[0]
            for others in itertools.combinations(candidates[1:], size)
        )
        for size in range(len(candidates))
    ]
    assert compute_expected_best(outcome, "higher") == pytest.approx(expected)


def test_held_out_means_of_pure_noise_are_unbiased_and_tests_keep_their_level():
    """The tuned method has ten candidates and its baseline one, which would favour it on shared samples."""
    mlbench.embedding(
        lambda points, *, power=1.0: None, name="mine", search_space={"embedding.power": "interval(0,2)"}
    )
    mlbench.metric(lambda coordinates: None, name="noise", scores={"noise": mlbench.Score(-99, 99, "lower")})
    plan = prepare_study(["embedding=mine,pca metrics=[noise] seed=range(6) tune.budget=10 tune.seeds=2"])
    rng, repeat_count = np.random.default_rng(0), 300
    evaluation_means, tuning_means, p_values = [], [], []

    def build_config(request):
        method = request.settings.groups["embedding"]
        parameters = {f"embedding.{key}": value for key, value in method.parameters.items()}
        return {
            "n": 100,
            "seed": request.settings.scalars["seed"],
            "embedding": method.plugin.name,
            **parameters,
        }

    def get_scores(request):
        return {"noise": noise.setdefault(repr(build_config(request)), rng.normal())}

    def build_summary(trial, request):
        config = build_config(request)
        fields = dict.fromkeys(TrialSummary.__slots__, "") | {
            "chosen": {},
            "metrics": {},
            "method_seconds": 1,
        }
        fields |= {
            "trial": trial,
            "status": "ok",
            "sample": str(config["seed"]),
            "config": config,
            "control": False,
        }
        return TrialSummary(**fields | {"scores": get_scores(request), "tuning": vars(request.tuning)})

    for _ in range(repeat_count):
        noise = {}
        tuned = plan.apply_tuning({key: get_scores(request) for key, request in plan.tuning_requests.items()})
        trials = [build_summary(trial, request) for (_, trial), request in tuned.requests.items()]
        (study,) = summarize_studies(TrialSet(trials, {"noise": mlbench.Score(-99, 99, "lower")}, {}, {}, {}))
        (comparison,) = compare_methods(study, "mine")
        assert comparison.candidates == 1 and BEST_OF_GRID not in comparison.first.qualifier_counts
        assert comparison.adjusted_p_value == comparison.test.p_value
        evaluation_means.append(comparison.first.estimates["noise"].mean)
        tuning_means.append(min(comparison.first.tuning.means))
        p_values.append(comparison.adjusted_p_value)
    assert abs(fmean(evaluation_means)) < 3 / np.sqrt(6 * repeat_count)
    # The expected minimum of ten standard normal values is -1.539.
    assert fmean(tuning_means) == pytest.approx(-1.539 / np.sqrt(2), abs=0.08)
    low, high = stats.binom.interval(0.99, repeat_count, 0.05)
    assert low <= np.less(p_values, 0.05).sum() <= high
