"""Isolate a stage from the global state that earlier stages left in its worker."""

import contextlib
import copy
import random
import sys
import warnings
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mlbench.pipeline.stages import Stage

_RNG_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
_INITIAL_STATES_KEY = "__mlbench_generators__"


@contextlib.contextmanager
def isolate_global_state(seed: int = 0) -> Iterator[None]:
    """Seed the global RNGs. On exit, restore the working directory, warning filters and NumPy error state."""
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    with contextlib.chdir(Path()), warnings.catch_warnings(), np.errstate(**np.geterr()):
        yield


def derive_global_seed(stage: Stage) -> int:
    """Return the seed of the global RNGs, for a plugin that ignores `rng`.

    It depends on the trial's seed whenever the stage's cache key does.
    """
    seed = stage.values.get("seed", stage.parents.get("data", stage).values.get("seed", 0))
    return zlib.crc32(f"{seed} {stage.kind}".encode())


def reset_module_rngs(modules: Iterable[str]) -> None:
    """Reset each module-level RNG, as in `rng = default_rng(0)`, to its state after import."""
    for namespace in (vars(sys.modules[name]) for name in modules if name in sys.modules):
        if _INITIAL_STATES_KEY not in namespace:
            rngs = [rng for rng in namespace.values() if isinstance(rng, _RNG_TYPES)]
            namespace[_INITIAL_STATES_KEY] = [
                (rng, copy.deepcopy(rng)) for rng in rngs if not isinstance(rng, random.SystemRandom)
            ]
        for generator, original in namespace[_INITIAL_STATES_KEY]:
            _copy_state(original, generator)


def _copy_state(source: Any, target: Any) -> None:
    if isinstance(source, np.random.Generator):
        target.bit_generator.state = source.bit_generator.state
    elif isinstance(source, np.random.RandomState):
        target.set_state(source.get_state(legacy=False))
    else:
        target.setstate(source.getstate())
