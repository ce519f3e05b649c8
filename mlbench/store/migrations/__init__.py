"""The format of mlbench.db. Format N is the Alembic revision named N, in versions/."""

from pathlib import Path

import sqlalchemy as sa
lazy from alembic import command
lazy from alembic.config import Config

from mlbench.errors import InputError
from mlbench.store import schema
from mlbench.store.sqlite import Database

_version = sa.Table(
    "alembic_version",
    sa.MetaData(),
    sa.Column("version_num", sa.String(32)),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def create_tables(connection: sa.Connection) -> None:
    """Create the tables of the newest revision directly, because importing Alembic is slow."""
    connection.exec_driver_sql(f"PRAGMA application_id = {schema.APPLICATION_ID}")
    schema.metadata.create_all(connection, checkfirst=False)
    _version.create(connection)
    connection.execute(sa.insert(_version), {"version_num": str(schema.FORMAT)})


def read_format(database: Database) -> int:
    """Return the store's format, without writing. Raises `InputError` for a newer or an unrelated file."""
    with database.transaction() as connection:
        if connection.exec_driver_sql("PRAGMA application_id").scalar() != schema.APPLICATION_ID:
            raise InputError(
                f"{database.path} is not an mlbench store. Move it away, or choose another results directory."
            )
        version = str(connection.scalar(sa.select(_version)))
    if not version.isdecimal() or int(version) > schema.FORMAT:
        raise InputError(
            f"{database.path} has format {version}, from a newer release of mlbench; this one reads up to "
            f"format {schema.FORMAT}. Upgrade mlbench, or choose another results directory."
        )
    return int(version)


def upgrade_if_outdated(database: Database) -> None:
    """Upgrade an older store in one transaction."""
    if read_format(database) < schema.FORMAT:
        with database.transaction(write=True) as connection:
            upgrade(connection)


def upgrade(connection: sa.Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
