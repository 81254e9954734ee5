"""Store all of a root's access rules as one JSON object, in place of its `deny` list."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("ALTER TABLE roots RENAME COLUMN deny TO rules")
    op.execute("""UPDATE roots SET rules = '{"deny": ' || rules || '}'""")
