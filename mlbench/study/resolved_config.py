"""Format the resolved config of each trial, for `--cfg job`."""

from mlbench.errors import InputError
from mlbench.pipeline.stages import build_pipeline
from mlbench.study.config.nesting import nest_config
from mlbench.study.config.yaml_loader import dump_yaml
lazy from mlbench.study.prepare import StudyPlan


def format_resolved_configs(study: StudyPlan) -> str:
    """Return one YAML document per trial. Each is a valid study file for that trial."""
    if study.searches:
        raise InputError(
            "The configs of a tuned study depend on its scores. "
            "Use `mlbench plan` without --cfg, or add tune=null."
        )
    documents = []
    for request in study.requests.values():
        document = nest_config({"name": request.study, **build_pipeline(request.settings).config})
        document["metrics"] = [
            {"name": metric.plugin.name, **metric.parameters} if metric.parameters else metric.plugin.name
            for metric in request.settings.metrics
        ]
        documents.append(document)
    return dump_yaml(documents)
