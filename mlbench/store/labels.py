"""What a study stores for its labels: display names, and the expressions that tie parameters to n."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from mlbench.store import schema

type TrialExpressions = Mapping[tuple[str, str], Sequence[Mapping[str, str]]]  # by study and trial


def read_display_names(connection: sa.Connection) -> dict[str, dict[str, str]]:
    """Return the display names of each study that has any."""
    names: dict[str, dict[str, str]] = defaultdict(dict)
    for study, name, display_name in connection.execute(sa.select(schema.display_names)):
        names[study][name] = display_name
    return dict(names)


def replace_display_names(connection: sa.Connection, study: str, names: Mapping[str, str]) -> None:
    connection.execute(sa.delete(schema.display_names).where(schema.display_names.c.study == study))
    if rows := [{"study": study, "name": name, "display_name": text} for name, text in names.items()]:
        connection.execute(sa.insert(schema.display_names), rows)


def read_expressions(connection: sa.Connection) -> TrialExpressions:
    """Return the expressions of each trial that has any. An empty entry is a request with literal values."""
    entries = defaultdict(list)
    for study, trial, expressions in connection.execute(sa.select(schema.expressions)):
        entries[study, trial].append(expressions)
    return dict(entries)


def add_expressions(connection: sa.Connection, requested: TrialExpressions) -> None:
    """Add the entries of `requested`, before its trials are saved. Purely literal trials get no row."""
    stored = read_expressions(connection)
    tied = {key: [*entries] for key, entries in requested.items() if key in stored or any(entries)}
    if not tied:
        return
    for study, trial in connection.execute(sa.select(schema.results.c.study, schema.results.c.trial)):
        if (study, trial) in tied and (study, trial) not in stored:
            tied[study, trial].append({})
    rows = [
        {"study": study, "trial": trial, "expressions": entry}
        for (study, trial), entries in tied.items()
        for entry in entries
    ]
    connection.execute(sa.insert(schema.expressions).prefix_with("OR IGNORE"), rows)
