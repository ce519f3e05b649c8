"""Alembic's entry point. The revisions run in the caller's transaction, so all apply or none."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
