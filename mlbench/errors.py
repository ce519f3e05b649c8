"""The errors that users see: each names its cause and its remedy."""

import difflib
from collections.abc import Iterable

_MIN_SIMILARITY = 0.75


class InputError(ValueError):
    """Invalid input, or input that cannot give a reliable result. In a study, the status is `refused`.

    The message names the cause and the remedy. A plugin raises it for data that it cannot process.
    """


class MemoryLimitError(InputError):
    """A stage exceeds this machine's memory. Unlike other input errors, it is retried on the next run."""


class PluginOutputError(InputError):
    """A plugin returned a value that violates the contract of its kind."""


class NeedMoreCandidates(Exception):
    """Raised by a selection plugin to be called again with twice as many eigenvectors.

    The count doubles until it reaches 320 or n - 1; after that the trial raises `InputError`.
    """


def find_closest_match(word: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate that `word` most probably misspells, or None if none is close."""
    similarities = {
        candidate: _compute_similarity(word.lower(), candidate.lower()) for candidate in sorted(candidates)
    }
    best = max(similarities, key=similarities.__getitem__, default=None)
    return best if best is not None and similarities[best] >= _MIN_SIMILARITY else None


def _compute_similarity(word: str, candidate: str) -> float:
    if "." in candidate and word.count(".") == candidate.count("."):
        # A shared group, as in neighbors.metric and neighbors.trees, does not make two keys similar.
        return min(map(_compute_similarity, word.split("."), candidate.split("."), strict=True))
    ratio = difflib.SequenceMatcher(None, candidate, word).ratio()
    if "." in candidate:
        return ratio if word.replace("_", ".") == candidate.replace("_", ".") else 0.0
    is_abbreviation = len(word) >= 4 and candidate.startswith(word)
    # The ratio is low for one repeated or transposed letter in a short word: kk, dmi.
    is_short_typo = len(word) <= 4 and set(word) == set(candidate)
    return max(ratio, _MIN_SIMILARITY) if is_abbreviation or is_short_typo else ratio


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return a sentence that names the closest of `candidates`, or all of them if none is close."""
    choices = sorted(candidates)
    if match := find_closest_match(word, choices):
        return f"Did you mean {match}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."
