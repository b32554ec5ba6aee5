"""Add each lesion's place, and what each stack's pixels say of its phase. The next run fills both."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("lesions", sa.Column("place", sa.JSON(none_as_null=True)))
    op.add_column("stacks", sa.Column("reading", sa.JSON(none_as_null=True)))
