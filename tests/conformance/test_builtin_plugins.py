"""The suite behind `mlbench check`, over every registered plugin."""

import numpy as np
import pytest

from mlbench.conformance import check_plugin
from mlbench.core.plugins import registry
from mlbench.core.plugins.kinds import KINDS

COMPARED_BY_SCORE = {"pacmap", "phate", "tsne", "umap"}


def iterate_plugin_params():
    for kind in KINDS:
        for plugin in registry.load_plugins(kind):
            marks = [pytest.mark.xdist_group("compiles")] if plugin.notice else []
            yield pytest.param(plugin, id=f"{kind}-{plugin.name}", marks=marks)


@pytest.mark.parametrize("plugin", list(iterate_plugin_params()))
def test_builtin_plugin_passes_conformance_checks(plugin, tmp_path, square):
    np.save(tmp_path / "points.npy", square)
    findings = check_plugin(plugin, {"path": tmp_path / "points.npy"} if plugin.needs_argument else {})
    assert [finding for finding in findings if finding.verdict != "ok"] == []
    if plugin.name not in COMPARED_BY_SCORE:
        assert not any("compared by score" in finding.detail for finding in findings)


@pytest.mark.parametrize("kind", KINDS)
def test_plugin_docstring_states_cost(kind):
    assert [
        plugin.name for plugin in registry.load_plugins(kind) if "Cost:" not in plugin.function.__doc__
    ] == []
