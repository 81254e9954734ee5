"""Run migrations on the connection that txfs passes in or, in development, on the database in alembic.ini."""

from alembic import context
from sqlalchemy import Connection, create_engine

from txfs.store.schema import metadata


def run_migrations(connection: Connection) -> None:
    context.configure(connection, target_metadata=metadata, render_as_batch=True, transactional_ddl=True)
    with context.begin_transaction():
        context.run_migrations()


if connection := context.config.attributes.get("connection"):
    run_migrations(connection)
else:
    with create_engine(context.config.get_main_option("sqlalchemy.url", "")).begin() as connection:
        run_migrations(connection)
