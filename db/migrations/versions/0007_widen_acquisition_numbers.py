"""Let PostgreSQL hold the acquisition numbers over 2³¹ that some scanners write. SQLite's integers already do."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.alter_column("stacks", "acquisition", type_=sa.BigInteger())
