"""The checks of metrics."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mlbench.conformance.harness import (
    DATA_TRANSFORMS,
    TOLERANCE,
    PluginHarness,
    SampleSpec,
    get_invariance_remedy,
    run_plugin,
)
from mlbench.conformance.violations import Check, ConformanceWarning, ContractViolation, format_error
from mlbench.core.dataset import Dataset
from mlbench.core.graph import Affinity
from mlbench.core.outputs import Embedding
from mlbench.core.plugins.contract import BoundPlugin, Plugin, find_declaration
from mlbench.errors import InputError
from mlbench.pipeline.execute import evaluate_stages
from mlbench.pipeline.settings import Settings, bind_scalars
from mlbench.pipeline.stages import Stage, build_pipeline
from mlbench.validation import Array

Scores = dict[str, float]


def iterate_metric_checks(choice: BoundPlugin) -> Iterator[Check]:
    harness = _MetricHarness(choice, SampleSpec())
    yield from harness.list_common_checks()
    yield Check("declares its scores", harness.check_declarations)
    yield Check("prefers the true chart to noise", harness.check_direction)
    yield Check("is invariant to translating and scaling the embedding", harness.check_embedding_invariance)
    yield Check("scores a collapsed embedding", harness.check_collapsed_embedding)
    yield Check("scores data with no known manifold", harness.check_plain_array)
    for description, transform in DATA_TRANSFORMS.items():
        yield Check(
            f"gives the same with the data {description}", partial(harness.check_data_invariance, transform)
        )


class _MetricHarness(PluginHarness):
    def check_declarations(self) -> None:
        if not self.baseline:
            raise ConformanceWarning("It gave no score on a bent rectangle, so the other checks say little.")
        if undeclared := sorted(
            name for name in self.baseline if not find_declaration(self.plugin.scores, name)
        ):
            raise ConformanceWarning(
                f"No table can rank by {', '.join(undeclared)}. Declare the better direction: "
                f'@mlbench.metric(scores={{"{undeclared[0]}": mlbench.Score(0, 1, "lower")}}).'
            )

    def check_direction(self) -> None:
        true = self._score_chart(lambda chart: chart)
        noise = self._score_chart(lambda chart: np.random.default_rng(0).normal(size=chart.shape))
        for name in sorted(true.keys() & noise.keys() & self.plugin.scores.keys()):
            better = self.plugin.scores[name].better
            gain = true[name] - noise[name]
            if better and (gain if better == "higher" else -gain) < -TOLERANCE * abs(noise[name]):
                raise ContractViolation(
                    f"{name} is {true[name]:.3g} for the true chart and {noise[name]:.3g} for noise, and is "
                    f"declared better when {better}. Correct the score or its declaration."
                )

    def check_embedding_invariance(self) -> None:
        def bend_chart(chart: Array) -> Array:
            return chart + 0.3 * chart[:, ::-1] ** 2

        baseline, transformed = (
            self._score_chart(bend_chart),
            self._score_chart(lambda chart: 0.01 * bend_chart(chart) + 5),
        )
        if name := _find_first_difference(baseline, transformed):
            raise ConformanceWarning(
                f"{_describe_change(name, baseline, transformed)} once the embedding is scaled and "
                "translated. A method's scale is arbitrary, so fit the best one before comparing them."
            )

    def check_collapsed_embedding(self) -> None:
        collapses: dict[str, Callable[[Array], Array]] = {
            "one coordinate is constant": lambda chart: chart * [1, 0],
            "all points coincide": lambda chart: chart * 0,
        }
        for description, collapse in collapses.items():
            try:
                self._score_chart(collapse)
            except Exception as error:
                # An error would exclude the collapsed trials from the method's mean.
                error_type = ConformanceWarning if description == "all points coincide" else ContractViolation
                raise error_type(f"When {description}: {format_error(error, self.plugin)}") from None

    def check_plain_array(self) -> None:
        data = self.spec.create_dataset()
        settings = Settings({}, bind_scalars({"dim": 2}), [self.choice])
        pipeline = build_pipeline(settings, Stage("given"), None, Stage("given"))
        given = {pipeline.sample: Dataset.of(data.points), pipeline.embedding: Embedding(data.points[:, :2])}
        try:
            evaluate_stages(list(pipeline.metrics.values()), given)
        except Exception as error:
            hint = "" if isinstance(error, InputError) else " There `data.manifold` is None."
            raise ConformanceWarning(
                f"On a file or an array: {format_error(error, self.plugin)}{hint} "
                "Return no score where it does not apply."
            ) from None

    def check_data_invariance(self, transform: dict[str, float]) -> str | None:
        transformed = self.run_with(**transform)
        with_units = []
        scaled_names = self.baseline.keys() & transformed.keys() if "scale" in transform else set()
        for name in scaled_names:
            for power in (1, 2, -1, -2):
                restored = transformed[name] / transform["scale"] ** power
                if self.baseline[name] and math.isclose(restored, self.baseline[name], rel_tol=TOLERANCE):
                    transformed[name] = restored
                    with_units.append(name)
        if changed := _find_first_difference(self.baseline, transformed):
            raise ContractViolation(
                f"{_describe_change(changed, self.baseline, transformed)}. {get_invariance_remedy(transform)}"
            )
        return f"{', '.join(sorted(with_units))} in the data's units" if with_units else None

    def _score_chart(self, transform: Callable[[Array], Array]) -> Scores:
        def embed_chart(data: Dataset, points: Array, affinity: Affinity) -> Array:
            assert data.chart is not None
            return transform(data.chart)

        return run_plugin(
            self.choice, self.spec, BoundPlugin(Plugin("embedding", "host", embed_chart, control=True), {})
        )


def _find_first_difference(first: Scores, second: Scores) -> str | None:
    for name in sorted(first.keys() | second.keys()):
        values = first.get(name, math.nan), second.get(name, math.nan)
        if not math.isclose(*values, rel_tol=TOLERANCE, abs_tol=1e-6):
            return name
    return None


def _describe_change(name: str, first: Scores, second: Scores) -> str:
    before, after = (f"{scores[name]:.4g}" if name in scores else "absent" for scores in (first, second))
    return f"{name} goes from {before} to {after}"
