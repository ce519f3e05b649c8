"""Questions about data and embeddings that need no ground truth."""

from mlbench.diagnosis.examine import diagnose, intrinsic_dimension
from mlbench.diagnosis.result import Diagnosis

__all__ = ["Diagnosis", "diagnose", "intrinsic_dimension"]
