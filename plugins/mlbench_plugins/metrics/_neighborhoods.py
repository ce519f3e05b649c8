"""The per-sample work that `rep` and `injectivity` share."""

from typing import Any

import mlbench
from mlbench import Dataset
from mlbench.core.neighborhoods import find_neighborhoods


@mlbench.shared
def data_neighborhoods(data: Dataset) -> dict[str, Any] | None:
    """Return the fields of the `Neighborhoods` of `data`, or None if it has too few points."""
    neighborhoods = find_neighborhoods(data)
    return None if neighborhoods is None else neighborhoods._asdict()
