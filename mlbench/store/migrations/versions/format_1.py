"""Format 1: the first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_TYPES = {"text": sa.Text, "int": sa.Integer, "float": sa.Float, "bool": sa.Boolean}


def upgrade() -> None:
    op.execute(f"PRAGMA application_id = {int.from_bytes(b'mlbn')}")
    _create_table("studies", "name position:int", key="name")
    _create_table("environments", "digest facts", key="digest")
    _create_table(
        "stages", "key kind plugin code seconds:float peak_memory:int chosen warnings environment", key="key"
    )
    _create_table("metrics", "metric version parameters declared", key="metric version")
    _create_table("evaluations", "key metric version scores stages", key="key")
    _create_table(
        "results",
        "id:int study trial code_version newest:bool revision:int saved:float config status error "
        "control:bool seconds:float chosen scores metrics sample embedding request settled environment "
        "stages evaluations plugin_files input_files warnings traceback",
        key="id",
    )
    op.create_index("results_by_identity", "results", ["study", "trial", "code_version"], unique=True)
    op.create_index("results_by_revision", "results", ["revision", "saved"])
    _create_table("history", "result:int evaluation", key="result evaluation", sqlite_with_rowid=False)
    _create_table(
        "deliveries", "server result:int revision:int", key="server result", sqlite_with_rowid=False
    )


def _create_table(name: str, columns: str, key: str, **options: Any) -> None:
    parts = [column.partition(":") for column in columns.split()]
    typed_columns: list[Any] = [
        sa.Column(column, _TYPES[kind or "text"], nullable=False) for column, _, kind in parts
    ]
    op.create_table(name, *typed_columns, sa.PrimaryKeyConstraint(*key.split()), **options)
