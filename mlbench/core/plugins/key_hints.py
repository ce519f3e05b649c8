"""Suggestions for a config key that does not exist."""

from collections.abc import Iterable

from mlbench.errors import format_suggestion

# scikit-learn's parameter names, and the equivalent config keys.
SKLEARN_PARAMETER_HINTS = {
    "k": "neighbors.k",
    "n_neighbors": "neighbors.k",
    "n_components": "dim",
    "n_samples": "n",
    "n_jobs": "jobs",
    "random_state": "seed",
}


def suggest_key(key: str, known_keys: Iterable[str]) -> str:
    """Return a sentence with the equivalent of a scikit-learn name, or else the closest of `known_keys`."""
    equivalent_key = SKLEARN_PARAMETER_HINTS.get(key.rpartition(".")[2])
    return f"Did you mean {equivalent_key}?" if equivalent_key else format_suggestion(key, known_keys)
