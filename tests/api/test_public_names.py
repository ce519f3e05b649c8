"""The names that the package exports."""

import inspect
import typing

import mlbench
from mlbench.core import parameters, spectral


def test_deep_import_paths_give_the_exported_objects():
    for name in ("Count", "Positive", "NonNegative", "Auto"):
        assert getattr(mlbench, name) is getattr(parameters, name)
    assert mlbench.graph_laplacian is spectral.graph_laplacian


def test_exported_names_are_documented_and_are_not_modules():
    for name in mlbench.__all__:
        assert not inspect.ismodule(getattr(mlbench, name)), name
        is_type_alias = typing.get_origin(getattr(mlbench, name)) is not None
        assert is_type_alias or getattr(mlbench, name).__doc__, name
