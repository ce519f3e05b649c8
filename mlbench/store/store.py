"""Access to a results directory's database and stored arrays."""

import os
import sqlite3
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa

from mlbench.errors import InputError, format_suggestion
from mlbench.store import labels, layout, migrations, queries, schema, sqlite
from mlbench.store.records import Environment, Evaluation, Result, StageRecord
from mlbench.store.saving import save_results
from mlbench.store.supersession import find_pending
lazy from mlbench.store.arrays import read_value


class Store:
    """An open results directory, for use from any thread while other processes use it too.

    With `read_only`, or without write permission, the directory is not modified: a store of an older
    format is then read through an upgraded temporary copy of its database.
    """

    def __init__(
        self, directory: str | os.PathLike[str], create: bool = False, read_only: bool = False
    ) -> None:
        self.read_only = read_only
        # Set by `apply_filter`. Frames, summaries and `read_results` have only the matching trials.
        self.filter_clause: sa.ColumnElement[bool] = sa.true()
        self.filter_text = ""
        create = create and not read_only
        self.directory = Path(directory).expanduser().resolve()
        path = layout.get_database_path(self.directory)
        if self.directory.is_file():
            raise InputError(f"{directory} is a file. Name a directory for the results.")
        if not path.exists():
            if not create:
                raise InputError(
                    f"There are no results in {directory}. Run a study first, "
                    "or name its directory with --results."
                )
            with sqlite.lock_path(path):
                if not path.exists():
                    sqlite.create_database(path, _initialize_database)
        self.database = sqlite.Database(path)
        self._resources = ExitStack()
        self._resources.callback(self.database.close)
        try:
            if not read_only:
                try:
                    migrations.upgrade_if_outdated(self.database)
                except PermissionError:
                    if create:
                        raise
                    self.read_only = True
            if self.read_only and migrations.read_format(self.database) < schema.FORMAT:
                self._open_upgraded_copy()
            if create:
                layout.get_array_directory(self.directory).mkdir(exist_ok=True)
        except BaseException:
            self.close()
            raise

    def _open_upgraded_copy(self) -> None:
        directory = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="mlbench-"))
        path = layout.get_database_path(Path(directory))
        with self.database.transaction() as connection, closing(sqlite3.connect(path)) as target:
            source: Any = connection.connection.driver_connection
            source.backup(target)
        self.database = self._resources.enter_context(closing(sqlite.Database(path)))
        migrations.upgrade_if_outdated(self.database)

    def _require_writable(self) -> None:
        if self.read_only:
            raise PermissionError(f"{self.directory} is open read-only. Copy it to a writable directory.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()
        self._resources.close()

    def save(self, results: Sequence[Result]) -> None:
        """Make each result the newest of its trial, in one transaction.

        A result keeps the evaluations of its embedding that it already held. A failure does not
        replace an ok result of the same `request`.
        """
        self._require_writable()
        if results:
            with self.database.transaction(write=True) as connection:
                save_results(connection, results)

    def save_labels(
        self, expressions: labels.TrialExpressions, display_names: Mapping[str, str] | None
    ) -> None:
        """Store `expressions`, and replace their studies' display names unless `display_names` is None."""
        self._require_writable()
        with self.database.transaction(write=True) as connection:
            labels.add_expressions(connection, expressions)
            if display_names is not None:
                for study in {study for study, _ in expressions}:
                    labels.replace_display_names(connection, study, display_names)

    def save_environment(self, environment: Environment) -> None:
        self._require_writable()
        with self.database.transaction(write=True) as connection:
            connection.execute(sa.insert(schema.environments).prefix_with("OR IGNORE"), vars(environment))

    def read_environments(self) -> dict[str, Environment]:
        with self.database.transaction() as connection:
            return {
                row.digest: Environment(*row) for row in connection.execute(sa.select(schema.environments))
            }

    def get_results_by_identity(
        self, study: str, identities: Sequence[tuple[str, str]]
    ) -> dict[tuple[str, str], Result]:
        """Return the stored results, newest or not, among `identities`: pairs of trial and code version."""
        column, requested = schema.results.c, set(identities)
        trials = sqlite.build_in_clause(column.trial, {trial for trial, _ in requested})
        with self.database.transaction() as connection:
            query = sa.select(column.id, column.trial, column.code_version).where(
                column.study == study, trials
            )
            result_ids = [
                row.id for row in connection.execute(query) if (row.trial, row.code_version) in requested
            ]
            results = queries.read_results(connection, sqlite.build_in_clause(column.id, result_ids))
        return {(result.trial, result.code_version): result for result in results}

    def read_stages(self, keys: Iterable[str]) -> dict[str, StageRecord]:
        with self.database.transaction() as connection:
            return queries.read_stages(connection, keys)

    def read_evaluations(self, keys: Iterable[str]) -> dict[str, Evaluation]:
        with self.database.transaction() as connection:
            return queries.read_evaluations(connection, keys)

    def read_results(
        self,
        study: str | None = None,
        trial_prefix: str | None = None,
        include_tuning: bool = False,
        include_superseded: bool = False,
    ) -> list[Result]:
        """Return the newest result of each trial, of `study` or of all studies."""
        conditions = [*build_newest_conditions(study, include_superseded, include_tuning), self.filter_clause]
        if trial_prefix:
            conditions.append(schema.results.c.trial.startswith(trial_prefix, autoescape=True))
        with self.database.transaction() as connection:
            return list(queries.read_results(connection, *conditions))

    def find_superseded(self, study: str) -> list[Result]:
        """Return the superseded trials of `study` that have not been recomputed."""
        with self.database.transaction() as connection:
            ids = find_pending(connection, study).get(study, [])
            return list(queries.read_results(connection, sqlite.build_in_clause(schema.results.c.id, ids)))

    def list_studies(self) -> list[str]:
        """Return the study names, the most recently run last."""
        with self.database.transaction() as connection:
            return list(
                connection.scalars(sa.select(schema.studies.c.name).order_by(schema.studies.c.position))
            )

    def require_study(self, study: str | None) -> None:
        """Raise `InputError` unless `study` is None or the name of a stored study."""
        if study is not None and study not in (names := self.list_studies()):
            raise InputError(
                f"There is no study {study} in {self.directory}. {format_suggestion(study, names)}"
            )

    def get_array_path(self, key: str) -> Path:
        return layout.get_array_path(self.directory, key)

    def read_array(self, key: str) -> Any:
        """Read a `Dataset` or `Embedding`. Raise if its file is missing or corrupt."""
        return read_value(self.get_array_path(key))


def build_newest_conditions(
    study: str | None, include_superseded: bool = False, include_tuning: bool = False
) -> list[sa.ColumnElement[bool]]:
    """Build the conditions that select the newest results, of `study` or of all studies."""
    column = schema.results.c
    is_selected = column.newest | column.superseded if include_superseded else column.newest
    if not include_tuning:
        is_selected = is_selected & (column.phase == "evaluation")
    return [is_selected] if study is None else [is_selected, column.study == study]


def _initialize_database(path: Path) -> None:
    with closing(sqlite.Database(path)) as database, database.transaction(write=True) as connection:
        migrations.create_tables(connection)
