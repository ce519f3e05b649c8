"""The paths inside a results directory. Stored directories depend on these names."""

from pathlib import Path


def get_database_path(results_directory: Path) -> Path:
    return results_directory / "mlbench.db"


def get_array_directory(results_directory: Path) -> Path:
    """Return the directory of the stored samples and embeddings."""
    return results_directory / "embeddings"


def get_array_path(results_directory: Path, stage_key: str) -> Path:
    return get_array_directory(results_directory) / f"{stage_key}.npz"


def get_cache_directory(results_directory: Path) -> Path:
    """Return the directory of the cached stage outputs, which can be deleted."""
    return results_directory / "cache"


def get_mlflow_database_path(results_directory: Path) -> Path:
    return results_directory / "mlflow.db"


def get_artifact_root(results_directory: Path) -> Path:
    """Return the directory of the local MLflow mirror's artifacts."""
    return results_directory / "artifacts"
