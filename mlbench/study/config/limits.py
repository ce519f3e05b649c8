"""Limits on config input, so that recursive parsers reject it quickly."""

from mlbench.errors import InputError

MAX_DEPTH = 16
MAX_NODE_COUNT = 20_000
MAX_FILE_BYTES = 1_000_000
MAX_CONFIG_LOADS = 300
MAX_COMPOSITION_COUNT = 1000
MAX_LOGSPACE_COUNT = 10_000
MAX_INTERPOLATION_COUNT = 300
MAX_INTERPOLATED_LENGTH = 100_000


def validate_bracket_depth(text: str, source: str) -> None:
    """Raise `InputError` if the brackets in `text`, which comes from `source`, nest too deeply."""
    depth = 0
    for character in text:
        depth = max(depth + (character in "([{") - (character in ")]}"), 0)
        if depth > MAX_DEPTH:
            raise InputError(f"{source} nests brackets more than {MAX_DEPTH} levels deep. Flatten the value.")
